// Every GPU kernel against its reference on the CPU, in fp32 and in bf16. It
// runs on a real GPU in //tools:gpu_test, and otherwise on the simulated one.

#include "kernels/gpu/gpu_kernels.h"

#include <cmath>
#include <functional>
#include <vector>

#include "ATen/ops/arange.h"
#include "kernels/kernels.h"
#include "kernels/testing.h"

#ifdef TEMPER_CUDA
#include "kernels/gpu/cuda_gpu.h"
#else
#include "kernels/gpu/simulated_gpu.h"
#endif

namespace temper::kernels {
namespace {

using at::Tensor;
using Tensors = std::vector<Tensor>;

absl::StatusOr<std::unique_ptr<Gpu>> OpenTestGpu() {
#ifdef TEMPER_CUDA
  ABSL_RETURN_IF_ERROR(CountCudaGpus().status());
  return OpenCudaGpu(0, /*deterministic=*/false);
#else
  return std::make_unique<SimulatedGpu>();
#endif
}

// Makes the same inputs for either kernel set, each on its device.
class Inputs {
 public:
  Inputs(const Kernels& kernels, at::ScalarType rounding)
      : device_(kernels.device().id()),
        type_(kernels.activation_type()),
        rounding_(rounding) {}

  Tensor Activation(at::IntArrayRef sizes, float bound = 1, float mean = 0) {
    return samples.Values(sizes, bound)
        .add(mean)
        .to(rounding_)
        .to(device_, type_);
  }

  // Its values are exact in bf16, so that a product loses nothing by rounding.
  Tensor Stored(at::IntArrayRef sizes, at::ScalarType type = at::kFloat) {
    return samples.Values(sizes).to(at::kBFloat16).to(device_, type);
  }

  Matrix FourBit(const FourBitFormat& format) {
    return {samples.FourBit(format).data.to(device_), StorageOf(format)};
  }

  Samples samples;

 private:
  at::Device device_;
  at::ScalarType type_;
  at::ScalarType rounding_;
};

class GpuKernelsTest : public testing::TestWithParam<at::ScalarType> {
 protected:
  using Operations = std::function<Tensors(Kernels&, Inputs&)>;

  void SetUp() override {
    auto gpu = OpenTestGpu();
    if (!gpu.ok()) GTEST_SKIP() << "Not run: " << gpu.status().message();
    gpu_ = *std::move(gpu);
    kernels_ = MakeGpuKernels(*gpu_, GetParam() == at::kBFloat16);
  }

  // Results may differ by `steps` roundings to their own type, on top of those
  // in fp32 of a sum of `terms` terms.
  void Check(double steps, int64_t terms, const Operations& operations) {
    const std::unique_ptr<Kernels> reference = MakeReferenceKernels();
    Inputs for_reference(*reference, GetParam());
    Inputs for_gpu(*kernels_, GetParam());
    const Tensors expected = operations(*reference, for_reference);
    const Tensors found = operations(*kernels_, for_gpu);
    gpu_->Wait();
    for (size_t i = 0; i < found.size(); ++i) {
      const double unit = found[i].scalar_type() == at::kBFloat16 ? 1 << 16 : 1;
      EXPECT_EQ(found[i].device(), gpu_->id());
      EXPECT_TRUE(WithinRoundings(found[i].cpu().to(at::kFloat), expected[i],
                                  steps * unit + 16 + 4 * std::sqrt(terms)))
          << "result " << i;
    }
  }

  // The widths reach every size of team, and rows that are not aligned.
  void CheckRows(
      const std::function<Tensors(Kernels&, Inputs&, int64_t, int64_t)>& run) {
    for (const auto& [rows, columns] :
         std::vector<std::pair<int64_t, int64_t>>{{0, 18},
                                                  {1, 6},
                                                  {37, 128},
                                                  {9, 27},
                                                  {70, 576},
                                                  {3, 9001},
                                                  {2, 151936}}) {
      SCOPED_TRACE(testing::Message() << rows << " by " << columns);
      Check(1, rows + columns,
            [&](Kernels& k, Inputs& in) { return run(k, in, rows, columns); });
    }
  }

