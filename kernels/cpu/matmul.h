// Multithreaded matmuls, split into blocks that fit the caches.

#ifndef TEMPER_KERNELS_CPU_MATMUL_H_
#define TEMPER_KERNELS_CPU_MATMUL_H_

#include <cstdint>

#include "absl/types/span.h"
#include "kernels/cpu/multiply.h"
#include "kernels/cpu/views.h"
#include "kernels/cpu/workers.h"

namespace temper::kernels::cpu {

enum class MatmulKind : uint8_t {
  kFp32,
  // Rounds to bf16, unless the product is thin and its left operand is in fp32.
  kBf16,
  // The same on AMX.
  kAmx,
};

// Implements Kernels::Matmul.
void Matmul(Workers& workers, absl::Span<const Operands> operands,
            const View& out, const Epilogue& epilogue, MatmulKind kind);

// Writes `matrix` to `out` in fp32.
void Upcast(Workers& workers, const Operand& matrix, const View& out);

}  // namespace temper::kernels::cpu

#endif  // TEMPER_KERNELS_CPU_MATMUL_H_
