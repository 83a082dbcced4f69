// The tuned kernels of a GPU: cuBLAS and FlashAttention through ATen, and our
// own fused kernels. Only AddSquares waits for the GPU.

#ifndef TEMPER_KERNELS_GPU_GPU_KERNELS_H_
#define TEMPER_KERNELS_GPU_GPU_KERNELS_H_

#include <memory>

#include "kernels/kernels.h"

namespace temper::kernels {

class Gpu;

// With `bf16`, activations are bf16 if the GPU has it. `gpu` must outlive the
// result.
std::unique_ptr<Kernels> MakeGpuKernels(Gpu& gpu, bool bf16);

}  // namespace temper::kernels

#endif  // TEMPER_KERNELS_GPU_GPU_KERNELS_H_
