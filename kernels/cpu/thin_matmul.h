// The products of LoRA's factors, which have a side of at most kThin. They are
// in fp32, and have the bits of any other fp32 matmul. Dropout is applied to a
// block at a time in the L1 cache, so it takes no pass over memory.

#ifndef TEMPER_KERNELS_CPU_THIN_MATMUL_H_
#define TEMPER_KERNELS_CPU_THIN_MATMUL_H_

#include "kernels/cpu/dropout.h"
#include "kernels/cpu/multiply.h"
#include "kernels/cpu/views.h"
#include "kernels/cpu/workers.h"

namespace temper::kernels::cpu {

// Writes scale * dropout(x) * right to `out`, which has few columns.
void DropThenMultiply(Workers& workers, const Dropout& dropout, const Stored& x,
                      const Operand& right, float scale, const View& out);

// Writes or adds dropout(left * right) to `out`. `left` has few columns.
void MultiplyThenDrop(Workers& workers, const Dropout& dropout,
                      const View& left, const View& right, const View& out,
                      bool accumulate);

// Whether ThinGradient takes these.
bool IsThinGradient(const Stored& left, const Stored& right);

// Writes transpose(left) * right to `out`, which has few rows or few columns.
// The operand with as few columns is in fp32, and the other may be in bf16. If
// `out` has few rows, `dropout` may be set, and applies to `right`.
void ThinGradient(Workers& workers, const Stored& left, const Stored& right,
                  const View& out, const Epilogue& epilogue,
                  const Dropout* dropout = nullptr);

}  // namespace temper::kernels::cpu

#endif  // TEMPER_KERNELS_CPU_THIN_MATMUL_H_
