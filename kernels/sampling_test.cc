// The samplers of every kernel set.

#include <algorithm>
#include <limits>
#include <memory>
#include <vector>

#include "ATen/ops/tensor.h"
#include "base/random.h"
#include "base/testing.h"
#include "kernels/gpu/gpu_kernels.h"
#include "kernels/gpu/simulated_gpu.h"
#include "kernels/testing.h"

namespace temper::kernels {
namespace {

std::vector<int32_t> Sample(Kernels& kernels, const std::vector<float>& logits,
                            const std::vector<Draw>& draws) {
  const at::Tensor rows = at::tensor(logits).repeat({std::ssize(draws), 1});
  const at::Tensor tokens =
      kernels.Sample(rows.to(kernels.device().id()), draws).cpu();
  return {tokens.data_ptr<int32_t>(),
          tokens.data_ptr<int32_t>() + draws.size()};
}

class SamplerTest : public testing::Test {
 protected:
  SamplerTest() {
    for (const Variant& variant : CpuVariants()) {
      all_.push_back(variant.kernels.get());
    }
  }

  SimulatedGpu gpu_;
  const std::unique_ptr<Kernels> reference_ = MakeReferenceKernels();
  const std::unique_ptr<Kernels> on_gpu_ = MakeGpuKernels(gpu_, /*bf16=*/false);
  std::vector<Kernels*> all_ = {reference_.get(), on_gpu_.get()};
};

// Returns each token's share of evenly spaced draws.
std::vector<double> Shares(Kernels& kernels, const std::vector<float>& logits,
                           const Sampling& sampling) {
  constexpr int kDraws = 1000;
  std::vector<Draw> draws(kDraws, {sampling});
  for (int i = 0; i < kDraws; ++i) draws[i].uniform = (i + 0.5) / kDraws;
  std::vector<double> shares(logits.size());
  for (const int32_t token : Sample(kernels, logits, draws)) {
    shares[token] += 1.0 / kDraws;
  }
  return shares;
}

TEST_F(SamplerTest, DrawsFromTheDistributionOfTransformersWarpers) {
  struct Case {
    const char* why;
    Sampling sampling;
    std::vector<double> shares;
  };
  const Case kCases[] = {
      {"plain softmax", {1}, {0.0993, 0.445, 0.0222, 0.1637, 0.2699}},
      {"sharper", {0.5}, {0.032, 0.6429, 0.0016, 0.087, 0.2365}},
      {"top_k", {1, 2}, {0, 0.6225, 0, 0, 0.3775}},
      {"top_p keeps the token that crosses it",
       {1, 0, 0.7},
       {0, 0.6225, 0, 0, 0.3775}},
      {"top_p counts within top_k", {2, 3, 0.7}, {0, 0.5622, 0, 0, 0.4378}},
      {"min_p", {1, 0, 1, 0.3}, {0, 0.5065, 0, 0.1863, 0.3072}},
      {"min_p follows top_p", {1, 0, 0.8, 0.3}, {0, 0.5065, 0, 0.1863, 0.3072}},
  };
  for (Kernels* kernels : all_) {
    for (const Case& c : kCases) {
      EXPECT_THAT(Shares(*kernels, {0.5, 2, -1, 1, 1.5}, c.sampling),
                  testing::Pointwise(testing::DoubleNear(1.1e-3), c.shares))
          << c.why;
    }
  }
}

TEST_F(SamplerTest, TiesGoToTheEarlierToken) {
  for (Kernels* kernels : all_) {
    EXPECT_THAT(Sample(*kernels, {1, 3, 3, 3},
                       {{{.top_k = 3, .top_p = 0.1}, 0.99},
                        {{.temperature = 1, .top_k = 2}, 0.99},
                        {{.temperature = 1e-300}, 0.1},
                        {{.temperature = 1, .top_p = 0}, 0.99}}),
                testing::ElementsAre(1, 2, 1, 1));
  }
}

TEST_F(SamplerTest, RandomSettingsPickWhatASortPicks) {
  Random random(RandomKey(7));
  for (int trial = 0; trial < 60; ++trial) {
    std::vector<float> logits(2 + random.Below(trial % 4 == 0 ? 300 : 40));
    for (float& logit : logits) logit = static_cast<float>(5 * random.Normal());
    const int64_t suppressed = random.Below(std::ssize(logits));
    logits[suppressed] = -std::numeric_limits<float>::infinity();
    const auto maybe = [&](double value) {
      return random.Below(2) ? value : 0;
    };
    std::vector<Draw> draws(8);
    for (Draw& draw : draws) {
      draw = {{0.01 + 4 * random.Uniform(),
               static_cast<int64_t>(maybe(50 * random.Uniform())),
               1 - maybe(random.Uniform()), maybe(random.Uniform() / 8)},
              random.Uniform()};
    }
    draws[0].uniform = 0;
    const std::vector<int32_t> expected = Sample(*reference_, logits, draws);
    for (Kernels* kernels : all_) {
      EXPECT_EQ(Sample(*kernels, logits, draws), expected) << trial;
      EXPECT_NE(Sample(*kernels, logits, {{draws[1].sampling, 1 - 0x1p-53}})[0],
                suppressed);
    }
  }
}

TEST_F(SamplerTest, LogitsThatAreNotNumbersStillGiveAToken) {
  for (const float bad : {std::numeric_limits<float>::quiet_NaN(),
                          std::numeric_limits<float>::infinity()}) {
    for (Kernels* kernels : all_) {
      EXPECT_THAT(Sample(*kernels, {1, bad, bad},
                         {{}, {{1}, 0.5}, {{1, 2, 0.5, 0.1}, 0.5}}),
                  testing::Each(testing::AnyOf(0, 1, 2)));
    }
  }
}

}  // namespace
}  // namespace temper::kernels
