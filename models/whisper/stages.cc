#include "models/whisper/stages.h"

#include <utility>

#include "base/random.h"
#include "models/whisper/convolution.h"
#include "models/whisper/features.h"

namespace temper::models::whisper {
namespace {

using kernels::AttentionSpan;

// Returns the pass over the encoder's positions. Each follows its document: in
// its adapter, and in a dropout that is keyed by the first token's.
Pass FramePass(const Pass& pass, const std::vector<AttentionSpan>& spans) {
  Pass frames{.kernels = pass.kernels};
  std::vector<int32_t> positions;
  std::vector<int64_t> keys;
  for (const AttentionSpan& span : spans) {
    for (int32_t i = 0; i < span.key_count; ++i) positions.push_back(i);
    if (!pass.adapters.empty()) {
      frames.adapters.resize(positions.size(), pass.adapters[span.query_begin]);
    }
    if (!pass.dropout_keys.defined()) continue;
    const RandomKey key(Elements<int64_t>(pass.dropout_keys)[span.query_begin]);
    for (int64_t i = 0; i < span.key_count; ++i) {
      keys.push_back(static_cast<int64_t>(key.Bits(i)));
    }
  }
  frames.positions = ToTensor(positions);
  if (pass.dropout_keys.defined()) frames.dropout_keys = ToTensor(keys);
  return frames;
}

Pass Attending(Pass pass, Attention& attention) {
  pass.attention = &attention;
  return pass;
}

// What an attention branch saves for each query, and an MLP branch for each
// row.
int64_t SavedByQuery(int64_t width, const Half& half, int64_t stash_bytes) {
  // In fp32, attention and the output projection save one and the same tensor.
  return (stash_bytes == 4 ? 2 : 3) * width * stash_bytes + 4 * half.heads;
}

Footprint MlpFootprint(int64_t width, const Half& half, int64_t stash_bytes) {
  // The worst moment has two gradients of the inner width, beside its values.
  return {.saved = 4 * width + half.inner_size * stash_bytes,
          .scratch = half.inner_size * (stash_bytes == 4 ? 8 : 12) + 4 * width};
}

// A stage whose rows are the encoder's positions.
class EncoderStage : public Stage {
 public:
  bool over_audio() const final { return true; }
  Footprint footprint(int64_t /*stash_bytes*/) const final { return {}; }

 protected:
  EncoderStage(std::string input, std::string output, const Config& config)
      : Stage({std::move(input), kSpans}, std::move(output),
              config.hidden_size) {}
};

// It is cheap and seldom trains, so backward repeats it.
class Stem final : public EncoderStage {
 public:
  Stem(std::string output, const Config& config, const LayerFactory& make)
      : EncoderStage(kFeatures, std::move(output), config),
        first_(Use(make("model.encoder.conv1"))),
        second_(Use(make("model.encoder.conv2"))),
        positions_(Use(make("model.encoder.embed_positions"))) {}

  at::Tensor Forward(const Pass& pass, const NamedTensors& values,
                     Tape* tape) override {
    const Pass frames = FramePass(pass, Spans(values));
    at::Tensor y = pass.kernels->Gelu(Convolve(frames, values).second);
    pass.kernels->Add((*positions_)(frames, frames.positions, tape), y);
    return y;
  }

  void Backward(const Pass& pass, const NamedTensors& values,
                at::Tensor d_output, Tape& tape,
                NamedTensors& /*gradients*/) override {
    kernels::Kernels& k = *pass.kernels;
    const Pass frames = FramePass(pass, Spans(values));
    at::Tensor unused;
    positions_->Backward(frames, frames.positions, d_output, tape, unused);
    const std::vector<int64_t> lengths = FrameCounts(values);
    const Convolved c = Convolve(frames, values);
    at::Tensor d;
    second_->Backward(frames, c.unfolded, k.GeluBackward(d_output, c.second),
                      tape, d);
    d = UnfoldBackward(d, lengths, kFramesPerPosition);
    first_->Backward(frames, Unfold(Features(frames, values), lengths, 1),
                     k.GeluBackward(d, c.first), tape, unused);
  }

  Footprint audio_footprint(int64_t /*stash_bytes*/) const override {
    return {.saved = positions_->footprint().saved,
            .scratch = 4 * (11 * width())};
  }

 private:
  // Each convolution's output before GELU, and the second's input.
  struct Convolved {
    at::Tensor first, unfolded, second;
  };

  static std::vector<int64_t> FrameCounts(const NamedTensors& values) {
    std::vector<int64_t> counts;
    for (const AttentionSpan& span : Spans(values)) {
      counts.push_back(kFramesPerPosition * span.key_count);
    }
    return counts;
  }

  static at::Tensor Features(const Pass& pass, const NamedTensors& values) {
    return pass.device().Upload(values.at(kFeatures));
  }

