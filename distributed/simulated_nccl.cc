#include "distributed/simulated_nccl.h"

#include <functional>
#include <set>
#include <string>
#include <utility>

#include "torch/csrc/distributed/c10d/ProcessGroupGloo.hpp"

namespace temper::distributed {
namespace {

using at::Tensor;
using Gloo = c10d::ProcessGroupGloo;
using Work = c10::intrusive_ptr<c10d::Work>;

class Delivery final : public c10d::Work {
 public:
  Delivery(Tensor result, Tensor output)
      : result_(std::move(result)), output_(std::move(output)) {}

  bool wait(std::chrono::milliseconds /*timeout*/) override {
    std::exchange(output_, {}).copy_(result_);
    return true;
  }

 private:
  Tensor result_;
  Tensor output_;
};

class Backend final : public c10d::Backend {
 public:
  Backend(c10::intrusive_ptr<c10d::Backend> gloo, SimulatedNccl::OnHost on_host,
          SimulatedNccl::OnConnect on_connect)
      : c10d::Backend(gloo->getRank(), gloo->getSize()),
        gloo_(std::move(gloo)),
        on_host_(on_host),
        on_connect_(on_connect) {}

  Work _allgather_base(Tensor& output, Tensor& input,
                       const c10d::AllgatherOptions& /*options*/) override {
    return Run(__func__, output, input, [&](Tensor& to, Tensor& from) {
      return gloo_->_allgather_base(to, from);
    });
  }

  Work _reduce_scatter_base(
      Tensor& output, Tensor& input,
      const c10d::ReduceScatterOptions& /*options*/) override {
    return Run(__func__, output, input, [&](Tensor& to, Tensor& from) {
      return gloo_->_reduce_scatter_base(to, from);
    });
  }

  Work alltoall_base(Tensor& output, Tensor& input,
                     std::vector<int64_t>& received, std::vector<int64_t>& sent,
                     const c10d::AllToAllOptions& /*options*/) override {
    return Run(__func__, output, input, [&](Tensor& to, Tensor& from) {
      return gloo_->alltoall_base(to, from, received, sent);
    });
  }

  Work allreduce(std::vector<Tensor>& tensors,
                 const c10d::AllreduceOptions& /*options*/) override {
    return Run(__func__, tensors[0], tensors[0], [&](Tensor& to, Tensor& from) {
      std::vector<Tensor> sums = {to.copy_(from)};
      return gloo_->allreduce(sums);
    });
  }

 private:
  Work Run(const char* kind, const Tensor& output, const Tensor& input,
           const std::function<Work(Tensor&, Tensor&)>& start) {
    if (connected_.insert(kind).second) on_connect_();
    Tensor from = on_host_(input).clone();
    Tensor to = on_host_(output).clone();
    start(to, from)->wait();
    return c10::make_intrusive<Delivery>(to, on_host_(output));
  }

  c10::intrusive_ptr<c10d::Backend> gloo_;
  SimulatedNccl::OnHost on_host_;
  SimulatedNccl::OnConnect on_connect_;
  std::set<std::string> connected_;
};

}  // namespace

c10::intrusive_ptr<c10d::Backend> SimulatedNccl::Make(
    const c10::intrusive_ptr<c10d::Store>& store,
    const Request& request) const {
  const auto options = Gloo::Options::create(request.timeout);
  options->devices = {Gloo::createDeviceForHostname("127.0.0.1")};
  return c10::make_intrusive<Backend>(
      c10::make_intrusive<Gloo>(store, request.rank,
                                static_cast<int>(request.members.size()),
                                options),
      on_host_, on_connect_);
}

}  // namespace temper::distributed
