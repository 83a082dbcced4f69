#include <sys/resource.h>

#include <cmath>
#include <cstdlib>
#include <exception>
#include <limits>
#include <vector>

#include "base/exact_sum.h"
#include "base/hash.h"
#include "base/math.h"
#include "base/random.h"
#include "base/status.h"
#include "base/testing.h"
#include "base/text.h"
#include "base/thread_pool.h"

namespace temper {
namespace {

TEST(MathTest, FollowsTheCLibrary) {
  Random random(RandomKey(1));
  for (int i = 0; i < 5000; ++i) {
    const double x = random.Normal() * std::pow(10, random.Below(8) - 5);
    const double size = std::abs(x);
    ASSERT_NEAR(math::Exp(x) / std::exp(x), 1, 1e-15) << x;
    ASSERT_NEAR(math::Expm1(x) / std::expm1(x), 1, 2e-15) << x;
    ASSERT_NEAR(math::Log(size) / std::log(size), 1, 1e-15) << x;
    ASSERT_NEAR(math::Log1p(size) / std::log1p(size), 1, 2e-15) << x;
    ASSERT_NEAR(math::Sin(x * 1e5), std::sin(x * 1e5), 1e-15) << x;
    ASSERT_NEAR(math::Cos(x * 1e5), std::cos(x * 1e5), 1e-15) << x;
  }
  EXPECT_EQ(math::Pow(0, 3), 0);
  EXPECT_EQ(math::Exp(-std::numeric_limits<double>::infinity()), 0);
}

TEST(RandomTest, MixesAsSplitMix64) {
  // The generator's published first output for seed 0.
  EXPECT_EQ(Mix64(0x9e3779b97f4a7c15), 0xe220a8397b1dcdaf);
}

TEST(RandomTest, NormalHasUnitMoments) {
  constexpr int kDraws = 100000;
  const RandomKey key = RandomKey(3).Fold("weights");
  double sum = 0;
  double squares = 0;
  for (int i = 0; i < kDraws; ++i) {
    sum += key.Normal(i);
    squares += key.Normal(i) * key.Normal(i);
  }
  EXPECT_NEAR(sum / kDraws, 0, 0.01);
  EXPECT_NEAR(squares / kDraws, 1, 0.02);
}

TEST(RandomTest, FoldingDependsOnOrder) {
  EXPECT_NE(RandomKey(0).Fold(1).Fold(2).Bits(0),
            RandomKey(0).Fold(2).Fold(1).Bits(0));
}

TEST(ExactSumTest, IgnoresOrderAndGrouping) {
  Random random(RandomKey(2));
  std::vector<float> terms = {3e38F, -3e38F, 1e-45F};
  long double want = 0;
  for (int i = 0; i < 1000; ++i) {
    terms.push_back(std::ldexp(static_cast<float>(random.Normal()), i % 20));
    want += terms.back();
  }
  ExactSum whole;
  for (const float term : terms) whole.Add(term);
  EXPECT_NEAR(whole.Value(), static_cast<double>(want), 1e-8);

  random.Shuffle(terms);
  std::vector<ExactSum> parts(2);
  for (const float term : terms) parts[random.Below(2)].Add(term);
  for (size_t i = 0; i < whole.limbs().size(); ++i) {
    EXPECT_EQ(parts[0].limbs()[i] + parts[1].limbs()[i], whole.limbs()[i]);
  }
  whole.Add(std::numeric_limits<float>::infinity());
  EXPECT_TRUE(std::isnan(whole.Value()));
}

TEST(HashTest, GivesThePublishedDigest) {
  EXPECT_EQ(Sha256("abc"),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(StatusTest, MapsToExitCodes) {
  EXPECT_EQ(ExitCode(absl::OkStatus()), 0);
  EXPECT_EQ(ExitCode(absl::DataLossError("")), 1);
  EXPECT_EQ(ExitCode(absl::CancelledError("")), 75);
  EXPECT_TRUE(
      Refused(At("a.yaml:3", Refuse("r is %d", 0)), {"a.yaml:3: r is 0"}));
}

TEST(TextTest, WordsMessages) {
  EXPECT_EQ(DidYouMean("lroa", {"freeze", "lora"}), " Did you mean 'lora'?");
  EXPECT_EQ(DidYouMean("prefix", {"freeze", "lora"}), "");
  EXPECT_EQ(FirstLine("cause\nframe 1\nframe 2"), "cause");
  EXPECT_EQ(Shortened("café", 5), "café");
  EXPECT_EQ(Shortened("café", 4), "caf...");
  EXPECT_EQ(HumanBytes(3 << 19), "1.5 MiB");
  EXPECT_EQ(WithCommas(-123456), "-123,456");
  EXPECT_EQ(ShortestDecimal(0.1), "0.1");
}

TEST(ThreadPoolTest, RunsEachTaskOnce) {
  ThreadPool pool(3);
  for (int loop = 0; loop < 300; ++loop) {
    std::vector<int> runs(loop % 9);
    pool.Run(loop % 9, [&](int64_t task, int) { ++runs[task]; });
    ASSERT_THAT(runs, testing::Each(1));
  }
}

// The sanitizers need more memory than any limit that threads would reach.
#if !__has_feature(address_sanitizer) && !__has_feature(thread_sanitizer)
TEST(ThreadPoolDeathTest, TheTerminateHandlerSeesWhyAThreadDidNotStart) {
  const auto start_too_many = [] {
    std::set_terminate([] { std::_Exit(std::current_exception() ? 3 : 4); });
    const rlimit memory = {256 << 20, 256 << 20};
    CHECK_EQ(setrlimit(RLIMIT_DATA, &memory), 0);
    const ThreadPool pool(10'000);
  };
  EXPECT_EXIT(start_too_many(), testing::ExitedWithCode(3), "");
}
#endif

}  // namespace
}  // namespace temper
