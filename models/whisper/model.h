// Whisper as a list of stages: the encoder's, then the decoder's. Clips are
// packed one after another, as documents are, and each document hears its own.

#ifndef TEMPER_MODELS_WHISPER_MODEL_H_
#define TEMPER_MODELS_WHISPER_MODEL_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "models/attention.h"
#include "models/stage.h"
#include "models/whisper/config.h"

namespace temper::models::whisper {

// Builds the model of Tree(config). It reads TokensName() and AudioInputs.
Model Build(const Config& config, const LayerFactory& make);

// Returns the inputs for documents of `lengths` tokens, each with the features
// that FeatureExtractor gave for its clip.
NamedTensors AudioInputs(absl::Span<const std::vector<float>> features,
                         absl::Span<const int64_t> lengths, int64_t mel_bins);

// Encodes some clips once, and then runs the decoder on their growing
// transcripts. Requires the values of all the model's parameters.
class Decoding {
 public:
  // `adapters` has each clip's, as in Pass::adapters, or is empty.
  Decoding(const Model& model, kernels::Kernels& kernels,
           absl::Span<const std::vector<float>> features, int64_t mel_bins,
           std::vector<int> adapters);

  // Returns the hidden states of `tokens`. `pass.attention` is a cache that has
  // advanced by `feeds`, whose sequences are the clips.
  at::Tensor HiddenStates(const Pass& pass, absl::Span<const int32_t> tokens,
                          absl::Span<const CachedAttention::Feed> feeds) const;

 private:
  const Model& model_;
  // For each clip, where its keys and values are.
  std::vector<kernels::AttentionSpan> clips_;
  // Each layer's keys and values.
  NamedTensors projected_;
};

}  // namespace temper::models::whisper

#endif  // TEMPER_MODELS_WHISPER_MODEL_H_
