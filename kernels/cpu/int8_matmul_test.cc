#include "kernels/cpu/int8_matmul.h"

#include <cmath>
#include <limits>
#include <vector>

#include "ATen/ops/cat.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/matmul.h"
#include "kernels/kernels.h"
#include "kernels/testing.h"

namespace temper::kernels {
namespace {

using at::Tensor;

// The variants, and AVX2 with VNNI where this CPU has that.
std::vector<Kernels*> AllKernels() {
  static Kernels* const kVnni =
      Must(MakeCpuKernels({.isa = CpuIsa::kAvx2, .vnni = true})).release();
  std::vector<Kernels*> all = {kVnni};
  for (const Variant& variant : CpuVariants()) {
    all.push_back(variant.kernels.get());
  }
  return all;
}

Tensor Multiply(Kernels& kernels, const std::vector<Operands>& operands,
                const MatmulOptions& options = {}) {
  const auto& [left, right] = operands.front();
  Tensor out = left.new_ones({left.size(0), right.columns()}, at::kFloat);
  kernels.Matmul(operands, out, options);
  return out;
}

// Returns each row rotated and rounded, with its scale applied, in fp64.
Tensor RoundedBlock(Tensor x, bool weights) {
  const int64_t rows = x.size(0);
  const int64_t padded = Int8Layout::Padded(x.size(1));
  x = at::cat({x, x.new_zeros({rows, padded - x.size(1)})}, 1);
  for (int64_t half = 1; half < kHadamardSize; half *= 2) {
    const std::vector<Tensor> two = x.reshape({-1, 2 * half}).chunk(2, 1);
    x = at::cat({two[0].add(two[1]), two[0].sub(two[1])}, 1);
  }
  x = x.reshape({rows, padded});
  const Tensor pairs = x.view({rows, -1, 2}).sum(2);
  const Tensor most =
      (weights ? at::cat({x, pairs}, 1) : x).abs().amax(1, /*keepdim=*/true);
  // A block of one weight is all mean, which leaves zeros.
  const Tensor factor =
      most.new_full(most.sizes(), 127).div(most.clamp_min(1e-30));
  return x.mul(factor).round().to(at::kDouble).mul(most).div(127);
}

// Returns x * transpose(weights) by the recipe, in fp64.
Tensor MultiplyPlainly(const Tensor& x, const Tensor& weights) {
  Tensor sum = x.new_zeros({x.size(0), weights.size(0)}, at::kDouble);
  for (int64_t k = 0; k < x.size(1); k += kInt8Depth) {
    const Tensor left = x.slice(1, k, k + kInt8Depth);
    const Tensor right = weights.slice(1, k, k + kInt8Depth);
    const Tensor mean = right.sum(1, /*keepdim=*/true).div(right.size(1));
    sum.add_(RoundedBlock(left, /*weights=*/false)
                 .mm(RoundedBlock(right.sub(mean), /*weights=*/true).t())
                 .div(kHadamardSize));
    sum.add_(left.to(at::kDouble).sum(1, /*keepdim=*/true).mul(mean.t()));
  }
  return sum;
}

double RelativeError(const Tensor& found, const Tensor& expected) {
  return found.sub(expected).norm().div(expected.norm()).item<double>();
}

TEST(Int8Test, Avx512IsTested) { ExpectAvx512VariantsOrSkip(); }

TEST(Int8Test, Avx2WithVnniIsTested) {
  if (!Must(ResolveCpuOptions({.isa = CpuIsa::kAvx2, .vnni = true})).vnni) {
    GTEST_SKIP() << "This CPU lacks AVX-VNNI.";
  }
  EXPECT_FALSE(Must(ResolveCpuOptions({.isa = CpuIsa::kAvx2})).vnni);
}

TEST(Int8Test, EveryCpuGivesTheBitsOfThePlainRecipe) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Random random{RandomKey(seed)};
    Samples samples(seed);
    const auto pick = [&](std::initializer_list<int64_t> choices) {
      return choices.begin()[random.Below(std::ssize(choices))];
    };
    const int64_t m = pick({1, 2, 5, 6, 13, 47, 1100});
    const int64_t n = pick({1, 15, 16, 63, 64, 65, 200});
    const int64_t k =
        pick({1, 63, 64, 67, 192, m > 100 ? 100 : 1700, m > 100 ? 2049 : 4300});
    const bool forward = seed % 2 == 0;
    // A row for each output, whichever way the matrix is stored. Whole 64ths
    // add up to the same mean in any order.
    const Tensor weights =
        samples.Values({n, k}, 64).round().add(9).div(64).to(at::kBFloat16);
    const Matrix right = forward ? Samples::Int8(weights).Transposed()
                                 : Samples::Int8(weights.t().contiguous());
    const Tensor x = samples.Values({m, k});
    const Tensor low = samples.Values({m, 5});
    const Tensor b = samples.Values({5, n});
    const MatmulOptions options{.accumulate = seed % 3 == 0,
                                .bias = samples.Values({n}),
                                .addend = samples.Values({m, n})};

