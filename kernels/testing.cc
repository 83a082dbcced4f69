#include "kernels/testing.h"

#include <numeric>

#include "ATen/EmptyTensor.h"
#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/int8_matmul.h"

namespace temper::kernels {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

AssertionResult NoneWrong(const at::Tensor& found, const at::Tensor& expected,
                          const at::Tensor& wrong) {
  if (found.sizes() != expected.sizes()) {
    return AssertionFailure()
           << "sizes are " << found.sizes() << ", not " << expected.sizes();
  }
  const at::Tensor places = wrong.flatten().nonzero();
  if (places.numel() == 0) return AssertionSuccess();
  const auto first = places[0].item<int64_t>();
  return AssertionFailure()
         << places.numel() << " elements of " << found.sizes()
         << " are wrong. Element " << first << " is "
         << found.flatten()[first].item<double>() << ", not "
         << expected.flatten()[first].item<double>();
}

}  // namespace

at::Tensor Samples::Values(at::IntArrayRef sizes, float bound) {
  at::Tensor values = at::detail::empty_cpu(sizes, at::kFloat);
  for (float& value :
       absl::MakeSpan(values.data_ptr<float>(), values.numel())) {
    value = static_cast<float>(2 * random_.Uniform() - 1) * bound;
  }
  return values;
}

at::Tensor Samples::Indices(int64_t count, int64_t bound) {
  at::Tensor indices = at::detail::empty_cpu({count}, at::kInt);
  for (int32_t& index : absl::MakeSpan(indices.data_ptr<int32_t>(), count)) {
    index = static_cast<int32_t>(random_.Below(bound));
  }
  return indices;
}

Matrix Samples::FourBit(const FourBitFormat& format, double scale) {
  const at::Tensor bytes = at::detail::empty_cpu({format.bytes()}, at::kByte);
  ThreadPool pool(1);
  CHECK_OK(Quantize(
      format, StorageType::kFloat32,
      Values({format.rows, format.columns}).mul_(scale).const_data_ptr(), pool,
      bytes.data_ptr<uint8_t>()));
  return {bytes, StorageOf(format)};
}

Matrix Samples::Int8(const at::Tensor& values) {
  const Int8Format format{values.size(0), values.size(1)};
  const at::Tensor bytes = values.new_empty({format.bytes()}, at::kByte);
  ThreadPool pool(2);
  CHECK_OK(Quantize(format, StorageOf(values.scalar_type()).type,
                    values.const_data_ptr(), pool, bytes.data_ptr<uint8_t>()));
  return {bytes, StorageOf(format)};
}

Matrix Samples::BlockScaled(BlockScaledFormat format) {
  const int64_t blocks = format.blocks_down() * format.blocks_across();
  const auto scales = std::make_shared<at::Tensor>(
      format.mxfp4 ? Indices(blocks, 5).add(122).to(at::kByte)
                   : Values({blocks}, 0.01));
  format.scales = {scales, scales->const_data_ptr()};
  const at::Tensor codes = Indices(format.bytes(), 256).to(at::kByte);
  // In FP8, that code stands for NaN.
  return {codes.masked_fill(codes.bitwise_and(127).eq(127), 1),
          StorageOf(format)};
}

Qkv Samples::Heads(int64_t queries, int64_t keys, int64_t heads,
                   int64_t num_kv_heads, int64_t head_dim) {
  // Wide enough that a few keys take most of a softmax.
  return {Values({queries, heads * head_dim}, 3),
          Values({keys, num_kv_heads * head_dim}, 3),
          Values({keys, num_kv_heads * head_dim})};
}

at::Tensor Samples::Positions(const std::vector<int64_t>& lengths) {
  at::Tensor positions = at::detail::empty_cpu(
      {std::reduce(lengths.begin(), lengths.end())}, at::kInt);
  int32_t* next = positions.data_ptr<int32_t>();
  for (const int64_t length : lengths) {
    std::iota(next, next + length, 0);
    next += length;
  }
  return positions;
}

DeltaRuleInputs Samples::ForDeltaRule(const DeltaRuleOptions& options) {
  const int64_t tokens = Positions(options.lengths).numel();
  const at::Tensor rates = Values({options.value_heads}, 4).sub(1).exp();
  return {Values({tokens, options.qkv_width()}).add(0.3),
          Values({tokens, options.value_heads}).abs().mul(rates).neg(),
          Values({tokens, options.value_heads}, 4)};
}

AssertionResult Within(const at::Tensor& found, const at::Tensor& expected,
                       const at::Tensor& tolerance) {
  // Written so that a NaN is wrong.
  return NoneWrong(found, expected,
                   found.sub(expected).abs().le(tolerance).logical_not());
}

AssertionResult WithinRoundings(const at::Tensor& found,
                                const at::Tensor& expected, double roundings) {
  const at::Tensor size =
      expected.numel() == 0 ? expected : expected.abs().max();
  return Within(found, expected, size.mul(roundings * kRoundoff));
}

AssertionResult SameBits(const at::Tensor& found, const at::Tensor& expected) {
  return NoneWrong(found, expected,
                   found.view(at::kInt).ne(expected.view(at::kInt)));
}

const std::vector<Variant>& CpuVariants() {
  static const auto* const kVariants = [] {
    auto* variants = new std::vector<Variant>;
    for (const CpuIsa isa : {CpuIsa::kAvx2, CpuIsa::kAvx512}) {
      if (Must(ResolveCpuOptions({.isa = isa})).isa != isa) continue;
      for (const int threads : {1, 2, 7}) {
        variants->push_back(
            {absl::StrCat(CpuIsaName(isa), " on ", threads, " threads"),
             Must(MakeCpuKernels({.threads = threads, .isa = isa}))});
      }
    }
    return variants;
  }();
  return *kVariants;
}

void ExpectAvx512VariantsOrSkip() {
  if (Must(ResolveCpuOptions({})).isa != CpuIsa::kAvx512) {
    GTEST_SKIP() << "This CPU lacks AVX-512, so only AVX2 was tested.";
  }
  EXPECT_THAT(CpuVariants().back().name, ::testing::StartsWith("avx512"));
}

}  // namespace temper::kernels
