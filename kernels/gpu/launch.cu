#include <cuda_runtime.h>

#include "kernels/gpu/launch.h"
#include "kernels/gpu/team.h"

namespace temper::kernels::gpu {
namespace {

struct CudaBlock {
  float* floats;

  __device__ int64_t index() const { return blockIdx.x; }
  __device__ int thread() const { return static_cast<int>(threadIdx.x); }
  __device__ float Exchange(uint32_t mask, float value, int distance) const {
    return __shfl_xor_sync(mask, value, distance);
  }
  __device__ void Barrier() const { __syncthreads(); }
  __device__ float* shared() const { return floats; }
};

template <typename Kernel>
__global__ void __launch_bounds__(kMaxLanes)
    Entry(const __grid_constant__ Kernel kernel, const LaunchShape shape) {
  __shared__ float floats[kMaxLanes / kWarp];
  RunThread(kernel, shape, CudaBlock{floats});
}

template <typename Kernel>
void Launch(const Kernel& kernel, cudaStream_t stream) {
  const auto shape = LaunchShape::For(kernel.rows(), kernel.packs());
  if (shape.blocks == 0) return;
  Entry<<<static_cast<unsigned>(shape.blocks), shape.threads, 0, stream>>>(
      kernel, shape);
}

}  // namespace

void LaunchOnCuda(const AnyKernel& kernel, void* stream) {
  std::visit(
      [&](const auto& one) { Launch(one, static_cast<cudaStream_t>(stream)); },
      kernel);
}

}  // namespace temper::kernels::gpu
