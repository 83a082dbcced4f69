#include "train/commands/sizing.h"

#include "distributed/resources.h"
#include "kernels/gpu/gpu.h"
#include "sharding/backends.h"

namespace temper::train {

using distributed::Axis;

void ResolveGlobalBatch(const distributed::Mesh& mesh, Config& config) {
  data::ScheduleConfig& schedule = config.schedule;
  if (schedule.global_batch_size) return;
  schedule.global_batch_size =
      schedule.micro_batch_size * mesh.Size(Axis::kData);
}

absl::StatusOr<sharding::Strategy> ChooseStrategy(const distributed::Mesh& mesh,
                                                  const Config& config) {
  return sharding::Backends().Create(
      config.compute.dist_config,
      {.micro_batch_size = config.schedule.micro_batch_size,
       .global_batch_size = config.schedule.global_batch_size.value_or(1),
       .dp_size = mesh.Size(Axis::kData),
       .max_grad_norm = config.optimization.max_grad_norm,
       .bf16 = config.compute.bf16});
}

MemoryQuestion MemoryQuestionOf(const Rank& rank, const distributed::Mesh& mesh,
                                const Config& config,
                                const sharding::Strategy& strategy,
                                const FeedInfo& feed, int local_ranks) {
  const kernels::Gpu* gpu = rank.gpu();
  return {
      .strategy = strategy,
      .shard_ranks = mesh.Size(Axis::kShard),
      .context_ranks = mesh.Size(Axis::kContext),
      .accumulates = config.schedule.global_batch_size >
                     config.schedule.micro_batch_size * mesh.Size(Axis::kData),
      .bf16 = rank.kernels().uses_bf16(),
      .on_gpu = gpu != nullptr,
      .largest = feed.largest,
      .largest_piece = feed.largest_piece,
      .audio_positions = feed.audio_positions,
      .local_ranks = local_ranks,
      .machine_bytes = gpu ? gpu->description().free_bytes
                           : distributed::AvailableResources().memory_bytes};
}

absl::StatusOr<MemoryPlan> PlanWithRecomputation(const Config& config,
                                                 MemoryQuestion& question) {
  ABSL_ASSIGN_OR_RETURN(const std::optional<bool> wanted,
                        config.compute.Recomputation());
  question.recompute = wanted.value_or(false);
  ABSL_ASSIGN_OR_RETURN(MemoryPlan plan, PlanMemory(question));
  if (wanted || plan.fits) return plan;
  question.recompute = true;
  return PlanMemory(question);
}

}  // namespace temper::train
