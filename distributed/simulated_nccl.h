// A stand-in for NCCL in tests: c10d's own Gloo collectives, on loopback.

#ifndef TEMPER_DISTRIBUTED_SIMULATED_NCCL_H_
#define TEMPER_DISTRIBUTED_SIMULATED_NCCL_H_

#include "distributed/device_group.h"

namespace temper::distributed {

// As on a GPU, an operation reads its input when it starts, and its output is
// there only after it is waited for. It takes tensors of any device.
class SimulatedNccl final : public DeviceBackend {
 public:
  // `on_host` returns a CPU tensor that shares the memory of its argument.
  // `on_connect` is called when a group first runs each kind of operation.
  using OnHost = at::Tensor (*)(const at::Tensor&);
  using OnConnect = void (*)();
  explicit SimulatedNccl(
      OnHost on_host, OnConnect on_connect = [] {})
      : on_host_(on_host), on_connect_(on_connect) {}

  c10::intrusive_ptr<c10d::Backend> Make(
      const c10::intrusive_ptr<c10d::Store>& store,
      const Request& request) const override;

 private:
  OnHost on_host_;
  OnConnect on_connect_;
};

}  // namespace temper::distributed

#endif  // TEMPER_DISTRIBUTED_SIMULATED_NCCL_H_
