// Tensors laid end to end in one buffer, of which each rank owns an equal part.
//
// Tensors start, and ranks' parts end, at multiples of kBlock. So a block holds
// the same elements of one tensor on any number of ranks, and sums over blocks
// do not depend on that number.

#ifndef TEMPER_SHARDING_FLAT_LAYOUT_H_
#define TEMPER_SHARDING_FLAT_LAYOUT_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "sharding/shard_range.h"

namespace temper::sharding {

class FlatLayout {
 public:
  static constexpr int64_t kBlock = 256;

  FlatLayout() = default;
  // `sizes` are the tensors' counts of elements.
  FlatLayout(std::vector<int64_t> sizes, int ranks);

  // The elements of each rank's part, and of all parts, padding included.
  int64_t shard_size() const { return shard_size_; }
  int64_t whole_size() const { return shard_size_ * ranks_; }

  // Where a tensor starts in the whole buffer.
  int64_t offset(size_t tensor) const { return offsets_[tensor]; }

  // Returns the tensor's elements that `rank` owns, which may be none.
  ShardRange Owned(size_t tensor, int rank) const;

  // Returns where those elements start in the rank's part, or 0 for none.
  int64_t OffsetInShard(size_t tensor, int rank) const;

 private:
  std::vector<int64_t> sizes_;
  std::vector<int64_t> offsets_;
  int ranks_ = 1;
  int64_t shard_size_ = 0;
};

}  // namespace temper::sharding

#endif  // TEMPER_SHARDING_FLAT_LAYOUT_H_
