#include "distributed/nccl.h"
#include "kernels/gpu/cuda_gpu.h"
#include "train/gpus/gpus.h"

namespace temper::train {

absl::StatusOr<int> CountGpus() { return kernels::CountCudaGpus(); }

absl::StatusOr<std::shared_ptr<kernels::Gpu>> OpenGpu(int index,
                                                      bool deterministic) {
  return kernels::OpenCudaGpu(index, deterministic);
}

const distributed::DeviceBackend& GpuCollectives() {
  return distributed::Nccl();
}

}  // namespace temper::train
