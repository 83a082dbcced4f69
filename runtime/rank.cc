#include "runtime/rank.h"

#include <algorithm>
#include <functional>
#include <iostream>

#include "ATen/Parallel.h"
#include "ATen/ops/zeros.h"
#include "absl/strings/strip.h"
#include "distributed/resources.h"
#include "kernels/cpu_allocator.h"
#include "kernels/gpu/gpu.h"
#include "kernels/kernels.h"
#include "kernels/plugins.h"
#include "runtime/gpus/choice.h"
#include "runtime/stop_signal.h"

namespace temper::runtime {
namespace {

constexpr std::string_view kSharedPayload = "temper/shared";

kernels::CpuIsa IsaNamed(std::string_view name) {
  for (const auto isa : {kernels::CpuIsa::kAvx2, kernels::CpuIsa::kAvx512}) {
    if (kernels::CpuIsaName(isa) == name) return isa;
  }
  return kernels::CpuIsa::kAuto;
}

// NCCL connects, and takes memory outside LibTorch's cache, at the first use of
// each kind of operation. For an all-to-all that could be the first save, when
// the GPU is full.
absl::Status WarmUp(distributed::Group& group, const kernels::Gpu& gpu) {
  if (group.size() == 1) return absl::OkStatus();
  const at::Tensor one = at::zeros({1}, gpu.id());
  const at::Tensor all = one.new_zeros({group.size()});
  ABSL_RETURN_IF_ERROR(group.AllGather(one, all).Wait());
  ABSL_RETURN_IF_ERROR(group.ReduceScatter(all, one).Wait());
  ABSL_RETURN_IF_ERROR(group.AllReduce(all).Wait());
  return group.AllToAll(all, all.clone()).Wait();
}

}  // namespace

absl::StatusOr<Rank> Rank::Join(distributed::Job& job,
                                const distributed::MeshConfig& mesh,
                                const ComputeConfig& compute) {
  using distributed::Axis;
  Rank rank;
  rank.job_ = &job;
  ABSL_ASSIGN_OR_RETURN(rank.mesh_,
                        distributed::Mesh::Resolve(mesh, job.size()));
  ABSL_ASSIGN_OR_RETURN(rank.data_, job.GroupAlong(rank.mesh_, Axis::kData));
  ABSL_ASSIGN_OR_RETURN(rank.context_,
                        job.GroupAlong(rank.mesh_, Axis::kContext));
  ABSL_ASSIGN_OR_RETURN(rank.replicas_,
                        job.GroupAlong(rank.mesh_, Axis::kReplicate));
  ABSL_ASSIGN_OR_RETURN(rank.shard_, job.GroupAlong(rank.mesh_, Axis::kShard));

  kernels::InstallCpuAllocator();
  // ATen's idle threads would spin on the cores that our kernels use.
  at::set_num_threads(1);
  rank.threads_ =
      compute.threads.value_or(distributed::DefaultThreads(job.placement()));
  ABSL_ASSIGN_OR_RETURN(rank.gpu_, JoinGpus(job, compute));
  if (rank.gpu_ != nullptr) {
    // The other groups exchange only the host's numbers.
    for (auto* group : {rank.shard_, rank.replicas_, rank.context_}) {
      ABSL_RETURN_IF_ERROR(WarmUp(*group, *rank.gpu_));
    }
  }
  rank.Say(NoteOnUnusedGpu(compute));
  return rank.WithKernels(compute);
}

absl::StatusOr<Rank> Rank::WithKernels(const ComputeConfig& compute) const {
  Rank rank = *this;
  kernels::KernelSettings settings{.cpu = {.threads = rank.threads_,
                                           .isa = IsaNamed(compute.cpu_isa),
                                           .bf16 = compute.bf16}};
  ABSL_ASSIGN_OR_RETURN(rank.host_kernels_,
                        kernels::MakeKernels(compute.kernel_config, settings));
  rank.kernels_ = rank.host_kernels_;
  if (rank.gpu_ != nullptr) {
    settings.gpu = rank.gpu_.get();
    ABSL_ASSIGN_OR_RETURN(
        rank.kernels_, kernels::MakeKernels(compute.kernel_config, settings));
  }
  return rank;
}

void Rank::Say(std::string_view text) const {
  if (leads() && !text.empty())
    std::cerr << absl::StripSuffix(text, "\n") << '\n';
}

absl::StatusOr<std::string> Rank::Broadcast(std::string_view text) const {
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> all,
                        world().AllGatherStrings(leads() ? text : ""));
  return all.front();
}

absl::Status Rank::ShareError(const absl::Status& own) const {
  std::vector<int64_t> codes(world().size());
  codes[world().rank()] = own.raw_code();
  ABSL_RETURN_IF_ERROR(world().Sum(absl::MakeSpan(codes)));
  const auto first = std::ranges::find_if(codes, std::identity());
  if (first == codes.end()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> messages,
                        world().AllGatherStrings(own.message()));
  absl::Status shared(static_cast<absl::StatusCode>(*first),
                      messages[first - codes.begin()]);
  shared.SetPayload(kSharedPayload, {});
  return shared;
}

bool IsSharedError(const absl::Status& status) {
  return status.GetPayload(kSharedPayload).has_value();
}

absl::StatusOr<io::Snapshot> Rank::Fetch(std::string_view name,
                                         std::string_view revision,
                                         io::ModelFiles files) const {
  io::Snapshot snapshot;
  if (leads()) {
    ABSL_ASSIGN_OR_RETURN(snapshot, io::FetchModel(name, revision, files));
  }
  if (job_->size() == 1) return snapshot;
  ABSL_ASSIGN_OR_RETURN(const std::string commit, Broadcast(snapshot.commit));
  if (!commit.empty()) revision = commit;
  if (job_->placement().local_rank == 0) {
    ABSL_RETURN_IF_ERROR(io::FetchModel(name, revision, files).status());
  }
  ABSL_RETURN_IF_ERROR(world().Barrier());
  return io::FetchModel(name, revision, files);
}

absl::Status Rank::CheckInterrupted() const {
  int64_t requests = StopRequested() ? 1 : 0;
  ABSL_RETURN_IF_ERROR(world().Sum(absl::MakeSpan(&requests, 1)));
  return requests > 0 ? absl::CancelledError("Interrupted.") : absl::OkStatus();
}

}  // namespace temper::runtime
