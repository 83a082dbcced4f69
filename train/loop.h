// The training loop: steps, evaluations and saves, from the first weights to
// the finished result.

#ifndef TEMPER_TRAIN_LOOP_H_
#define TEMPER_TRAIN_LOOP_H_

#include <optional>

#include "checkpoint/run_folder.h"
#include "checkpoint/tuning.h"
#include "sharding/strategy.h"
#include "train/best_step.h"
#include "train/config.h"
#include "train/data_loader.h"
#include "train/objectives/objective.h"
#include "train/optimizers/optimizer.h"
#include "train/policy.h"
#include "train/scheduler.h"

namespace temper::train {

class AnswerEvaluation;
class Modality;

// A run that has passed every check, and has read no weight yet.
struct Run {
  const runtime::Rank& rank;
  const Config& config;
  const checkpoint::BaseModel& base;
  const checkpoint::Carried& carried;
  const Modality& modality;
  const checkpoint::Tuning& tuning;
  peft::BuiltModel& built;
  const DataLoaders& loaders;
  const Objective& objective;
  const Optimizer& optimizer;
  const Scheduler& scheduler;
  const sharding::Strategy& strategy;
  bool recompute = false;
  // See MemoryPlanInput for these two.
  int64_t pass_tokens = 0;
  bool packs_frozen = false;
  const checkpoint::RunFolder& folder;
  // At step 0.
  checkpoint::RunRecord record;
  // The digest of the initial weights' files. Null except on the leader.
  const checkpoint::WeightsDigest* digest = nullptr;
  // Null unless evaluation scores answers. It has been started.
  AnswerEvaluation* answers = nullptr;
  // Unset if nothing is evaluated.
  std::optional<BestStep> best;
  GenerationMemory generation_memory;
  Policy::Builder build_initial;
};

// Returns Cancelled, with how to resume, once a signal has stopped the run and
// its last finished step is saved. That step is also saved if data cannot be
// loaded, a weights file changes, or the run loses its folder.
absl::Status RunTraining(const Run& run);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_LOOP_H_
