// All that the GPU kernel set needs beyond ATen. CUDA implements it, and so
// does a simulation that tests use where there is no GPU.

#ifndef TEMPER_KERNELS_GPU_GPU_H_
#define TEMPER_KERNELS_GPU_GPU_H_

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/device.h"  // IWYU pragma: export
#include "kernels/gpu/launch.h"

namespace temper::kernels {

// All work goes to one queue, in order, from the thread that opened the GPU.
// Failures are thrown, as ATen's are.
class Gpu : public Device {
 public:
  struct Description {
    // Such as "NVIDIA H100 80GB HBM3".
    std::string name;
    // Differs between any two GPUs.
    std::string identity;
    // What tensors may take: the memory that was free when it was opened.
    int64_t free_bytes = 0;
    // Whether it multiplies in bf16 and runs FlashAttention.
    bool has_bf16 = true;
  };

  at::Tensor UploadOnce(const at::Tensor& x) final;

  virtual Description description() const = 0;

  virtual void Launch(const gpu::AnyKernel& kernel) = 0;

 private:
  struct Uploaded {
    at::Tensor host;
    at::Tensor device;
  };

  // The most recently used come first.
  std::vector<Uploaded> uploaded_;
};

}  // namespace temper::kernels

#endif  // TEMPER_KERNELS_GPU_GPU_H_
