// SIMULATED_GPUS sets the number of GPUs, SIMULATED_GPU_BYTES their memory, and
// SIMULATED_GPU_BF16=0 makes them lack bf16. As under `srun --gpus-per-task`,
// each SLURM_LOCALID has GPUs of its own. Each GPU prints its counts when it is
// destroyed.

#include <iostream>
#include <string>

#include "absl/log/check.h"
#include "distributed/simulated_nccl.h"
#include "io/environment.h"
#include "kernels/gpu/simulated_aten.h"
#include "kernels/gpu/simulated_gpu.h"
#include "runtime/gpus/gpus.h"

namespace temper::runtime {
namespace {

int64_t Setting(const char* name, int64_t fallback) {
  const std::string text = io::FirstVariable({name});
  return text.empty() ? fallback : std::stoll(text);
}

class ReportingGpu final : public kernels::SimulatedGpu {
 public:
  using SimulatedGpu::SimulatedGpu;
  ~ReportingGpu() override {
    std::cerr << absl::StrFormat("GPU launches: %d, uploads: %d, waits: %d\n",
                                 launches(), uploads(), waits());
  }
};

// A real run could fail here, after hours, with nothing saved.
void CheckGpuIsEmpty() {
  constexpr int64_t kFewBytes = 1024;
  CHECK_LT(kernels::simulated::Memory().allocated_bytes, kFewBytes)
      << "NCCL would take memory now, when tensors may have filled the GPU.";
}

}  // namespace

absl::StatusOr<int> CountGpus() {
  return static_cast<int>(Setting("SIMULATED_GPUS", 1));
}

absl::StatusOr<std::shared_ptr<kernels::Gpu>> OpenGpu(int index,
                                                      bool /*deterministic*/) {
  return std::make_shared<ReportingGpu>(kernels::Gpu::Description{
      "simulated GPU",
      absl::StrFormat("%d %d", Setting("SLURM_LOCALID", 0), index),
      Setting("SIMULATED_GPU_BYTES", int64_t{80} << 30),
      Setting("SIMULATED_GPU_BF16", 1) != 0});
}

const distributed::DeviceBackend& GpuCollectives() {
  static const auto* const kBackend = new distributed::SimulatedNccl(
      &kernels::simulated::OnHost, &CheckGpuIsEmpty);
  return *kBackend;
}

}  // namespace temper::runtime
