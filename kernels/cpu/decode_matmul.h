// The matmul of decoding: a few rows times packed matrices. Memory bandwidth is
// its limit, so it reads each weight once, and fetches the next ones while it
// multiplies. Its sums are those of Multiply and MultiplyPairs, bit for bit.

#ifndef TEMPER_KERNELS_CPU_DECODE_MATMUL_H_
#define TEMPER_KERNELS_CPU_DECODE_MATMUL_H_

#include <cstdint>

#include "absl/types/span.h"
#include "kernels/cpu/multiply.h"
#include "kernels/cpu/views.h"
#include "kernels/cpu/workers.h"

namespace temper::kernels::cpu {

// With more rows than this, the blocked matmul is as fast.
inline constexpr int64_t kMostDecodeRows = 96;

// Requires that every right operand is packed, and that none is transposed.
// With `pairs`, it multiplies in bf16.
void DecodeMatmul(Workers& workers, absl::Span<const Operands> operands,
                  const View& out, const Epilogue& epilogue, bool pairs);

}  // namespace temper::kernels::cpu

#endif  // TEMPER_KERNELS_CPU_DECODE_MATMUL_H_