    const Tensor expected =
        MultiplyPlainly(x, weights.to(at::kFloat))
            .add(low.mm(b).add(options.bias).add(options.addend))
            .add(options.accumulate ? 1 : 0);
    const Tensor first =
        Multiply(*AllKernels().front(), {{x, right}, {low, b}}, options);
    EXPECT_TRUE(WithinRoundings(first, expected.to(at::kFloat), 16));
    for (Kernels* kernels : AllKernels()) {
      EXPECT_TRUE(
          SameBits(Multiply(*kernels, {{x, right}, {low, b}}, options), first));
      // A token's result does not depend on its batch.
      EXPECT_TRUE(
          SameBits(Multiply(*kernels, {{x.narrow(0, m - 1, 1), right}}),
                   Multiply(*kernels, {{x, right}}).narrow(0, m - 1, 1)));
    }
  }
}

TEST(Int8Test, TheLargestCodesDoNotSaturate) {
  // The first value of a run alone rotates into 64 equal ones, and the second
  // into 64 of alternating sign. The runs' signs alternate, for a mean of zero.
  const Tensor x = Samples().Values({4, 2 * kInt8Depth}).zero_();
  for (int row = 0; row < 4; ++row) {
    const Tensor values =
        x[row].view({-1, 2, kHadamardSize}).select(2, row / 2);
    values.fill_(1).select(1, row % 2).fill_(-1);
  }
  const Tensor expected = MultiplyPlainly(x, x);
  EXPECT_LT(RelativeError(expected, x.mm(x.t())), 0.01);
  const Matrix right = Samples::Int8(x).Transposed();
  for (Kernels* kernels : AllKernels()) {
    EXPECT_TRUE(WithinRoundings(Multiply(*kernels, {{x, right}}),
                                expected.to(at::kFloat), 8));
  }
}

TEST(Int8Test, Avx512WithoutVnniGivesTheSameBits) {
  CpuOptions options = Must(ResolveCpuOptions({}));
  if (options.isa != CpuIsa::kAvx512) GTEST_SKIP() << "This CPU lacks AVX-512.";
  options.vnni = false;
  cpu::Workers workers(options);
  Samples samples;
  const Tensor x = samples.Values({23, 2100});
  const Matrix held = Samples::Int8(samples.Values({70, 2100}));
  const cpu::Stored right{.data = held.data.data_ptr(),
                          .storage = StorageType::kInt8,
                          .rows = 70,
                          .columns = 2100,
                          .int8 = &held.storage.int8};
  const Tensor out = x.new_empty({23, 70});
  cpu::Matmul(workers,
              {{{cpu::AsStored({x.data_ptr<float>(), 23, 2100})},
                {right, /*transposed=*/true}}},
              {out.data_ptr<float>(), 23, 70}, {}, cpu::MatmulKind::kFp32);
  EXPECT_TRUE(
      SameBits(out, Multiply(*AllKernels().front(), {{x, held.Transposed()}})));
}

TEST(Int8Test, ATargetsGradientDoesNotRoundAwayThoseOfOtherTokens) {
  // The gradient of logits sums to zero, so it cancels what embeddings share.
  constexpr int64_t kVocabulary = 20 * kInt8Depth;
  Samples samples;
  const Tensor embeddings = samples.Values({kVocabulary, 8}).add(2);
  const Tensor d_logits = samples.Values({5, kVocabulary}).softmax(1);
  d_logits.select(1, 7).sub_(1);
  const Matrix held = Samples::Int8(embeddings);
  Kernels& kernels = *AllKernels().back();
  EXPECT_LT(RelativeError(Multiply(kernels, {{d_logits, held}}),
                          d_logits.mm(embeddings)),
            0.02);
}

TEST(Int8Test, RowsInBf16GiveTheBitsOfTheSameRowsInFp32) {
  Samples samples;
  const Tensor x = samples.Values({20, 2100}).to(at::kBFloat16);
  const Matrix right = Samples::Int8(samples.Values({70, 2100})).Transposed();
  for (Kernels* kernels : AllKernels()) {
    EXPECT_TRUE(SameBits(Multiply(*kernels, {{x, right}}),
                         Multiply(*kernels, {{x.to(at::kFloat), right}})));
  }
}

TEST(Int8Test, StaysCloseToFp32EvenWithOutliers) {
  Samples samples;
  const Tensor weights = samples.Values({100, 2300});
  const Tensor x = samples.Values({20, 2300});
  x.select(1, 7).mul_(30);
  const Matrix held = Samples::Int8(weights);
  Kernels& kernels = *AllKernels().back();
  EXPECT_LT(RelativeError(kernels.Upcast(held), weights), 0.012);
  EXPECT_LT(RelativeError(Multiply(kernels, {{x, held.Transposed()}}),
                          x.mm(weights.t())),
            0.02);
}

TEST(Int8Test, ZerosStayZerosAndWhatIsNotFiniteShows) {
  const Tensor x = Samples().Values({3, 70});
  const Matrix right = Samples::Int8(x).Transposed();
  x[0].zero_();
  x[1][69].fill_(std::numeric_limits<float>::quiet_NaN());
  x[2][0].fill_(std::numeric_limits<float>::infinity());
  for (Kernels* kernels : AllKernels()) {
    const Tensor y = Multiply(*kernels, {{x, right}});
    EXPECT_TRUE(y[0].eq(0).all().item<bool>());
    EXPECT_FALSE(y.slice(0, 1).isfinite().any().item<bool>());
  }
  const Int8Format format{3, 70};
  std::vector<uint8_t> bytes(format.bytes());
  ThreadPool pool(1);
  EXPECT_TRUE(Refused(Quantize(format, StorageType::kFloat32,
                               x.const_data_ptr(), pool, bytes.data()),
                      {"not finite"}));
}

}  // namespace
}  // namespace temper::kernels
