#include "distributed/nccl.h"

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <string>

#include "c10/util/Exception.h"
#include "distributed/channel.h"
#include "torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp"

namespace temper::distributed {
namespace {

// The message quotes the first error, with that one's backtrace.
[[noreturn]] void ReportAndExit(const std::string& what) {
  std::fprintf(stderr, "\nerror: %s\n",
               what.substr(0, what.find("\nException raised from")).c_str());
  std::_Exit(1);
}

// c10d's watchdog reports by throwing out of its own thread. Any other uncaught
// exception, such as a lack of memory, is left to the program's own handler.
void ReportWatchdogErrors() {
  static const std::terminate_handler program = std::get_terminate();
  std::set_terminate([] {
    try {
      if (std::current_exception()) throw;
    } catch (const std::exception& error) {
      if (dynamic_cast<const c10::DistError*>(&error) != nullptr) {
        ReportAndExit(error.what());
      }
    }
    program();
  });
}

void Configure(bool loopback) {
  // Other modes let the GPU go on with what a failed operation left behind.
  setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "3", /*replace=*/1);
  // Otherwise c10d polls the store, and complains once rank 0 has left.
  setenv("TORCH_NCCL_DUMP_ON_TIMEOUT", "0", /*replace=*/0);
  setenv("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "1000", /*replace=*/0);
  // Otherwise an algorithm takes its memory when a message first suits it.
  setenv("NCCL_RUNTIME_CONNECT", "0", /*replace=*/0);
  if (loopback) setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);
  ReportWatchdogErrors();
}

class NcclBackend final : public DeviceBackend {
 public:
  c10::intrusive_ptr<c10d::Backend> Make(
      const c10::intrusive_ptr<c10d::Store>& store,
      const Request& request) const override {
    static std::once_flag configured;
    std::call_once(configured, Configure, request.loopback);
    // So that a gather does not queue behind the products that it overlaps.
    const auto options = c10d::ProcessGroupNCCL::Options::create(
        /*is_high_priority_stream=*/true);
    options->timeout = request.timeout;
    options->group_name = FormatRanks(request.members);
    options->global_ranks_in_group.assign(request.members.begin(),
                                          request.members.end());
    return c10::make_intrusive<c10d::ProcessGroupNCCL>(
        store, request.rank, static_cast<int>(request.members.size()), options);
  }
};

}  // namespace

const DeviceBackend& Nccl() {
  static const auto* const kBackend = new NcclBackend;
  return *kBackend;
}

}  // namespace temper::distributed
