// Predicts a rank's memory in training, from shapes alone.

#ifndef TEMPER_TRAIN_STEP_MEMORY_PLAN_H_
#define TEMPER_TRAIN_STEP_MEMORY_PLAN_H_

#include <cstdint>
#include <string>
#include <vector>

#include "data/schedule.h"
#include "peft/layers/build_model.h"
#include "sharding/strategy.h"
#include "train/optimizers/optimizer.h"

namespace temper::train {

struct MemoryPlanInput {
  const peft::BuiltModel* built = nullptr;
  const Optimizer* optimizer = nullptr;
  sharding::Strategy strategy;
  int shard_ranks = 1;
  int context_ranks = 1;
  // How many a rank runs in a step.
  int64_t micro_batches = 1;
  // The most tokens of a pass that joins micro-batches, or 0 if none does.
  int64_t pass_tokens = 0;
  // Whether any rank may run any micro-batch, with the same result.
  bool can_balance = false;
  // Whether the run calls Parameter::PackForTraining.
  bool packs_frozen = false;
  bool recompute = false;
  bool bf16 = false;
  bool on_gpu = false;
  // See LoaderInfo.
  data::BatchSize largest;
  data::BatchSize largest_chunk;
  int64_t audio_positions = 0;
  bool uses_initial_model = false;
  int64_t other_weight_bytes = 0;
  // For generation between steps: the answers that a rank has under way, and
  // what each takes in the cache and as logits.
  int64_t answers = 0;
  int64_t answer_cache_bytes = 0;
  int64_t answer_logit_bytes = 0;
  // The number of ranks on a machine, and the memory of it or of one GPU.
  int local_ranks = 1;
  int64_t machine_bytes = 0;

  bool offloads() const { return strategy.Offloads(on_gpu); }
  bool bf16_activations() const { return on_gpu && bf16; }
};

struct MemoryPlan {
  struct Unit {
    // "root" for the root.
    std::string name;
    // The size of its weights in total, and on one rank.
    int64_t bytes = 0;
    int64_t rank_bytes = 0;
  };

  std::vector<Unit> units;
  // Frozen weights that stay in their files, whose pages a machine's ranks
  // share.
  int64_t mapped_bytes = 0;
  // Held for the whole run: the unmapped weights, then gradients and moments.
  int64_t weight_bytes = 0;
  int64_t optimizer_bytes = 0;
  // With CPU offload, the sum of those two, which are then 0.
  int64_t offloaded_bytes = 0;
  // Activations, logits and gathered units at a step's worst moment, or what
  // generation takes if that is more.
  int64_t working_bytes = 0;
  // Parts of the latter. Without room for all, the cache is smaller and the
  // weights are not packed.
  int64_t cache_bytes = 0;
  int64_t packed_bytes = 0;
  // What all local ranks need, with the program itself and the mapped weights,
  // except for tables of which only some rows are read. On GPUs, what one
  // needs.
  int64_t needed_bytes = 0;
  bool fits = false;

  // What `mem-max-allocated-bytes` will be.
  int64_t peak_bytes() const {
    return weight_bytes + optimizer_bytes + working_bytes;
  }
};

absl::StatusOr<MemoryPlan> PlanMemory(const MemoryPlanInput& input);

// Returns the `pass_tokens` with which the run still has memory to spare: at
// most `limit`, and 0 where joining micro-batches would not help.
absl::StatusOr<int64_t> ChoosePassTokens(MemoryPlanInput input, int64_t limit);

// Returns `packs_frozen`. It makes a step in bf16 a little faster for twice the
// weights' memory, so it needs much room, and a run that does not recompute to
// save memory.
absl::StatusOr<bool> ChoosePacking(MemoryPlanInput input);

// For a run that does not fit, returns sentences that say what would.
absl::StatusOr<std::string> AdviseOnMemory(const MemoryPlanInput& input);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_STEP_MEMORY_PLAN_H_
