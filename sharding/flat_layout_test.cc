#include "sharding/flat_layout.h"

#include <set>

#include "base/random.h"
#include "gtest/gtest.h"

namespace temper::sharding {
namespace {

TEST(FlatLayoutTest, RanksCoverEveryElementOnceInWholeBlocks) {
  Random random(RandomKey(5));
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<int64_t> sizes(random.Below(6));
    for (int64_t& size : sizes) size = 1 + random.Below(1500);
    const int ranks = 1 + static_cast<int>(random.Below(9));
    const FlatLayout layout(sizes, ranks);

    std::set<int64_t> blocks;
    for (size_t tensor = 0; tensor < sizes.size(); ++tensor) {
      int64_t next = 0;
      for (int rank = 0; rank < ranks; ++rank) {
        const ShardRange owned = layout.Owned(tensor, rank);
        if (owned.size() == 0) continue;
        const int64_t at = layout.OffsetInShard(tensor, rank);
        ASSERT_EQ(owned.begin, next);
        ASSERT_EQ(owned.begin % FlatLayout::kBlock, 0);
        ASSERT_LE(at + owned.size(), layout.shard_size());
        ASSERT_EQ(rank * layout.shard_size() + at,
                  layout.offset(tensor) + owned.begin);
        next = owned.end;
      }
      ASSERT_EQ(next, sizes[tensor]);
      for (int64_t i = 0; i < sizes[tensor]; i += FlatLayout::kBlock) {
        ASSERT_TRUE(blocks.insert(layout.offset(tensor) + i).second);
      }
    }
  }
}

}  // namespace
}  // namespace temper::sharding
