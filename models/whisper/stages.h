// The stages of Whisper. Other packages use model.h.

#ifndef TEMPER_MODELS_WHISPER_STAGES_H_
#define TEMPER_MODELS_WHISPER_STAGES_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "models/stage.h"
#include "models/whisper/branches.h"
#include "models/whisper/config.h"

namespace temper::models::whisper {

// fp32 [frames, mel bins], on the CPU.
inline constexpr const char* kFeatures = "features";
// For each clip, a span from its document's tokens to its encoder positions.
inline constexpr const char* kSpans = "spans";
// The encoder's output.
inline constexpr const char* kEncoded = "encoded";

at::Tensor PackSpans(const std::vector<kernels::AttentionSpan>& spans);
std::vector<kernels::AttentionSpan> Spans(const NamedTensors& values);

// From features to the first hidden states: two convolutions, and positions.
std::unique_ptr<Stage> MakeStem(std::string output, const Config& config,
                                const LayerFactory& make);
std::unique_ptr<Stage> MakeEncoderLayer(const std::string& path,
                                        std::string input, std::string output,
                                        const Config& config,
                                        const LayerFactory& make);
// Writes kEncoded.
std::unique_ptr<Stage> MakeEncoderNorm(std::string input, const Config& config,
                                       const LayerFactory& make);
std::unique_ptr<Stage> MakeTokenEmbedding(std::string output,
                                          const Config& config,
                                          const LayerFactory& make);

class DecoderLayer final : public Stage {
 public:
  DecoderLayer(const std::string& path, std::string input, std::string output,
               const Config& config, const LayerFactory& make);

  // Adds the keys and values of the audio in `values` to `projected`. Given
  // those, Forward needs no kEncoded.
  void ProjectAudio(const Pass& pass, const NamedTensors& values,
                    NamedTensors& projected);

  at::Tensor Forward(const Pass& pass, const NamedTensors& values,
                     Tape* tape) override;
  void Backward(const Pass& pass, const NamedTensors& values,
                at::Tensor d_output, Tape& tape,
                NamedTensors& gradients) override;
  Footprint footprint(int64_t stash_bytes) const override;
  Footprint audio_footprint(int64_t stash_bytes) const override;

 private:
  const Half half_;
  const std::unique_ptr<AttentionBranch> self_, across_;
  const std::unique_ptr<MlpBranch> mlp_;
};

}  // namespace temper::models::whisper

#endif  // TEMPER_MODELS_WHISPER_STAGES_H_
