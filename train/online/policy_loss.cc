#include "train/online/policy_loss.h"

#include <algorithm>
#include <cmath>

#include "base/math.h"

namespace temper::train {
namespace {

struct Spread {
  double mean = 0;
  double deviation = 0;
  bool flat = true;
};

Spread SpreadOf(absl::Span<const std::optional<double>> rewards) {
  std::vector<double> given;
  for (const std::optional<double>& reward : rewards) {
    if (reward) given.push_back(*reward);
  }
  if (given.empty()) return {};
  // The mean of equal numbers can differ from them by rounding.
  if (std::ranges::count(given, given[0]) == std::ssize(given))
    return {given[0]};
  const auto count = static_cast<double>(given.size());
  double sum = 0;
  for (const double reward : given) sum += reward;
  const double mean = sum / count;
  double squares = 0;
  for (const double reward : given)
    squares += (reward - mean) * (reward - mean);
  return {mean, std::sqrt(squares / (count - 1)), false};
}

}  // namespace

Advantages ComputeAdvantages(absl::Span<const std::optional<double>> rewards,
                             const OnlineConfig& config) {
  constexpr double kEpsilon = 1e-4;
  const Spread all = SpreadOf(rewards);
  Advantages advantages{.mean = all.mean, .deviation = all.deviation};
  const size_t size = config.num_generations;
  size_t flat_answers = 0;
  for (size_t first = 0; first < rewards.size(); first += size) {
    const Spread group = SpreadOf(rewards.subspan(first, size));
    flat_answers += group.flat ? size : 0;
    double divisor = 1;
    if (config.scale_rewards == "group") divisor = group.deviation + kEpsilon;
    if (config.scale_rewards == "batch") divisor = all.deviation + kEpsilon;
    for (const std::optional<double>& reward : rewards.subspan(first, size)) {
      advantages.values.push_back((reward.value_or(group.mean) - group.mean) /
                                  divisor);
    }
  }
  advantages.flat_groups =
      static_cast<double>(flat_answers) / static_cast<double>(rewards.size());
  return advantages;
}

PolicyLoss ComputePolicyLoss(const AnswerLogprobs& logprobs, double advantage,
                             const OnlineConfig& config) {
  const auto& [now, sampled, reference] = logprobs;
  const auto log_ratio = [&](size_t i) { return double{now[i]} - sampled[i]; };
  double mean_log_ratio = 0;
  for (size_t i = 0; i < now.size(); ++i) mean_log_ratio += log_ratio(i);
  mean_log_ratio /= static_cast<double>(now.size());
  const bool by_sequence = config.importance_sampling_level == "sequence";
  const bool cispo = config.loss_type == "cispo";
  const double high = config.epsilon_high.value_or(config.epsilon);

  PolicyLoss result;
  for (size_t i = 0; i < now.size(); ++i) {
    // A sequence's ratio counts for each of its n tokens, and changes by 1 / n
    // with each. So the gradient has the same form at both levels.
    const double ratio = math::Exp(by_sequence ? mean_log_ratio : log_ratio(i));
    double gradient = 0;
    if (cispo) {
      gradient = -std::min(ratio, high) * advantage;
      result.loss += gradient * now[i];
      result.clipped += ratio > high && advantage > 0 ? 1 : 0;
    } else {
      const double bounded = std::clamp(ratio, 1 - config.epsilon, 1 + high);
      const bool clipped = bounded * advantage < ratio * advantage;
      result.loss -= (clipped ? bounded : ratio) * advantage;
      result.clipped += clipped ? 1 : 0;
      gradient = clipped ? 0 : -ratio * advantage;
    }
    if (!reference.empty()) {
      const double beta = config.beta.value_or(0);
      const double gap = double{reference[i]} - now[i];
      const double own_ratio = math::Exp(log_ratio(i));
      const double kl = (math::Exp(gap) - gap - 1) * own_ratio;
      result.kl += kl;
      result.loss += beta * kl;
      gradient -= beta * gap * own_ratio;
    }
    result.gradient.push_back(gradient);
  }
  return result;
}

int64_t LossDivisor(int64_t length, int64_t answers, int64_t tokens,
                    const OnlineConfig& config) {
  if (config.loss_type == "grpo") return answers * length;
  if (config.loss_type == "dr_grpo")
    return answers * config.max_completion_length;
  return tokens;
}

}  // namespace temper::train
