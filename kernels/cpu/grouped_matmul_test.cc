// The matmuls of experts: many at once, and from FP8 and MXFP4.

#include <vector>

#include "kernels/kernels.h"
#include "kernels/testing.h"

namespace temper::kernels {
namespace {

using at::Tensor;

Tensor Multiply(Kernels& k, const Tensor& left, const Matrix& right,
                const MatmulOptions& options = {}) {
  Tensor out = left.new_empty({left.size(0), right.columns()});
  k.Matmul({{left, right}}, out, options);
  return out;
}

TEST(GroupedMatmulTest, AlsoRunsOnAvx512) { ExpectAvx512VariantsOrSkip(); }

TEST(GroupedMatmulTest, EachProductHasTheBitsThatItHasAlone) {
  Samples samples;
  std::vector<Product> products;
  // One product is most of the work, one is empty, and the rest are small.
  for (int64_t i = 0; i < 40; ++i) {
    const Tensor values = samples.Values({70, 96});
    const Matrix kinds[] = {
        values, values.to(at::kBFloat16), samples.FourBit({70, 96}),
        Samples::Int8(values),
        samples.BlockScaled({.mxfp4 = true, .rows = 70, .columns = 96})};
    products.push_back({{{samples.Values({i == 7 ? 900 : i % 13, 96}),
                          kinds[i % 5].Transposed()}},
                        {},
                        {.bias = samples.Values({70}).to(at::kBFloat16)}});
  }
  Kernels& first = *CpuVariants().front().kernels;
  for (const auto& [name, kernels] : CpuVariants()) {
    for (Product& product : products) {
      product.out = samples.Values({product.operands[0].left.size(0), 70});
    }
    kernels->GroupedMatmul(products);
    for (const auto& [operands, out, options] : products) {
      EXPECT_TRUE(SameBits(
          out, Multiply(first, operands[0].left, operands[0].right, options)))
          << name;
    }
  }
}

TEST(BlockScaledTest, AMatmulReadsWhatTheReferenceDecodes) {
  const BlockScaledFormat formats[] = {
      {.mxfp4 = true, .rows = 75, .columns = 1696},
      {.mxfp4 = true, .rows = 9, .columns = 64, .transposed = true},
      {.rows = 300,
       .columns = 270,
       .block_rows = 128,
       .block_columns = 128,
       .rounding = FourBitRounding::kBFloat16},
      {.rows = 21,
       .columns = 53,
       .block_rows = 4,
       .block_columns = 7,
       .rounding = FourBitRounding::kFloat16},
      {.rows = 21, .columns = 53, .block_rows = 21, .block_columns = 53}};
  Samples samples;
  for (const BlockScaledFormat& format : formats) {
    const Matrix stored = samples.BlockScaled(format);
    for (const Matrix& matrix : {stored, stored.Transposed()}) {
      const Tensor decoded = MakeReferenceKernels()->Upcast(matrix);
      const Tensor x = samples.Values({5, decoded.size(0)});
      for (const auto& [name, k] : CpuVariants()) {
        SCOPED_TRACE(name);
        EXPECT_TRUE(SameBits(k->Upcast(matrix), decoded));
        const Tensor plain = Multiply(*k, x, decoded);
        EXPECT_TRUE(SameBits(Multiply(*k, x, matrix), plain));
        EXPECT_TRUE(SameBits(Multiply(*k, x, k->Pack(matrix)), plain));
      }
    }
  }
}

}  // namespace
}  // namespace temper::kernels
