// The `scorer` plugins, and a list of them from `eval_metrics` or `rewards`.

#ifndef TEMPER_INFERENCE_SCORERS_SCORERS_H_
#define TEMPER_INFERENCE_SCORERS_SCORERS_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "inference/request.h"
#include "inference/scorers/scorer.h"
#include "registry/family.h"

namespace temper::inference {

using ScorerFamily =
    registry::Family<std::unique_ptr<Scorer>, const RewardModelOpener&>;

const ScorerFamily& Scorers();

class ScorerList {
 public:
  // Starts no program and reads no weight. `key` names the list in messages.
  static absl::StatusOr<ScorerList> Open(
      std::string_view key, absl::Span<const registry::Value> configs,
      const RewardModelOpener& open);

  // Each scorer's `label`, or else its plugin's name, which gets "_2" and so on
  // where it repeats.
  const std::vector<std::string>& names() const { return names_; }

  // Returns the weighted sum of those that are given, of one score for each
  // scorer.
  Score Reward(absl::Span<const Score> scores) const;

  // Refuses a scorer that would find its reference in none of `questions`.
  absl::Status Check(absl::Span<const data::Question> questions) const;

  // See Scorer::Start.
  absl::Status Start();

  // Returns each scorer's score. An error names the scorer and the row.
  absl::StatusOr<std::vector<Score>> Rate(const data::Question& question,
                                          const Completion& answer);

 private:
  struct Entry {
    ScorerParams params;
    std::unique_ptr<Scorer> scorer;
  };

  std::string Title(size_t scorer) const {
    return key_ + ": " + names_[scorer];
  }

  std::string key_;
  std::vector<std::string> names_;
  std::vector<Entry> entries_;
};

}  // namespace temper::inference

#endif  // TEMPER_INFERENCE_SCORERS_SCORERS_H_
