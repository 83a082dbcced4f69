// The operations that read one whole row of logits, on one thread.
// kernels/kernels.h says what each computes.

#ifndef TEMPER_KERNELS_CPU_LOGITS_H_
#define TEMPER_KERNELS_CPU_LOGITS_H_

#include <cstdint>

#include "absl/types/span.h"
#include "kernels/cpu/options.h"
#include "kernels/sampling.h"

namespace temper::kernels::cpu {

// `weight` may be null in both.
float CrossEntropy(CpuIsa isa, absl::Span<float> logits, int32_t target,
                   const float* weight);
float Divergence(CpuIsa isa, absl::Span<float> logits, const float* teacher,
                 float beta, const float* weight);

// Takes time linear in the size of the row.
int32_t Sample(CpuIsa isa, absl::Span<const float> logits, const Draw& draw);

}  // namespace temper::kernels::cpu

#endif  // TEMPER_KERNELS_CPU_LOGITS_H_
