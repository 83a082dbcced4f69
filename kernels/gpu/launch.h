// Every GPU kernel of ours, and the one function that needs nvcc.

#ifndef TEMPER_KERNELS_GPU_LAUNCH_H_
#define TEMPER_KERNELS_GPU_LAUNCH_H_

#include <variant>

#include "kernels/gpu/layer_kernels.h"    // IWYU pragma: export
#include "kernels/gpu/sampling_kernel.h"  // IWYU pragma: export
#include "kernels/gpu/weight_kernels.h"   // IWYU pragma: export

namespace temper::kernels::gpu {

using AnyKernel =
    std::variant<Normalize, NormalizeBackward, GainGradient, Rotate, SwiGlu,
                 SwiGluBackward, Dropout, CrossEntropy, Sample, Squares, AdamW,
                 Dequantize>;

// Queues `kernel` on `stream`, a cudaStream_t of the current GPU. A failure is
// left for cudaGetLastError. Only --config=cuda defines it.
void LaunchOnCuda(const AnyKernel& kernel, void* stream);

}  // namespace temper::kernels::gpu

#endif  // TEMPER_KERNELS_GPU_LAUNCH_H_
