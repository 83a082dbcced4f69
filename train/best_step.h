// Follows a run's evaluations, to know its best step and when to give up.

#ifndef TEMPER_TRAIN_BEST_STEP_H_
#define TEMPER_TRAIN_BEST_STEP_H_

#include <cstdint>
#include <string>

#include "absl/types/span.h"
#include "base/status.h"
#include "checkpoint/record.h"
#include "train/config.h"
#include "train/metric.h"

namespace temper::train {

// As in Transformers, a tie is no improvement, and step 0 is never the best.
class BestStep {
 public:
  // `metrics` are the names that an evaluation logs, and are not empty. `data`
  // identifies its rows and settings. Refuses a metric that is not among them.
  static absl::StatusOr<BestStep> Create(const EvaluationConfig& config,
                                         absl::Span<const std::string> metrics,
                                         const std::string& data);

  // Write and read the state in a record's `resolved`. Restore starts afresh if
  // the run was judged in another way, and then returns false.
  void Store(checkpoint::RunRecord::Facts& facts) const;
  bool Restore(const checkpoint::RunRecord::Facts& facts);

  // Takes the evaluation of a step that is later than all before.
  void Add(int64_t step, absl::Span<const Metric> evaluation);

  // 0 if there is none yet.
  int64_t step() const { return step_; }

  bool out_of_patience() const {
    return config_.early_stopping_patience.has_value() &&
           since_best_ >= *config_.early_stopping_patience;
  }

  // Returns lines for the user on how the result compares with earlier steps.
  std::string Verdict() const;

 private:
  bool Beats(double a, double b) const;

  EvaluationConfig config_;
  std::string metric_;
  bool greater_is_better_ = false;
  std::string identity_;
  int64_t step_ = 0;
  int64_t since_best_ = 0;
  // NaN where there is none.
  double best_ = 0, first_ = 0, latest_ = 0;
};

}  // namespace temper::train

#endif  // TEMPER_TRAIN_BEST_STEP_H_
