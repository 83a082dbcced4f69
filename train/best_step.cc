#include "train/best_step.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/hash.h"

namespace temper::train {
namespace {

constexpr char kStateKey[] = "evaluations";

}  // namespace

absl::StatusOr<BestStep> BestStep::Create(const EvaluationConfig& config,
                                          absl::Span<const std::string> metrics,
                                          const std::string& data) {
  std::string_view name = config.metric_for_best_model;
  if (!absl::ConsumePrefix(&name, "eval ")) absl::ConsumePrefix(&name, "eval_");
  BestStep best;
  best.config_ = config;
  best.metric_ = absl::StrCat("eval ", name);
  if (std::ranges::count(metrics, best.metric_) == 0) {
    // A run on prompts alone has no loss to evaluate.
    if (name != "loss") {
      return Refuse(
          "metric_for_best_model: expected one of %s, but found '%s'.",
          absl::StrJoin(metrics, ", "), config.metric_for_best_model);
    }
    best.metric_ = metrics.front();
  }
  best.greater_is_better_ =
      config.greater_is_better.value_or(best.metric_ != "eval loss");
  best.identity_ = Sha256(absl::StrCat(best.metric_, best.greater_is_better_,
                                       config.keeps_best(), data));
  best.best_ = best.first_ = best.latest_ =
      std::numeric_limits<double>::quiet_NaN();
  return best;
}

void BestStep::Store(checkpoint::RunRecord::Facts& facts) const {
  facts[checkpoint::kBestStepKey] = absl::StrCat(step_);
  facts[kStateKey] = absl::StrFormat("%s %d %.17g %.17g %.17g", identity_,
                                     since_best_, best_, first_, latest_);
}

bool BestStep::Restore(const checkpoint::RunRecord::Facts& facts) {
  const auto step = facts.find(checkpoint::kBestStepKey);
  const auto state = facts.find(kStateKey);
  if (step == facts.end() || state == facts.end()) return false;
  const std::vector<std::string> words = absl::StrSplit(state->second, ' ');
  BestStep read = *this;
  const bool same = words.size() == 5 && words[0] == identity_ &&
                    absl::SimpleAtoi(step->second, &read.step_) &&
                    absl::SimpleAtoi(words[1], &read.since_best_) &&
                    absl::SimpleAtod(words[2], &read.best_) &&
                    absl::SimpleAtod(words[3], &read.first_) &&
                    absl::SimpleAtod(words[4], &read.latest_);
  if (same) *this = read;
  return same;
}

void BestStep::Add(int64_t step, absl::Span<const Metric> evaluation) {
  latest_ = std::ranges::find(evaluation, metric_, &Metric::name)->value;
  if (step == 0) {
    first_ = latest_;
  } else if (std::isfinite(latest_) && (step_ == 0 || Beats(latest_, best_))) {
    step_ = step;
    best_ = latest_;
    since_best_ = 0;
  } else {
    ++since_best_;
  }
}

std::string BestStep::Verdict() const {
  std::string text;
  if (out_of_patience()) {
    absl::StrAppendFormat(
        &text, "Stopped early, since %s did not improve in %d evaluations.\n",
        metric_, since_best_);
  }
  const bool loads = config_.load_best_model_at_end && step_ > 0;
  if (loads) {
    absl::StrAppendFormat(
        &text, "The result is step %d, whose %s of %.4f was the best.\n", step_,
        metric_, best_);
  } else if (Beats(best_, latest_)) {
    absl::StrAppendFormat(
        &text,
        "warning: the run ended with %s %.4f, worse than the %.4f of step %d. "
        "load_best_model_at_end=true keeps the best step.\n",
        metric_, latest_, best_, step_);
  }
  if (const double result = loads ? best_ : latest_; Beats(first_, result)) {
    absl::StrAppendFormat(
        &text,
        "warning: the result's %s is %.4f, worse than the %.4f before tuning. "
        "Try a lower learning_rate, or more data.\n",
        metric_, result, first_);
  }
  return text;
}

bool BestStep::Beats(double a, double b) const {
  return greater_is_better_ ? a > b : a < b;
}

}  // namespace temper::train
