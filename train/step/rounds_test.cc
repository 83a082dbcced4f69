#include "train/step/rounds.h"

#include <algorithm>
#include <vector>

#include "base/random.h"
#include "base/testing.h"

namespace temper::train {
namespace {

using testing::ElementsAre;

TEST(RoundsTest, ALongMicroBatchIsMatchedBySeveralShortOnes) {
  const std::vector<int64_t> tokens = {30, 90, 20, 40};
  EXPECT_THAT(PlanRounds(tokens, 2, 90), ElementsAre(ElementsAre(1, 0, 1, 1)));
  EXPECT_THAT(PlanRounds(tokens, 2, 89),
              ElementsAre(ElementsAre(1, 0), ElementsAre(1, 0)));
}

TEST(RoundsTest, NoShortRoundIsLeftForTheEnd) {
  const auto rounds = PlanRounds(std::vector<int64_t>(18, 1), 2, 100);
  EXPECT_THAT(rounds, ElementsAre(testing::SizeIs(10), testing::SizeIs(8)));
}

TEST(RoundsTest, EveryRankWorksInEveryRoundAndKeepsTheLimits) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    Random random{RandomKey(seed)};
    const int ranks = 1 + static_cast<int>(random.Below(5));
    const auto limit = static_cast<int64_t>(random.Below(300));
    std::vector<int64_t> tokens(ranks * random.Below(20));
    for (int64_t& size : tokens) {
      size = static_cast<int64_t>(random.Below(4) * random.Below(30));
    }
    size_t next = 0;
    for (const std::vector<int>& round : PlanRounds(tokens, ranks, limit)) {
      std::vector<int64_t> loads(ranks);
      for (const int rank : round) loads.at(rank) += tokens.at(next++);
      for (int rank = 0; rank < ranks; ++rank) {
        const int64_t count = std::ranges::count(round, rank);
        EXPECT_GE(count, 1);
        EXPECT_LE(count, kMostInRound);
        EXPECT_TRUE(count == 1 || loads[rank] <= limit);
      }
    }
    EXPECT_EQ(next, tokens.size());
  }
}

}  // namespace
}  // namespace temper::train
