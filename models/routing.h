// The choice of each token's experts, and a record of it for the balancing
// loss. It runs on the CPU, and gives the same bits on every one.

#ifndef TEMPER_MODELS_ROUTING_H_
#define TEMPER_MODELS_ROUTING_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"

namespace temper::models {

struct RouterOptions {
  int64_t experts = 0;
  int64_t top_k = 0;
  // Takes the softmax over a token's chosen experts, and not over all.
  bool renormalize = true;
  // Multiplies the logits.
  double scale = 1;
};

// Returns [tokens, top_k] experts for [tokens, experts] logits, the likeliest
// first. In a tie, the expert with the lower number wins.
std::vector<int32_t> ChooseExperts(absl::Span<const float> logits,
                                   const RouterOptions& options);

// Returns [tokens, experts]: the softmax whose entries at `choices` are the
// experts' weights. With `renormalize` it is zero at the others.
std::vector<float> ExpertWeights(absl::Span<const float> logits,
                                 absl::Span<const int32_t> choices,
                                 const RouterOptions& options);

// What a model's routers did in one pass.
struct RouterLog {
  struct Layer {
    // As from ChooseExperts.
    std::vector<int32_t> choices;
    // [micro-batches, experts]: the sum over the tokens of the softmax over all
    // experts.
    std::vector<double> probabilities;
  };

  // Replaces the record of a layer.
  void Record(int64_t layer, absl::Span<const float> logits,
              std::vector<int32_t> choices, const RouterOptions& options);

  // Returns [tokens, experts]: the gradient of a layer's scaled logits that
  // follows from `d_probabilities`.
  std::vector<float> Backward(absl::Span<const float> logits,
                              const RouterOptions& options) const;

  // Returns which of the pass's micro-batches a token belongs to.
  int64_t MicroBatchOf(int64_t token) const;
  int64_t micro_batches() const { return std::ssize(boundaries) + 1; }

  // In a pass of several micro-batches, the first token of each but the first.
  std::vector<int64_t> boundaries;
  std::vector<Layer> layers;
  // If set, routers repeat the choices in `layers`. Not for backward.
  bool replay = false;
  // The caller may set this between forward and backward: the gradient of each
  // entry in Layer::probabilities, which is the same for every layer.
  std::vector<double> d_probabilities;
};

}  // namespace temper::models

#endif  // TEMPER_MODELS_ROUTING_H_
