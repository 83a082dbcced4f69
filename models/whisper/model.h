// Whisper as a list of stages: the encoder's, then the decoder's. Clips are
// packed like documents, and each document attends to its own clip.

#ifndef TEMPER_MODELS_WHISPER_MODEL_H_
#define TEMPER_MODELS_WHISPER_MODEL_H_

#include <cstdint>
#include <map>
#include <vector>

#include "absl/types/span.h"
#include "models/attention_backend.h"
#include "models/builder.h"
#include "models/decode_cache.h"
#include "models/model_spec.h"

namespace temper::models::whisper {

// Declares the model to `builder`. Its inputs are TokensName() and AudioInputs.
void Build(const ModelSpec& spec, ModelBuilder& builder);

// Returns the inputs for documents of `lengths` tokens, each with the features
// that FeatureExtractor gave for its clip.
NamedTensors AudioInputs(absl::Span<const std::vector<float>> features,
                         absl::Span<const int64_t> lengths, int64_t mel_bins);

// Encodes some clips once, and then runs the decoder on their growing
// transcripts. Requires all the model's parameters to be loaded. Not
// thread-safe.
class Decoding {
 public:
  // `adapters` has an entry for each clip, as in Pass::adapters, or is empty.
  Decoding(const Model& model, kernels::Kernels& kernels,
           absl::Span<const std::vector<float>> features, int64_t mel_bins,
           std::vector<int> adapters);

  // Returns the hidden states of `tokens`. `pass` comes from
  // DecodeCache::Advance. `chunks` are its chunks, with clips as the sequences.
  at::Tensor HiddenStates(Pass pass, absl::Span<const int32_t> tokens,
                          absl::Span<const DecodeCache::Chunk> chunks) const;

 private:
  Stages decoder_;
  // For each clip, its rows of the encoder's output.
  std::vector<kernels::AttentionSpan> clips_;
  EncoderOutput encoder_;
  mutable std::map<const void*, kernels::Qkv> cache_;
};

}  // namespace temper::models::whisper

#endif  // TEMPER_MODELS_WHISPER_MODEL_H_
