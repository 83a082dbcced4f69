#include "sharding/shard_range.h"

#include <algorithm>

#include "absl/log/check.h"

namespace temper::sharding {

int64_t PaddedRows(int64_t rows, int world_size) {
  CHECK(rows >= 0 && world_size > 0);
  return (rows + world_size - 1) / world_size;
}

ShardRange OwnedRange(int64_t rows, int world_size, int rank) {
  CHECK(rank >= 0 && rank < world_size);
  const int64_t each = PaddedRows(rows, world_size);
  return {std::min(rows, rank * each), std::min(rows, (rank + 1) * each)};
}

}  // namespace temper::sharding
