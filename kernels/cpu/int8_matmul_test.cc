#include "kernels/cpu/int8_matmul.h"

#include <cmath>
#include <limits>
#include <vector>

#include "ATen/ops/cat.h"
#include "kernels/cpu/cpu_kernels.h"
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
  Tensor out = left.new_ones({left.size(0), right.columns()});
  kernels.Matmul(operands, out, options);
  return out;
}

// Returns each row rotated and rounded, with its scale applied, in fp64.
Tensor RoundedPlainly(Tensor x) {
  const int64_t rows = x.size(0);
  const int64_t padded = Int8Layout::Padded(x.size(1));
  x = at::cat({x, x.new_zeros({rows, padded - x.size(1)})}, 1);
  for (int64_t half = 1; half < kHadamardSize; half *= 2) {
    const std::vector<Tensor> two = x.reshape({-1, 2 * half}).chunk(2, 1);
    x = at::cat({two[0].add(two[1]), two[0].sub(two[1])}, 1);
  }
  x = x.reshape({rows, padded});
  const Tensor most = x.abs().amax(1, /*keepdim=*/true);
  const Tensor factor = most.new_full(most.sizes(), 127).div(most);
  return x.mul(factor).round().to(at::kDouble).mul(most).div(127);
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
    const int64_t k = pick({1, 63, 64, 67, 192, m > 100 ? 100 : 1700});
    const bool forward = seed % 2 == 0;
    // A row for each output, whichever way the matrix is stored.
    const Tensor weights = samples.Values({n, k}).to(at::kBFloat16);
    const Matrix right = forward ? Samples::Int8(weights).Transposed()
                                 : Samples::Int8(weights.t().contiguous());
    const Tensor x = samples.Values({m, k});
    const Tensor low = samples.Values({m, 5});
    const Tensor b = samples.Values({5, n});
    const MatmulOptions options{.accumulate = seed % 3 == 0,
                                .bias = samples.Values({n}),
                                .addend = samples.Values({m, n})};

    const Tensor expected =
        RoundedPlainly(x)
            .mm(RoundedPlainly(weights.to(at::kFloat)).t())
            .div(kHadamardSize)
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
  // The first value of a run alone rotates into 64 equal ones.
  constexpr int64_t kRuns = kMaxInt8Depth / kHadamardSize;
  Tensor x = Samples().Values({2, kMaxInt8Depth}).zero_();
  x.view({2, kRuns, -1}).select(2, 0).fill_(1);
  x[1].neg_();
  const Matrix right = Samples::Int8(x).Transposed();
  for (Kernels* kernels : AllKernels()) {
    EXPECT_TRUE(
        WithinRoundings(Multiply(*kernels, {{x, right}}), x.mm(x.t()), 8));
  }
}

TEST(Int8Test, StaysCloseToFp32EvenWithOutliers) {
  Samples samples;
  const Tensor weights = samples.Values({100, 300});
  const Tensor x = samples.Values({20, 300});
  x.select(1, 7).mul_(30);
  const Matrix held = Samples::Int8(weights);
  Kernels& kernels = *AllKernels().back();
  EXPECT_LT(RelativeError(kernels.Upcast(held), weights), 0.01);
  EXPECT_LT(RelativeError(Multiply(kernels, {{x, held.Transposed()}}),
                          x.mm(weights.t())),
            0.015);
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
