#include "cli/sizing.h"

#include <algorithm>

#include "distributed/resources.h"
#include "inference/engine.h"
#include "kernels/gpu/gpu.h"
#include "models/cache_size.h"
#include "models/families/families.h"
#include "runtime/gpus/choice.h"
#include "sharding/backends.h"

namespace temper::cli {

using distributed::Axis;

absl::StatusOr<distributed::Mesh> AssumedMesh(const Config& config) {
  const distributed::MeshConfig& mesh = config.mesh;
  const int implied =
      std::max({mesh.dp_size.value_or(1) * mesh.cp_size,
                mesh.mp_replicate_size * mesh.mp_shard_size.value_or(1),
                runtime::UsableGpus(config.compute).value_or(0)});
  return distributed::Mesh::Resolve(
      mesh, config.view.world_size.value_or(
                config.compute.nproc_per_node.value_or(implied)));
}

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

absl::StatusOr<train::MemoryPlanInput> MemoryPlanInputOf(
    const runtime::Rank& rank, const distributed::Mesh& mesh,
    const Config& config, const checkpoint::BaseModel& base,
    const sharding::Strategy& strategy, const train::LoaderInfo& loader,
    const train::AnswerEvaluation* answers, int local_ranks) {
  const kernels::Gpu* gpu = rank.gpu();
  const train::GenerationSize& sampled = loader.generation;
  const train::GenerationSize evaluated =
      answers ? answers->size(train::EvaluationSettings(config))
              : train::GenerationSize();
  const int64_t ranks = mesh.world_size();
  const int64_t own_answers =
      (std::max(sampled.answers, evaluated.answers) + ranks - 1) / ranks;
  const auto element_bytes =
      static_cast<int64_t>(c10::elementSize(rank.kernels().activation_type()));
  ABSL_ASSIGN_OR_RETURN(const models::ModelSpec spec,
                        models::ReadModelSpec(base.config));
  const int64_t step_rows = sampled.answers > 0
                                ? sampled.answers
                                : config.schedule.global_batch_size.value_or(1);
  const int64_t round_rows =
      config.schedule.micro_batch_size * mesh.Size(Axis::kData);
  return train::MemoryPlanInput{
      .strategy = strategy,
      .shard_ranks = mesh.Size(Axis::kShard),
      .context_ranks = mesh.Size(Axis::kContext),
      .micro_batches = (step_rows + round_rows - 1) / round_rows,
      // Other meshes add gradients in an order that depends on the ranks.
      .can_balance = loader.whole_steps && mesh.Size(Axis::kContext) == 1 &&
                     mesh.Size(Axis::kShard) == ranks,
      .bf16 = rank.kernels().uses_bf16(),
      .on_gpu = gpu != nullptr,
      .largest = loader.largest,
      .largest_chunk = loader.largest_chunk,
      .audio_positions = loader.audio_positions,
      .uses_initial_model = loader.uses_initial_model,
      .other_weight_bytes = loader.other_weight_bytes,
      .answers = std::min(own_answers, inference::MostRunning(gpu != nullptr)),
      .answer_cache_bytes = models::CacheBytes(
          spec,
          std::min(std::max(sampled.tokens, evaluated.tokens),
                   spec.max_positions),
          element_bytes),
      .answer_logit_bytes = spec.vocab_size * element_bytes,
      .local_ranks = local_ranks,
      .machine_bytes = gpu ? gpu->description().free_bytes
                           : distributed::AvailableResources().memory_bytes};
}

absl::StatusOr<train::MemoryPlan> FitToMemory(const Config& config,
                                              train::MemoryPlanInput& input) {
  ABSL_ASSIGN_OR_RETURN(const std::optional<bool> wanted,
                        config.compute.Recomputation());
  input.recompute = wanted.value_or(false);
  if (!wanted) {
    ABSL_ASSIGN_OR_RETURN(const train::MemoryPlan plan,
                          train::PlanMemory(input));
    input.recompute = !plan.fits;
  }
  // The passes depend on the free memory, and a GPU's rounding on the passes.
  if (!input.on_gpu || !config.compute.full_determinism) {
    ABSL_ASSIGN_OR_RETURN(
        input.pass_tokens,
        train::ChoosePassTokens(input, config.compute.max_tokens_per_pass));
  }
  ABSL_ASSIGN_OR_RETURN(input.packs_frozen, train::ChoosePacking(input));
  return train::PlanMemory(input);
}

}  // namespace temper::cli
