#include "sharding/flat_layout.h"

#include <algorithm>
#include <utility>

namespace temper::sharding {

FlatLayout::FlatLayout(std::vector<int64_t> sizes, int ranks)
    : sizes_(std::move(sizes)), ranks_(ranks) {
  int64_t blocks = 0;
  for (const int64_t size : sizes_) {
    offsets_.push_back(blocks * kBlock);
    blocks += (size + kBlock - 1) / kBlock;
  }
  shard_size_ = PaddedRows(blocks, ranks) * kBlock;
}

ShardRange FlatLayout::Owned(size_t tensor, int rank) const {
  const auto within = [&](int64_t position) {
    return std::clamp<int64_t>(position - offsets_[tensor], 0, sizes_[tensor]);
  };
  return {within(rank * shard_size_), within((rank + 1) * shard_size_)};
}

int64_t FlatLayout::OffsetInShard(size_t tensor, int rank) const {
  const ShardRange owned = Owned(tensor, rank);
  if (owned.size() == 0) return 0;
  return offsets_[tensor] + owned.begin - rank * shard_size_;
}

}  // namespace temper::sharding
