#include "train/online/policy_loss.h"

#include <cmath>

#include "base/random.h"
#include "gmock/gmock.h"

namespace temper::train {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;

TEST(AdvantagesTest, CompareAnAnswerWithTheRewardedOnesOfItsGroup) {
  const std::optional<double> rewards[] = {1, std::nullopt, 3, 0.1, 0.1, 0.1};
  const Advantages found = ComputeAdvantages(rewards, {.num_generations = 3});
  const double one = 1 / (std::sqrt(2) + 1e-4);
  EXPECT_THAT(found.values,
              Pointwise(DoubleNear(1e-12), {-one, 0.0, one, 0.0, 0.0, 0.0}));
  EXPECT_EQ(found.values.back(), 0);
  EXPECT_EQ(found.flat_groups, 0.5);
}

// The weight of cispo is a constant by definition, so it has no part here.
TEST(PolicyLossTest, TheGradientIsTheLosssSlope) {
  Random random(RandomKey(1));
  // Multiples of 1/64 are exact in fp32, and so are the steps below.
  const auto draw = [&] {
    std::vector<float> values(4);
    for (float& value : values)
      value = -static_cast<float>(random.Below(48)) / 64;
    return values;
  };
  constexpr float kStep = 1.0F / (1 << 16);
  int clipped = 0;
  for (int trial = 0; trial < 200; ++trial) {
    const OnlineConfig config{
        .importance_sampling_level = trial % 2 == 0 ? "token" : "sequence",
        .beta = 0.3};
    const double advantage = trial % 3 == 0 ? -1.5 : 0.5;
    const std::vector<float> now = draw(), sampled = draw(), reference = draw();
    const PolicyLoss at =
        ComputePolicyLoss({now, sampled, reference}, advantage, config);
    clipped += at.clipped > 0 ? 1 : 0;
    for (size_t i = 0; i < now.size(); ++i) {
      std::vector<float> moved = now;
      moved[i] += kStep;
      const double loss =
          ComputePolicyLoss({moved, sampled, reference}, advantage, config)
              .loss;
      EXPECT_NEAR(at.gradient[i], (loss - at.loss) / kStep, 1e-3);
    }
  }
  EXPECT_GT(clipped, 20);
}

}  // namespace
}  // namespace temper::train
