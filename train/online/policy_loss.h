// The arithmetic of GRPO and its variants, as TRL defines them.

#ifndef TEMPER_TRAIN_ONLINE_POLICY_LOSS_H_
#define TEMPER_TRAIN_ONLINE_POLICY_LOSS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "train/config.h"

namespace temper::train {

struct Advantages {
  // For each answer. One without a reward has 0.
  std::vector<double> values;
  // Over the answers that have a reward.
  double mean = 0;
  double deviation = 0;
  // The share of groups whose rewards are all equal.
  double flat_groups = 0;
};

// Each run of `num_generations` rewards is a group.
Advantages ComputeAdvantages(absl::Span<const std::optional<double>> rewards,
                             const OnlineConfig& config);

// The log-probabilities of one answer's tokens.
struct AnswerLogprobs {
  absl::Span<const float> now;
  absl::Span<const float> sampled;
  // Empty if `beta` is 0.
  absl::Span<const float> reference;
};

// The first three are sums over an answer's tokens.
struct PolicyLoss {
  double loss = 0;
  double kl = 0;
  double clipped = 0;
  // Of `loss`, by each of AnswerLogprobs::now.
  std::vector<double> gradient;
};

PolicyLoss ComputePolicyLoss(const AnswerLogprobs& logprobs, double advantage,
                             const OnlineConfig& config);

// Returns what the loss of an answer of `length` tokens is divided by, in a
// step of so many `answers`, and so many `tokens` that are not masked.
int64_t LossDivisor(int64_t length, int64_t answers, int64_t tokens,
                    const OnlineConfig& config);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_ONLINE_POLICY_LOSS_H_