  Convolved Convolve(const Pass& frames, const NamedTensors& values) {
    const std::vector<int64_t> lengths = FrameCounts(values);
    Convolved c{(*first_)(frames, Unfold(Features(frames, values), lengths, 1),
                          nullptr)};
    c.unfolded =
        Unfold(frames.kernels->Gelu(c.first), lengths, kFramesPerPosition);
    c.second = (*second_)(frames, c.unfolded, nullptr);
    return c;
  }

  const std::unique_ptr<Layer> first_, second_, positions_;
};

class EncoderLayer final : public EncoderStage {
 public:
  EncoderLayer(const std::string& path, std::string input, std::string output,
               const Config& config, const LayerFactory& make)
      : EncoderStage(std::move(input), std::move(output), config),
        half_(config.encoder),
        self_(Use(std::make_unique<AttentionBranch>(
            path + ".self_attn", width() / half_.heads, make))),
        mlp_(Use(std::make_unique<MlpBranch>(path, make))) {}

  at::Tensor Forward(const Pass& pass, const NamedTensors& values,
                     Tape* tape) override {
    DocumentAttention attention = WithinClips(values);
    const Pass frames = Attending(FramePass(pass, Spans(values)), attention);
    return mlp_->Forward(
        frames, self_->Forward(frames, values.at(inputs()[0]), {}, tape), tape);
  }

  void Backward(const Pass& pass, const NamedTensors& values,
                at::Tensor d_output, Tape& tape,
                NamedTensors& gradients) override {
    DocumentAttention attention = WithinClips(values);
    const Pass frames = Attending(FramePass(pass, Spans(values)), attention);
    mlp_->Backward(frames, tape, d_output);
    self_->Backward(frames, nullptr, tape, d_output);
    pass.Add(std::move(d_output), gradients[inputs()[0]]);
  }

  Footprint audio_footprint(int64_t stash_bytes) const override {
    Footprint total = MlpFootprint(width(), half_, stash_bytes);
    total.saved += SavedByQuery(width(), half_, stash_bytes) +
                   2 * width() * stash_bytes + self_->SavedByQueryLayers() +
                   self_->SavedByKeyLayers() + mlp_->SavedByLayers();
    return total;
  }

 private:
  static DocumentAttention WithinClips(const NamedTensors& values) {
    std::vector<AttentionSpan> spans = Spans(values);
    for (AttentionSpan& span : spans) {
      span.query_begin = span.key_begin;
      span.query_count = span.key_count;
    }
    return {std::move(spans), /*causal=*/false};
  }

  const Half half_;
  const std::unique_ptr<AttentionBranch> self_;
  const std::unique_ptr<MlpBranch> mlp_;
};

class EncoderNorm final : public EncoderStage {
 public:
  EncoderNorm(std::string input, const Config& config, const LayerFactory& make)
      : EncoderStage(std::move(input), kEncoded, config),
        norm_(Use(make("model.encoder.layer_norm"))) {}

  at::Tensor Forward(const Pass& pass, const NamedTensors& values,
                     Tape* tape) override {
    return (*norm_)(FramePass(pass, Spans(values)), values.at(inputs()[0]),
                    tape);
  }

  void Backward(const Pass& pass, const NamedTensors& values,
                at::Tensor d_output, Tape& tape,
                NamedTensors& gradients) override {
    norm_->Backward(FramePass(pass, Spans(values)), values.at(inputs()[0]),
                    d_output, tape, gradients[inputs()[0]]);
  }

  Footprint audio_footprint(int64_t /*stash_bytes*/) const override {
    return {.scratch = 4 * width()};
  }

 private:
  const std::unique_ptr<Layer> norm_;
};

class TokenEmbedding final : public Stage {
 public:
  TokenEmbedding(std::string output, const Config& config,
                 const LayerFactory& make)
      : Stage({TokensName()}, std::move(output), config.hidden_size),
        tokens_(Use(make("model.decoder.embed_tokens"))),
        positions_(Use(make("model.decoder.embed_positions"))) {}

  at::Tensor Forward(const Pass& pass, const NamedTensors& values,
                     Tape* tape) override {
    at::Tensor y = (*tokens_)(pass, values.at(TokensName()), tape);
    pass.kernels->Add((*positions_)(pass, pass.positions, tape), y);
    return y;
  }

  void Backward(const Pass& pass, const NamedTensors& values,
                at::Tensor d_output, Tape& tape,
                NamedTensors& /*gradients*/) override {
    at::Tensor unused;
    positions_->Backward(pass, pass.positions, d_output, tape, unused);
    tokens_->Backward(pass, values.at(TokensName()), d_output, tape, unused);
  }

  Footprint footprint(int64_t /*stash_bytes*/) const override {
    return {.saved = tokens_->footprint().saved + positions_->footprint().saved,
            .scratch = 4 * width()};
  }

