#include "models/whisper/model.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "ATen/ops/empty.h"
#include "absl/strings/str_cat.h"
#include "models/layer_stage.h"
#include "models/whisper/features.h"
#include "models/whisper/stages.h"

namespace temper::models::whisper {

Model Build(const Config& config, const LayerFactory& make) {
  Model model;
  auto& stages = model.stages;
  const auto last = [&] { return stages.back()->output(); };
  const auto next = [&] { return absl::StrCat("hidden.", stages.size()); };
  stages.push_back(MakeStem(next(), config, make));
  for (int64_t i = 0; i < config.encoder.layers; ++i) {
    stages.push_back(MakeEncoderLayer(absl::StrCat("model.encoder.layers.", i),
                                      last(), next(), config, make));
  }
  stages.push_back(MakeEncoderNorm(last(), config, make));
  stages.push_back(MakeTokenEmbedding(next(), config, make));
  for (int64_t i = 0; i < config.decoder.layers; ++i) {
    stages.push_back(
        std::make_unique<DecoderLayer>(absl::StrCat("model.decoder.layers.", i),
                                       last(), next(), config, make));
  }
  stages.push_back(std::make_unique<LayerStage>(
      last(), next(), config.hidden_size, make("model.decoder.layer_norm")));
  model.outputs = {last()};
  model.head = make("proj_out");
  return model;
}

NamedTensors AudioInputs(absl::Span<const std::vector<float>> features,
                         absl::Span<const int64_t> lengths, int64_t mel_bins) {
  std::vector<kernels::AttentionSpan> spans;
  int64_t tokens = 0;
  int64_t positions = 0;
  for (size_t i = 0; i < features.size(); ++i) {
    const int64_t count =
        std::ssize(features[i]) / mel_bins / kFramesPerPosition;
    spans.push_back({tokens, lengths[i], positions, count});
    tokens += lengths[i];
    positions += count;
  }
  const at::Tensor packed =
      at::empty({kFramesPerPosition * positions, mel_bins}, at::kFloat);
  float* out = packed.data_ptr<float>();
  for (const std::vector<float>& clip : features)
    out = std::ranges::copy(clip, out).out;
  return {{kFeatures, packed}, {kSpans, PackSpans(spans)}};
}

Decoding::Decoding(const Model& model, kernels::Kernels& kernels,
                   absl::Span<const std::vector<float>> features,
                   int64_t mel_bins, std::vector<int> adapters)
    : model_(model) {
  // One token stands for each clip.
  const Pass pass{.kernels = &kernels, .adapters = std::move(adapters)};
  NamedTensors values =
      AudioInputs(features, std::vector<int64_t>(features.size(), 1), mel_bins);
  clips_ = Spans(values);
  for (const auto& stage : model.stages) {
    if (stage->over_audio()) {
      values[stage->output()] = stage->Forward(pass, values, nullptr);
      values.erase(stage->inputs().front());
    } else if (auto* layer = dynamic_cast<DecoderLayer*>(stage.get())) {
      layer->ProjectAudio(pass, values, projected_);
    }
  }
}

at::Tensor Decoding::HiddenStates(
    const Pass& pass, absl::Span<const int32_t> tokens,
    absl::Span<const CachedAttention::Feed> feeds) const {
  std::vector<kernels::AttentionSpan> spans;
  int64_t begin = 0;
  for (const auto [clip, count] : feeds) {
    spans.push_back({std::exchange(begin, begin + count), count,
                     clips_[clip].key_begin, clips_[clip].key_count});
  }
  NamedTensors values = projected_;
  values[kSpans] = PackSpans(spans);
  values[TokensName()] = ToTensor(tokens);
  for (const auto& stage : model_.stages) {
    if (!stage->over_audio())
      values[stage->output()] = stage->Forward(pass, values, nullptr);
  }
  return values.at(model_.outputs.front());
}

}  // namespace temper::models::whisper
