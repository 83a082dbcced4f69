#include "train/step/load_balancing.h"

#include <algorithm>
#include <numeric>

namespace temper::train {

LoadBalancing::LoadBalancing(const models::Model& model, double coefficient,
                             int64_t tokens, int64_t passes,
                             distributed::Group& context)
    : model_(model),
      coefficient_(coefficient),
      tokens_(static_cast<double>(tokens)),
      context_(context),
      losses_(passes),
      loads_(model.expert_layers * model.num_experts) {}

absl::Status LoadBalancing::Add(int64_t pass, models::RouterLog& log) {
  const int64_t experts = model_.num_experts;
  // Both halves are [micro-batches, experts].
  const int64_t size = log.micro_batches() * experts;
  std::vector<double> sums(2 * size);
  const absl::Span<double> chosen = absl::MakeSpan(sums).first(size);
  const absl::Span<double> probabilities = absl::MakeSpan(sums).last(size);
  for (int64_t layer = 0; layer < model_.expert_layers; ++layer) {
    const std::vector<int32_t>& choices = log.layers[layer].choices;
    for (int64_t i = 0; i < std::ssize(choices); ++i) {
      ++loads_[layer * experts + choices[i]];
      ++chosen[log.MicroBatchOf(i / model_.top_k) * experts + choices[i]];
    }
    for (int64_t i = 0; i < size; ++i) {
      probabilities[i] += log.layers[layer].probabilities[i];
    }
  }
  ABSL_RETURN_IF_ERROR(context_.Sum(absl::MakeSpan(sums)));
  if (coefficient_ > 0) log.d_probabilities.resize(size);
  double loss = 0;
  for (int64_t first = 0; first < size; first += experts) {
    const absl::Span<const double> own = chosen.subspan(first, experts);
    // A row is one token in one layer.
    const double rows = std::reduce(own.begin(), own.end()) / model_.top_k;
    if (rows == 0) continue;
    const double share_of_step = rows / model_.expert_layers / tokens_;
    for (int64_t i = first; i < first + experts; ++i) {
      const double slope = share_of_step * experts * chosen[i] / rows / rows;
      loss += slope * probabilities[i];
      if (coefficient_ > 0) log.d_probabilities[i] = coefficient_ * slope;
    }
  }
  if (context_.rank() == 0) losses_[pass] = loss;
  return absl::OkStatus();
}

absl::StatusOr<ExpertUse> LoadBalancing::Finish(distributed::Group& world) {
  ABSL_RETURN_IF_ERROR(world.Sum(absl::MakeSpan(losses_)));
  ABSL_RETURN_IF_ERROR(world.Sum(absl::MakeSpan(loads_)));
  const double even = tokens_ * model_.top_k / model_.num_experts;
  return ExpertUse{
      .loss = std::accumulate(losses_.begin(), losses_.end(), 0.0),
      .max_load = static_cast<double>(std::ranges::max(loads_)) / even,
      .unused = std::ranges::count(loads_, 0)};
}

}  // namespace temper::train
