// What follows from a config and the shape of its job.

#ifndef TEMPER_TRAIN_COMMANDS_SIZING_H_
#define TEMPER_TRAIN_COMMANDS_SIZING_H_

#include <memory>

#include "distributed/mesh.h"
#include "sharding/strategy.h"
#include "train/config.h"
#include "train/feed.h"
#include "train/rank.h"
#include "train/step/memory_plan.h"

namespace temper::train {

// Unless it is set, makes a step one micro-batch for each data-parallel rank.
void ResolveGlobalBatch(const distributed::Mesh& mesh, Config& config);

// Returns what `dist_config` selects. Requires ResolveGlobalBatch.
absl::StatusOr<sharding::Strategy> ChooseStrategy(const distributed::Mesh& mesh,
                                                  const Config& config);

// Returns the question for a job of `mesh` on machines like `rank`'s, without
// its model and its optimiser.
MemoryQuestion MemoryQuestionOf(const Rank& rank, const distributed::Mesh& mesh,
                                const Config& config,
                                const sharding::Strategy& strategy,
                                const FeedInfo& feed, int local_ranks);

// Sets `question.recompute` as `enable_activation_checkpointing` says, and
// returns the plan for that.
absl::StatusOr<MemoryPlan> PlanWithRecomputation(const Config& config,
                                                 MemoryQuestion& question);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_COMMANDS_SIZING_H_