  std::unique_ptr<Gpu> gpu_;
  std::unique_ptr<Kernels> kernels_;
};

INSTANTIATE_TEST_SUITE_P(Types, GpuKernelsTest,
                         testing::Values(at::kFloat, at::kBFloat16),
                         [](const auto& info) {
                           return c10::toString(info.param);
                         });

TEST_P(GpuKernelsTest, Matmul) {
  for (const int64_t rows : {0, 1, 45}) {
    Check(4, 200, [&](Kernels& k, Inputs& in) -> Tensors {
      const Tensor x = in.Activation({rows, 72});
      const Tensor low = in.Activation({rows, 5});
      const std::vector<Operands> terms = {
          {x, Matrix{in.Stored({51, 72}, at::kHalf)}.Transposed()},
          {low, {in.Stored({5, 51})}}};
      const Tensor fresh = x.new_empty({rows, 51});
      k.Matmul(terms, fresh,
               {.scale = 0.5,
                .bias = in.Stored({51}, at::kBFloat16),
                .addend = in.Activation({rows, 51})});
      const Tensor sum = in.Activation({rows, 51});
      k.Matmul(terms, sum, {.accumulate = true, .scale = 2});
      // A weight's gradient: fp32 whatever it is made from.
      const Tensor gradient = in.Stored({5, 72});
      k.Matmul({{low.t(), {x}}}, gradient, {.accumulate = true});
      const Tensor anew = gradient.new_empty({5, 72});
      k.Matmul({{low.t(), {x}}}, anew, {});
      const Tensor exact = gradient.new_empty({5, 5});
      k.Matmul({{gradient, Matrix{gradient}.Transposed()}}, exact,
               {.always_fp32 = true});
      return {fresh, sum, gradient, anew, exact};
    });
  }
}

TEST_P(GpuKernelsTest, FourBitWeightsAreTheReferencesToTheBit) {
  using enum FourBitRounding;
  for (const FourBitFormat& format : std::vector<FourBitFormat>{
           {300, 64},
           {7, 27, FourBitCode::kNf4, kBFloat16, 32, /*nested=*/true},
           {33, 45, FourBitCode::kFp4, kFloat16, 64, /*nested=*/false},
           {2, 4100, FourBitCode::kNf4, kFloat32, 4096, /*nested=*/true}}) {
    const std::unique_ptr<Kernels> reference = MakeReferenceKernels();
    const auto widened = [&](Kernels& k) {
      return k.Upcast(Inputs(k, GetParam()).FourBit(format).Transposed()).cpu();
    };
    EXPECT_TRUE(SameBits(widened(*kernels_), widened(*reference)))
        << format.columns;
    Check(4, format.columns, [&](Kernels& k, Inputs& in) -> Tensors {
      const Tensor x = in.Activation({3, format.columns});
      const Tensor y = x.new_empty({3, format.rows});
      k.Matmul({{x, in.FourBit(format).Transposed()}}, y, {});
      return {y};
    });
  }
}

TEST(GpuRoundingTest, EqualsATensAtEveryTie) {
  // Every sign and exponent, with the low bits just below, at and above a half.
  for (const int low : {0, 1, 0xfff, 0x1000, 0x1001, 0x7fff, 0x8000, 0x8001}) {
    const Tensor x = at::arange(-(1 << 15), 1 << 15, at::kInt)
                         .mul(1 << 16)
                         .add(low)
                         .view(at::kFloat);
    const Tensor half = x.clone();
    const Tensor brain = x.clone();
    for (int64_t i = 0; i < x.numel(); ++i) {
      const float value = x.data_ptr<float>()[i];
      half.data_ptr<float>()[i] = gpu::RoundToFloat16(value);
      brain.data_ptr<float>()[i] =
          std::bit_cast<float>(gpu::BFloat16Bits(value));
    }
    const Tensor numbers = x.isnan().logical_not();
    const auto of = [&](const Tensor& y) {
      return y.to(at::kFloat).masked_select(numbers);
    };
    EXPECT_TRUE(SameBits(of(half), of(x.to(at::kHalf))));
    EXPECT_TRUE(SameBits(of(brain), of(x.to(at::kBFloat16))));
    EXPECT_TRUE(brain.isnan().equal(x.isnan()));
  }
}

TEST_P(GpuKernelsTest, AddAndGather) {
  CheckRows(
      [](Kernels& k, Inputs& in, int64_t rows, int64_t columns) -> Tensors {
        const Tensor x = in.Activation({rows, columns});
        const Tensor y = in.Activation({rows, columns});
        const Tensor sums = in.Stored({3, columns});
        const Tensor indices = in.samples.Indices(rows, 3);
        const Tensor table = in.Stored({3, columns}, at::kHalf);
        k.Add(x, y);
        k.AddRows(x, sums[0]);
        k.GatherBackward(x, indices, sums);
        return {y, sums, k.Gather(table, indices), k.Upcast({table})};
      });
}

TEST_P(GpuKernelsTest, Norms) {
  CheckRows([](Kernels& k, Inputs& in, int64_t rows,
               int64_t columns) -> Tensors {
    constexpr float kEpsilon = 0.01F;
    const Tensor x = in.Activation({rows, columns}, 4, 0.5);
    const Tensor d = in.Activation({rows, columns});
    const Tensor residual = in.Activation({rows, columns});
    const Tensor gain = in.Stored({columns});
    const Tensor narrow = in.Stored({columns}, at::kBFloat16);
    const Tensor half = in.Stored({columns}, at::kHalf);
    const Tensor sums = in.Stored({3, columns});
    return {
        k.Normalize(x, {narrow, {}, kEpsilon}),
        k.NormalizeBackward(d, x, {half, {}, kEpsilon}, {}, {}),
        k.NormalizeBackward(d, x, {gain, {}, kEpsilon}, residual, sums[0]),
        k.Normalize(x, {gain, half, kEpsilon}),
        k.NormalizeBackward(d, x, {gain, gain, kEpsilon}, residual, sums[1]),
        sums};
  });
}

// A new operation has only its default, whose backward comes from autograd.
TEST_P(GpuKernelsTest, DefaultsRunOnTheGpu) {
  Check(2, 27, [](Kernels& k, Inputs& in) -> Tensors {
    const Tensor x = in.Activation({9, 27});
    const Tensor d = in.Activation({9, 27});
    const Tensor gate = in.Activation({9, 27});
    const Tensor up = in.Activation({9, 27});
    const Norm norm{.gain = in.Stored({27}), .epsilon = 0.01F};
    k.Kernels::GluBackward(Gate::kSilu, d, gate, up);
    return {gate, up, k.Kernels::Normalize(x, norm),
            k.Kernels::NormalizeBackward(d, x, norm, {}, {})};
  });
}

TEST_P(GpuKernelsTest, Rope) {
  for (const int64_t half : {5, 64}) {
    Check(1, 0, [&](Kernels& k, Inputs& in) -> Tensors {
      const Tensor waves = in.Stored({11, 2, half});
      const Tensor x = in.Activation({11, 6 * half});
      const Tensor d = in.Activation({11, 2 * half});
      k.Rope(x, 2 * half, waves.select(1, 0), waves.select(1, 1),
             /*backward=*/false);
      k.Rope(d, 2 * half, waves.select(1, 0), waves.select(1, 1),
             /*backward=*/true);
      const Tensor partly = in.Activation({11, 6 * half});
      k.Rope(partly, 3 * half, waves.select(1, 0), waves.select(1, 1),
             /*backward=*/false);
      return {x, d, partly};
    });
  }
}

TEST_P(GpuKernelsTest, ActivationsAndDropout) {
  // The second bound reaches far into both tails.
  for (const float bound : {4.0F, 200.0F}) {
    CheckRows([&](Kernels& k, Inputs& in, int64_t rows, int64_t columns) {
      const Tensor x = in.Activation({rows, columns}, bound);
      const Tensor up = in.Activation({rows, columns});
      const Tensor d = in.Activation({rows, columns});
      const Tensor keys = in.samples.Indices(rows, 1 << 30).to(at::kLong);
      Tensors results = {k.Gelu(x),
                         k.GeluBackward(d, x),
                         k.Glu(Gate::kSilu, x, up),
                         k.Dropout(x, {0.3F, keys, 9}),
                         x,
                         up};
      k.GluBackward(Gate::kSilu, d, x, up);
      return results;
    });
  }
}

TEST_P(GpuKernelsTest, OtherGatesAndTheSoftCap) {
  Check(1, 0, [](Kernels& k, Inputs& in) -> Tensors {
    const Tensor both = in.Activation({9, 54}, 4);
    const Tensor x = in.Activation({9, 27}, 4);
    const Tensor d = in.Activation({9, 27});
    const Tensors halves = both.chunk(2, 1);
    Tensors results = {k.Glu(Gate::kSilu, halves[0], halves[1]),
                       k.Glu(Gate::kSilu, x, {}),
                       k.Glu(Gate::kGeluTanh, x, d),
                       k.SoftCap(x, 2),
                       both,
                       x};
    k.GluBackward(Gate::kSigmoid, d, halves[0], halves[1]);
    k.SoftCapBackward(d, x, 2);
    return results;
  });
}

TEST_P(GpuKernelsTest, RecurrentLayers) {
  const DeltaRuleOptions options{{70, 1, 9}, 2, 4, 8, 6};
  const Tensor positions = Samples::Positions(options.lengths);
  Check(1, 1000, [&](Kernels& k, Inputs& in) -> Tensors {
    const int64_t rows = positions.numel();
    const Tensor x = in.Activation({rows, options.qkv_width()});
    const DepthwiseConv conv{in.Stored({x.size(1), 1, 4}),
                             in.Stored({x.size(1)}), positions};
    const Tensor d_weight = in.Stored(conv.weight.sizes());
    const Tensor steps = in.Activation({rows, 4});
    const Decay decay{in.Stored({4}), in.Stored({4})};
    const Decay d_decay{in.Stored({4}), in.Stored({4})};
    const DeltaRuleInputs inputs{x, k.LogDecay(steps, decay), steps};
    const DeltaRuleInputs d = k.DeltaRuleBackward(
        in.Activation({rows, options.value_width()}), inputs, options);
    const Tensors states = in.Stored({3, 4, 8, 6}).unbind();
    return {k.Convolve(x, conv),
            k.ConvolveBackward(x, x, conv, d_weight),
            d_weight,
            k.LogDecayBackward(d.log_decay, steps, decay, d_decay),
            d_decay.bias,
            d_decay.log_rate,
            k.DeltaRule(inputs, options, states),
            states[0],
            d.qkv,
            d.beta_logit};
  });
}

TEST_P(GpuKernelsTest, Sample) {
  const std::vector<Draw> draws = {
      {}, {{0.1}, 0.3}, {{1, 20}, 0.7}, {{0.2, 0, 0.6, 0.01}, 0.9}};
  for (const int64_t columns : {5, 700, 9001}) {
    const Tensor logits = Samples().Values({4, columns}, 30).to(GetParam());
    EXPECT_TRUE(kernels_->Sample(logits.to(gpu_->id()), draws)
                    .cpu()
                    .equal(MakeReferenceKernels()->Sample(logits, draws)))
        << columns;
  }
}

TEST_P(GpuKernelsTest, CrossEntropy) {
  // The second mean would overflow an exponential.
  for (const float mean : {0.0F, 300.0F}) {
    CheckRows(
        [&](Kernels& k, Inputs& in, int64_t rows, int64_t columns) -> Tensors {
          const Tensor logits = in.Activation({rows, columns}, 4, mean);
          const Tensor kept = logits.clone();
          const Tensor targets = in.samples.Indices(rows, columns);
          targets.slice(0, 0, 1).fill_(columns - 1);
          return {k.CrossEntropy(kept, targets, {}), kept,
                  k.CrossEntropy(logits, targets, in.samples.Values({rows})),
                  logits};
        });
  }
}

TEST_P(GpuKernelsTest, Squares) {
  CheckRows(
      [](Kernels& k, Inputs& in, int64_t rows, int64_t columns) -> Tensors {
        const Tensor x = in.Stored({rows, columns}).relu();
        ExactSum all;
        EXPECT_EQ(k.AddSquares({x, x}, all), 2 * x.eq(0).sum().item<int64_t>());
        const double expected = 2 * x.square().sum(at::kDouble).item<double>();
        EXPECT_NEAR(all.Value(), expected,
                    (16 + 4 * std::sqrt(columns)) * kRoundoff * expected);
        return {k.RowSquares(x)};
      });
}

TEST_P(GpuKernelsTest, AdamW) {
  Check(1, 0, [](Kernels& k, Inputs& in) {
    std::vector<AdamWTensor> tensors;
    Tensors results;
    for (const int64_t size : {0, 5, 2 * (1 << 16) + 3}) {
      // Its neighbours must stay as they are.
      const Tensor all = in.Stored({4, size + 2});
      const Tensor own = all.narrow(1, 1, size);
      own[3].square_();
      tensors.push_back({own[0], own[1], own[2], own[3], size == 5 ? 1 : 0.9});
      results.push_back(all);
    }
    k.AdamW(tensors, {.beta1 = 0.9,
                      .beta2 = 0.95,
                      .epsilon = 0.01,
                      .gradient_scale = 0.7,
                      .step_size = 0.2,
                      .sqrt_correction = 0.6});
    return results;
  });
}

TEST_P(GpuKernelsTest, NotANumberReachesTheLossAndTheGradientNorm) {
  Inputs in(*kernels_, GetParam());
  const Tensor x = in.Activation({1, 40});
  x.narrow(1, 39, 1).fill_(std::nan(""));
  EXPECT_TRUE(kernels_->CrossEntropy(x, in.samples.Indices(1, 5), {})
                  .isnan()
                  .item<bool>());
  ExactSum all;
  kernels_->AddSquares({x.to(at::kFloat)}, all);
  EXPECT_TRUE(std::isnan(all.Value()));
}

TEST_P(GpuKernelsTest, AttentionWithSinks) {
  const AttentionOptions options{DocumentSpans({1, 60, 9}), 16, true, 20};
  Check(8, 2000, [&](Kernels& k, Inputs& in) -> Tensors {
    const Qkv qkv{in.Activation({70, 64}, 2), in.Activation({70, 32}, 2),
                  in.Activation({70, 32}), in.Stored({4}).mul(4)};
    const AttentionResult result = k.Attention(qkv, options);
    const Qkv d =
        k.AttentionBackward(in.Activation({70, 64}), qkv, result, options);
    // The sinks' gradient is in fp32, but comes from rounded activations.
    return {result.output, result.logsumexp, d.query,
            d.key,         d.value,          d.sinks.type_as(d.query)};
  });
}

TEST_P(GpuKernelsTest, Attention) {
  struct Case {
    const char* why;
    int64_t heads, num_kv_heads;
    AttentionOptions options;
  };
  const Case cases[] = {
      {"no tokens", 2, 1, {{}, 8}},
      {"documents", 6, 2, {DocumentSpans({5, 1, 0, 300, 97}), 64}},
      {"only single tokens", 4, 2, {DocumentSpans({1, 1, 1}), 16}},
      {"heads that FlashAttention lacks", 4, 2, {DocumentSpans({270, 3}), 10}},
      {"a window of one", 2, 1, {DocumentSpans({9}), 8, true, 1}},
      {"a narrow window", 4, 2, {DocumentSpans({300, 4}), 16, true, 7}},
      {"a wide window", 2, 1, {DocumentSpans({530}), 24, true, 270}},
      {"a scale", 4, 2, {DocumentSpans({120, 4}), 16, true, 0, 0.1}},
      {"a scale without FlashAttention",
       2,
       1,
       {DocumentSpans({9}), 10, true, 0, 0.1}},
      {"an encoder", 2, 2, {DocumentSpans({260, 20}), 32, false}},
      {"across", 2, 2, {{{0, 7, 0, 120}, {7, 70, 120, 5}}, 16, false}},
      {"a cache out of order", 6, 2, {{{0, 3, 210, 40}, {3, 1, 0, 200}}, 64}},
      {"a cache with a window", 2, 1, {{{0, 1, 0, 200}}, 128, true, 50}},
  };
  for (const auto& [why, heads, num_kv_heads, options] : cases) {
    SCOPED_TRACE(why);
    int64_t queries = 0;
    int64_t keys = 0;
    for (const AttentionSpan& span : options.spans) {
      queries += span.query_count;
      keys = std::max(keys, span.key_begin + span.key_count);
    }
    // A score's absolute error is a weight's relative one.
    Check(8, 100 * options.head_dim + keys,
          [&](Kernels& k, Inputs& in) -> Tensors {
            const Qkv qkv{
                in.Activation({queries, heads * options.head_dim}, 2),
                in.Activation({keys, num_kv_heads * options.head_dim}, 2),
                in.Activation({keys, num_kv_heads * options.head_dim})};
            const AttentionResult result = k.Attention(qkv, options);
            const Qkv d = k.AttentionBackward(in.Activation(qkv.query.sizes()),
                                              qkv, result, options);
            // With one key, these two are zero but for rounding.
            return {result.output, result.logsumexp, d.query.add(result.output),
                    d.key.add(d.value), d.value};
          });
  }
}

}  // namespace
}  // namespace temper::kernels
