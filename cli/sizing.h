// Derives the mesh, the batch size and the memory plan from a config.

#ifndef TEMPER_CLI_SIZING_H_
#define TEMPER_CLI_SIZING_H_

#include <memory>

#include "cli/config.h"
#include "distributed/mesh.h"
#include "runtime/rank.h"
#include "sharding/strategy.h"
#include "train/answer_evaluation.h"
#include "train/data_loader.h"
#include "train/step/memory_plan.h"

namespace temper::cli {

// Returns the mesh of the job that the config describes, without starting it.
absl::StatusOr<distributed::Mesh> AssumedMesh(const Config& config);

// Defaults `global_batch_size` to one micro-batch for each data-parallel rank.
void ResolveGlobalBatch(const distributed::Mesh& mesh, Config& config);

// Returns what `dist_config` selects. Requires ResolveGlobalBatch.
absl::StatusOr<sharding::Strategy> ChooseStrategy(const distributed::Mesh& mesh,
                                                  const Config& config);

// Returns the memory plan's input for `mesh` on machines like `rank`'s.
// `answers` may be null. The caller sets `built` and `optimizer`.
absl::StatusOr<train::MemoryPlanInput> MemoryPlanInputOf(
    const runtime::Rank& rank, const distributed::Mesh& mesh,
    const Config& config, const checkpoint::BaseModel& base,
    const sharding::Strategy& strategy, const train::LoaderInfo& loader,
    const train::AnswerEvaluation* answers, int local_ranks);

// Chooses `recompute`, `pass_tokens` and `packs_frozen` in `input`, as far as
// the config leaves them open, and returns the resulting plan.
absl::StatusOr<train::MemoryPlan> FitToMemory(const Config& config,
                                              train::MemoryPlanInput& input);

}  // namespace temper::cli

#endif  // TEMPER_CLI_SIZING_H_
