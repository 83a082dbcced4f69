// A GPU for tests on machines that have none. It runs our GPU kernels on the
// CPU, with one thread in each team. It exposes a missing Wait: a download
// holds NaN until then, and changing an uploaded tensor before then is fatal.

#ifndef TEMPER_KERNELS_GPU_SIMULATED_GPU_H_
#define TEMPER_KERNELS_GPU_SIMULATED_GPU_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "kernels/gpu/gpu.h"

namespace temper::kernels {

class SimulatedGpu : public Gpu {
 public:
  explicit SimulatedGpu(Description description = {})
      : description_(std::move(description)) {}

  // How often the host would have blocked on a real GPU.
  int64_t waits() const;
  // Our kernels and ATen's operations so far, and the transfers to the GPU.
  int64_t launches() const;
  int64_t uploads() const { return upload_count_; }

  at::Device id() const override;
  Description description() const override { return description_; }
  at::Tensor Upload(const at::Tensor& x) override;
  at::Tensor Download(const at::Tensor& x) override;
  void Wait() override;
  at::Tensor Pin(const at::Tensor& x) override { return x; }
  MemoryStats memory() const override;
  void ResetPeak() override;
  void Launch(const gpu::AnyKernel& kernel) override;

 private:
  struct Transfer {
    at::Tensor host;
    // What `host` held, or will hold.
    at::Tensor values;
  };

  const Description description_;
  std::vector<Transfer> uploads_;
  std::vector<Transfer> downloads_;
  int64_t waits_ = 0;
  int64_t launches_ = 0;
  int64_t upload_count_ = 0;
};

}  // namespace temper::kernels

#endif  // TEMPER_KERNELS_GPU_SIMULATED_GPU_H_
