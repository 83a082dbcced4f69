#include "kernels/device.h"

namespace temper::kernels {
namespace {

class Host final : public Device {
 public:
  at::Device id() const override { return at::kCPU; }
  at::Tensor Upload(const at::Tensor& x) override { return x; }
  at::Tensor Download(const at::Tensor& x) override { return x; }
  void Wait() override {}
  at::Tensor Pin(const at::Tensor& x) override { return x; }
  MemoryStats memory() const override { return CpuMemoryStats(); }
  void ResetPeak() override { ResetCpuMemoryPeak(); }
};

}  // namespace

Device& HostDevice() {
  static auto* const kHost = new Host;
  return *kHost;
}

}  // namespace temper::kernels
