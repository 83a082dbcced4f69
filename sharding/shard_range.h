// Which rows of a parameter each rank holds.

#ifndef TEMPER_SHARDING_SHARD_RANGE_H_
#define TEMPER_SHARDING_SHARD_RANGE_H_

#include <cstdint>

namespace temper::sharding {

// A half-open range of a parameter's rows.
struct ShardRange {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

// Returns ceil(rows / world_size): the rows that every rank's shard is padded
// to, so that all send the same size.
int64_t PaddedRows(int64_t rows, int world_size);

// Returns the rows of a parameter that `rank` owns.
//
// Ranks take PaddedRows each, in order, so the last ranges may be short or
// empty. Together they cover every row once.
//
// Requires rows >= 0 and 0 <= rank < world_size.
ShardRange OwnedRange(int64_t rows, int world_size, int rank);

}  // namespace temper::sharding

#endif  // TEMPER_SHARDING_SHARD_RANGE_H_
