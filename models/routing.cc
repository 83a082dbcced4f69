#include "models/routing.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "base/math.h"

namespace temper::models {
namespace {

// Calls body(token, its logits) for each token.
template <typename Body>
void ForTokens(absl::Span<const float> logits, const RouterOptions& options,
               Body body) {
  for (int64_t token = 0; token * options.experts < std::ssize(logits);
       ++token) {
    body(token, logits.subspan(token * options.experts, options.experts));
  }
}

std::vector<double> Softmax(absl::Span<const float> logits, double scale) {
  const double largest = std::ranges::max(logits);
  std::vector<double> values;
  values.reserve(logits.size());
  double sum = 0;
  for (const float logit : logits) {
    sum += values.emplace_back(math::Exp((logit - largest) * scale));
  }
  for (double& value : values) value /= sum;
  return values;
}

}  // namespace

std::vector<int32_t> ChooseExperts(absl::Span<const float> logits,
                                   const RouterOptions& options) {
  std::vector<int32_t> choices;
  std::vector<int32_t> left;
  ForTokens(logits, options, [&](int64_t, absl::Span<const float> own) {
    left.resize(options.experts);
    std::iota(left.begin(), left.end(), 0);
    // Unlike a sort, this is safe if a logit is NaN.
    for (int64_t i = 0; i < options.top_k; ++i) {
      const auto best = std::ranges::max_element(
          left, {}, [&](int32_t expert) { return own[expert]; });
      choices.push_back(*best);
      left.erase(best);
    }
  });
  return choices;
}

std::vector<float> ExpertWeights(absl::Span<const float> logits,
                                 absl::Span<const int32_t> choices,
                                 const RouterOptions& options) {
  std::vector<float> weights(logits.size());
  std::vector<int32_t> all(options.experts);
  std::iota(all.begin(), all.end(), 0);
  std::vector<float> picked;
  ForTokens(logits, options, [&](int64_t token, absl::Span<const float> own) {
    const absl::Span<const int32_t> experts =
        options.renormalize
            ? choices.subspan(token * options.top_k, options.top_k)
            : all;
    picked.clear();
    for (const int32_t expert : experts) picked.push_back(own[expert]);
    const std::vector<double> softmax = Softmax(picked, options.scale);
    for (size_t i = 0; i < experts.size(); ++i) {
      weights[token * options.experts + experts[i]] =
          static_cast<float>(softmax[i]);
    }
  });
  return weights;
}

int64_t RouterLog::MicroBatchOf(int64_t token) const {
  return std::ranges::upper_bound(boundaries, token) - boundaries.begin();
}

void RouterLog::Record(int64_t layer, absl::Span<const float> logits,
                       std::vector<int32_t> choices,
                       const RouterOptions& options) {
  if (layer >= std::ssize(layers)) layers.resize(layer + 1);
  std::vector<double> sums(micro_batches() * options.experts);
  ForTokens(logits, options, [&](int64_t token, absl::Span<const float> own) {
    const auto row = absl::MakeSpan(sums).subspan(
        MicroBatchOf(token) * options.experts, options.experts);
    std::ranges::transform(row, Softmax(own, options.scale), row.begin(),
                           std::plus());
  });
  layers[layer] = {std::move(choices), std::move(sums)};
}

std::vector<float> RouterLog::Backward(absl::Span<const float> logits,
                                       const RouterOptions& options) const {
  std::vector<float> d_logits;
  d_logits.reserve(logits.size());
  ForTokens(logits, options, [&](int64_t token, absl::Span<const float> own) {
    const std::vector<double> softmax = Softmax(own, options.scale);
    const double* d = &d_probabilities[MicroBatchOf(token) * options.experts];
    const double mean =
        std::inner_product(softmax.begin(), softmax.end(), d, 0.0);
    for (size_t i = 0; i < softmax.size(); ++i) {
      d_logits.push_back(static_cast<float>(softmax[i] * (d[i] - mean)));
    }
  });
  return d_logits;
}

}  // namespace temper::models
