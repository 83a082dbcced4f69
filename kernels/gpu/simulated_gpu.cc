#include "kernels/gpu/simulated_gpu.h"

#include <cstring>
#include <variant>

#include "absl/log/check.h"
#include "kernels/gpu/simulated_aten.h"
#include "kernels/gpu/team.h"

namespace temper::kernels {
namespace {

// A block of one thread, which needs no synchronisation.
struct LoneBlock {
  int64_t row;

  int64_t index() const { return row; }
  static int thread() { return 0; }
  static float Exchange(uint32_t /*mask*/, float value, int /*distance*/) {
    return value;
  }
  static void Barrier() {}
  static float* shared() { return nullptr; }
};

at::Tensor CopyOf(const at::Tensor& x) {
  return simulated::OnHost(x).clone(at::MemoryFormat::Contiguous);
}

}  // namespace

int64_t SimulatedGpu::waits() const {
  return waits_ + simulated::BlockingCalls();
}

int64_t SimulatedGpu::launches() const {
  return launches_ + simulated::Operations();
}

at::Device SimulatedGpu::id() const { return simulated::DeviceId(); }

at::Tensor SimulatedGpu::Upload(const at::Tensor& x) {
  if (!x.is_cpu()) return x;
  ++upload_count_;
  uploads_.push_back({x, CopyOf(x)});
  return simulated::OnDevice(uploads_.back().values);
}

at::Tensor SimulatedGpu::Download(const at::Tensor& x) {
  CHECK(x.device() == id());
  at::Tensor host = CopyOf(x);
  if (host.numel() > 0) std::memset(host.data_ptr(), 0xff, host.nbytes());
  downloads_.push_back({host, CopyOf(x)});
  return host;
}

void SimulatedGpu::Wait() {
  if (!uploads_.empty() || !downloads_.empty()) ++waits_;
  for (const auto& [host, values] : std::exchange(uploads_, {})) {
    CHECK(host.numel() == 0 ||
          std::memcmp(host.contiguous().const_data_ptr(),
                      values.const_data_ptr(), values.nbytes()) == 0)
        << "A tensor was changed while it was being uploaded.";
  }
  for (const auto& [host, values] : std::exchange(downloads_, {})) {
    host.copy_(values);
  }
}

MemoryStats SimulatedGpu::memory() const { return simulated::Memory(); }

void SimulatedGpu::ResetPeak() { simulated::ResetPeak(); }

void SimulatedGpu::Launch(const gpu::AnyKernel& kernel) {
  ++launches_;
  std::visit(
      [](const auto& one) {
        // Backwards, since a GPU promises no order.
        for (int64_t row = one.rows(); row-- > 0;) {
          gpu::RunThread(one, {}, LoneBlock{row});
        }
      },
      kernel);
}

}  // namespace temper::kernels