 private:
  const std::unique_ptr<Layer> tokens_, positions_;
};

}  // namespace

at::Tensor PackSpans(const std::vector<AttentionSpan>& spans) {
  std::vector<int64_t> numbers;
  for (const auto& [query_begin, query_count, key_begin, key_count] : spans) {
    numbers.insert(numbers.end(),
                   {query_begin, query_count, key_begin, key_count});
  }
  return ToTensor(numbers);
}

std::vector<AttentionSpan> Spans(const NamedTensors& values) {
  const absl::Span<int64_t> numbers = Elements<int64_t>(values.at(kSpans));
  std::vector<AttentionSpan> spans;
  for (size_t i = 0; i < numbers.size(); i += 4) {
    spans.push_back(
        {numbers[i], numbers[i + 1], numbers[i + 2], numbers[i + 3]});
  }
  return spans;
}

std::unique_ptr<Stage> MakeStem(std::string output, const Config& config,
                                const LayerFactory& make) {
  return std::make_unique<Stem>(std::move(output), config, make);
}

std::unique_ptr<Stage> MakeEncoderLayer(const std::string& path,
                                        std::string input, std::string output,
                                        const Config& config,
                                        const LayerFactory& make) {
  return std::make_unique<EncoderLayer>(path, std::move(input),
                                        std::move(output), config, make);
}

std::unique_ptr<Stage> MakeEncoderNorm(std::string input, const Config& config,
                                       const LayerFactory& make) {
  return std::make_unique<EncoderNorm>(std::move(input), config, make);
}

std::unique_ptr<Stage> MakeTokenEmbedding(std::string output,
                                          const Config& config,
                                          const LayerFactory& make) {
  return std::make_unique<TokenEmbedding>(std::move(output), config, make);
}

DecoderLayer::DecoderLayer(const std::string& path, std::string input,
                           std::string output, const Config& config,
                           const LayerFactory& make)
    : Stage({std::move(input), kEncoded, kSpans}, std::move(output),
            config.hidden_size),
      half_(config.decoder),
      self_(Use(std::make_unique<AttentionBranch>(
          path + ".self_attn", width() / half_.heads, make))),
      across_(Use(std::make_unique<AttentionBranch>(
          path + ".encoder_attn", width() / half_.heads, make))),
      mlp_(Use(std::make_unique<MlpBranch>(path, make))) {}

void DecoderLayer::ProjectAudio(const Pass& pass, const NamedTensors& values,
                                NamedTensors& projected) {
  const kernels::Qkv audio = across_->Project(FramePass(pass, Spans(values)),
                                              values.at(kEncoded), nullptr);
  projected[output() + ".key"] = audio.key;
  projected[output() + ".value"] = audio.value;
}

at::Tensor DecoderLayer::Forward(const Pass& pass, const NamedTensors& values,
                                 Tape* tape) {
  const std::vector<AttentionSpan> spans = Spans(values);
  const kernels::Qkv audio =
      values.contains(kEncoded)
          ? across_->Project(FramePass(pass, spans), values.at(kEncoded), tape)
          : kernels::Qkv{.key = values.at(output() + ".key"),
                         .value = values.at(output() + ".value")};
  DocumentAttention attention(spans, /*causal=*/false);
  at::Tensor x = self_->Forward(pass, values.at(inputs()[0]), {}, tape);
  x = across_->Forward(Attending(pass, attention), x, audio, tape);
  return mlp_->Forward(pass, x, tape);
}

void DecoderLayer::Backward(const Pass& pass, const NamedTensors& values,
                            at::Tensor d_output, Tape& tape,
                            NamedTensors& gradients) {
  const std::vector<AttentionSpan> spans = Spans(values);
  const Pass frames = FramePass(pass, spans);
  const AttentionBranch::Audio audio{frames, values.at(kEncoded),
                                     gradients[kEncoded]};
  DocumentAttention attention(spans, /*causal=*/false);
  mlp_->Backward(pass, tape, d_output);
  across_->Backward(Attending(pass, attention), &audio, tape, d_output);
  self_->Backward(pass, nullptr, tape, d_output);
  pass.Add(std::move(d_output), gradients[inputs()[0]]);
}

Footprint DecoderLayer::footprint(int64_t stash_bytes) const {
  Footprint total = MlpFootprint(width(), half_, stash_bytes);
  total.saved += 2 * SavedByQuery(width(), half_, stash_bytes) +
                 (2 * stash_bytes + 4) * width() + self_->SavedByQueryLayers() +
                 self_->SavedByKeyLayers() + across_->SavedByQueryLayers() +
                 mlp_->SavedByLayers();
  return total;
}

Footprint DecoderLayer::audio_footprint(int64_t stash_bytes) const {
  // Keys and values, and in backward their gradients.
  return {.saved = 2 * width() * stash_bytes + across_->SavedByKeyLayers(),
          .scratch = 2 * width() * (stash_bytes == 4 ? 4 : 8)};
}

}  // namespace temper::models::whisper
