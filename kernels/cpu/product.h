// Matrix products on all threads: how they are cut to fit caches and tasks.

#ifndef TEMPER_KERNELS_CPU_PRODUCT_H_
#define TEMPER_KERNELS_CPU_PRODUCT_H_

#include <cstdint>

#include "absl/types/span.h"
#include "kernels/cpu/multiply.h"
#include "kernels/cpu/views.h"
#include "kernels/cpu/workers.h"

namespace temper::kernels::cpu {

// `left` is fp32.
struct Factors {
  Operand left;
  Operand right;
};

enum class ProductKind : uint8_t {
  kFp32,
  // Rounds to bf16, unless the product is too thin to gain by it.
  kBf16,
  // The same on AMX.
  kAmx,
  // Takes dot products in fp32, if both operands run along k.
  kFewRows,
};

// As Kernels::Product.
void Product(Workers& workers, absl::Span<const Factors> terms, const Grid& out,
             const Ends& ends, ProductKind kind);

// Writes `matrix` to `out` in fp32.
void Widen(Workers& workers, const Operand& matrix, const Grid& out);

}  // namespace temper::kernels::cpu

#endif  // TEMPER_KERNELS_CPU_PRODUCT_H_
