// Applies an objective to whole steps and data sets, on all ranks together.
// Metrics are summed in micro-batch order, whichever ranks ran them.
//
// Each method returns Cancelled on every rank once any has been asked to stop.
// An error in loading data is shared among all ranks.

#ifndef TEMPER_TRAIN_STEP_STEP_RUNNER_H_
#define TEMPER_TRAIN_STEP_STEP_RUNNER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/rank.h"
#include "train/data_loader.h"
#include "train/objectives/objective.h"
#include "train/step/engine.h"
#include "train/step/load_balancing.h"

namespace temper::train {

struct Totals {
  // See Objective::num_sums.
  std::vector<double> sums;
  std::vector<double> counts;
  int64_t tokens = 0;
  int64_t targets = 0;
  int64_t documents = 0;
  // Set only by Train.
  sharding::GradientTotals gradient;
  // Set only by Train, for a model with experts.
  std::optional<ExpertUse> experts;

  // 0 if nothing was counted.
  double Mean(size_t metric) const {
    return counts[metric] > 0 ? sums[metric] / counts[metric] : 0;
  }
};

class StepRunner {
 public:
  // `pass_tokens` is what ChoosePassTokens returned.
  StepRunner(const runtime::Rank& rank, Engine& engine,
             const Objective& objective, double router_aux_loss_coef = 0,
             int64_t pass_tokens = 0)
      : rank_(rank),
        engine_(engine),
        objective_(objective),
        router_aux_loss_coef_(router_aux_loss_coef),
        pass_tokens_(pass_tokens) {}

  // Accumulates the gradients of a step. `reference` is what ComputeReference
  // returned for `loader`, if the objective needs it.
  absl::StatusOr<Totals> Train(DataLoader& loader, int64_t step,
                               RandomKey dropout, absl::Span<double> reference);

  absl::StatusOr<Totals> Evaluate(DataLoader& loader,
                                  absl::Span<double> reference);

  // Returns the reference log-probability of each document in the loader's
  // steps, under the current weights.
  absl::StatusOr<std::vector<double>> ComputeReference(DataLoader& loader);

 private:
  // Returns the rounds of a step, with this rank's part of each.
  absl::StatusOr<std::vector<Round>> Load(DataLoader& loader, int64_t step);
  // Adds a step to `totals`, and trains on it if there is a `dropout` key.
  absl::Status AddStep(DataLoader& loader, int64_t step,
                       std::optional<RandomKey> dropout,
                       absl::Span<double> reference, Totals& totals);
  absl::Status Count(const std::vector<Round>& rounds, Totals& totals);
  Totals NoTotals() const;

  const runtime::Rank& rank_;
  Engine& engine_;
  const Objective& objective_;
  const double router_aux_loss_coef_;
  const int64_t pass_tokens_;
};

// Returns how many of a loader's steps StepRunner::ComputeReference runs.
inline int64_t ReferenceSteps(const LoaderInfo& info) {
  return std::min(info.steps, info.steps_per_epoch);
}

}  // namespace temper::train

#endif  // TEMPER_TRAIN_STEP_STEP_RUNNER_H_
