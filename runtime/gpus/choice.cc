#include "runtime/gpus/choice.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "kernels/gpu/gpu.h"
#include "runtime/gpus/gpus.h"

namespace temper::runtime {
namespace {

bool HasNvidiaDriver() {
  std::error_code absent;
  return std::filesystem::exists("/dev/nvidiactl", absent) ||
         std::filesystem::exists("/usr/lib/wsl/lib/libcuda.so.1", absent);
}

// NCCL also rejects a shared GPU, but later and with an obscure error.
absl::Status CheckUnshared(distributed::Job& job, const kernels::Gpu& gpu,
                           int gpus) {
  ABSL_ASSIGN_OR_RETURN(
      const std::vector<std::string> all,
      job.world().AllGatherStrings(gpu.description().identity));
  if (std::ranges::count(all, all[job.rank()]) == 1) return absl::OkStatus();
  return Refuse(
      "Each rank needs a GPU of its own, but this machine's %d ranks see %d. "
      "Lower nproc_per_node, or set device=cpu.",
      job.placement().local_world_size, gpus);
}

// NCCL can fail with "invalid device ordinal" when it maps the memory of a GPU
// that the process cannot see.
void AvoidHiddenGpus(const distributed::Placement& placement, int gpus) {
  if (placement.local_world_size <= gpus) return;
  if (placement.local_rank == 0 && std::getenv("NCCL_P2P_DISABLE") == nullptr) {
    LOG(WARNING)
        << "this machine's ranks cannot see each other's GPUs, so they "
           "exchange data through the CPU's memory, which is slower. "
           "Under Slurm, ask for --gpus-per-node and not "
           "--gpus-per-task.";
  }
  setenv("NCCL_P2P_DISABLE", "1", /*replace=*/0);
  setenv("NCCL_NVLS_ENABLE", "0", /*replace=*/0);
}

}  // namespace

absl::StatusOr<int> UsableGpus(const ComputeConfig& compute) {
  if (compute.device == "cpu") return 0;
  const absl::StatusOr<int> count = CountGpus();
  if (count.ok() || compute.device == "auto") return count.value_or(0);
  return Refuse("device is cuda, but %s", count.status().message());
}

std::string NoteOnUnusedGpu(const ComputeConfig& compute) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  const bool hidden = visible != nullptr && *visible == '\0';
  if (compute.device != "auto" || hidden || !HasNvidiaDriver()) return "";
  const absl::Status why = CountGpus().status();
  if (why.ok()) return "";
  return absl::StrCat("This machine has an NVIDIA GPU, but ", why.message(),
                      " Going on with the CPU. Set device=cpu to hide this.");
}

absl::StatusOr<std::shared_ptr<kernels::Gpu>> JoinGpus(
    distributed::Job& job, const ComputeConfig& compute) {
  ABSL_ASSIGN_OR_RETURN(const int gpus, UsableGpus(compute));
  ABSL_RETURN_IF_ERROR(job.Agree({{"device", gpus > 0 ? "cuda" : "cpu"}}));
  if (gpus == 0) return nullptr;
  // A cluster scheduler may show each rank only its own GPU.
  ABSL_ASSIGN_OR_RETURN(
      std::shared_ptr<kernels::Gpu> gpu,
      OpenGpu(job.placement().local_rank % gpus, compute.full_determinism));
  ABSL_RETURN_IF_ERROR(CheckUnshared(job, *gpu, gpus));
  AvoidHiddenGpus(job.placement(), gpus);
  ABSL_RETURN_IF_ERROR(job.ConnectDevices(GpuCollectives()));
  return gpu;
}

}  // namespace temper::runtime
