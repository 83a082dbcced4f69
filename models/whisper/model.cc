#include "models/whisper/model.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "ATen/ops/empty.h"
#include "absl/strings/str_cat.h"
#include "base/random.h"
#include "models/components/block.h"
#include "models/whisper/features.h"

namespace temper::models::whisper {
namespace {

using at::Tensor;
using kernels::AttentionSpan;

// The name of the input with the features: fp32 [frames, mel bins], on the CPU.
constexpr const char* kFeatures = "features";
// The name of the input that has a span for each clip, from its document's
// tokens to its encoder positions.
constexpr const char* kSpans = "spans";

Tensor PackSpans(const std::vector<AttentionSpan>& spans) {
  Tensor packed = at::empty({std::ssize(spans), 4}, at::kLong);
  std::ranges::copy(spans, static_cast<AttentionSpan*>(packed.data_ptr()));
  return packed;
}

std::vector<AttentionSpan> Spans(const NamedTensors& values) {
  static_assert(sizeof(AttentionSpan) == 4 * sizeof(int64_t));
  const auto* first = static_cast<AttentionSpan*>(values.at(kSpans).data_ptr());
  return {first, first + values.at(kSpans).size(0)};
}

// Returns the pass over the encoder's positions. Each clip uses its document's
// adapter, and derives its dropout keys from the document's first token.
Pass EncoderPass(const Pass& pass, const NamedTensors& values) {
  Pass encoder{.kernels = pass.kernels};
  std::vector<int32_t> positions;
  std::vector<int64_t> keys;
  for (const AttentionSpan& span : Spans(values)) {
    for (int32_t i = 0; i < span.key_count; ++i) positions.push_back(i);
    if (!pass.adapters.empty()) {
      encoder.adapters.resize(positions.size(),
                              pass.adapters[span.query_begin]);
    }
    if (!pass.dropout_keys.defined()) continue;
    const RandomKey key(Elements<int64_t>(pass.dropout_keys)[span.query_begin]);
    for (int64_t i = 0; i < span.key_count; ++i) {
      keys.push_back(static_cast<int64_t>(key.Bits(i)));
    }
  }
  encoder.positions = ToTensor(positions);
  if (pass.dropout_keys.defined()) encoder.dropout_keys = ToTensor(keys);
  return encoder;
}

// Runs a stage in the context that Whisper gives it. If `encoded` is empty, the
// stage is in the encoder and runs over its positions. Otherwise it is in the
// decoder, and can attend to the value of that name.
class AudioStage final : public Stage {
 public:
  AudioStage(std::unique_ptr<Stage> inner, const std::string& encoded)
      : Stage(encoded.empty() ? Names{inner->inputs()[0], kSpans}
                              : Names{inner->inputs()[0], kSpans, encoded},
              inner->width()),
        inner_(std::move(inner)),
        encoded_(encoded) {}

  Tensor Forward(const Pass& pass, const NamedTensors& values,
                 Tape* tape) override {
    // Decoding has set up its own context.
    if (pass.encoder != nullptr) return inner_->Forward(pass, values, tape);
    DocumentAttention attention = Attention(values);
    EncoderOutput encoder{.attention = &attention};
    return inner_->Forward(InnerPass(pass, values, encoder), values, tape);
  }

  void Backward(const Pass& pass, const NamedTensors& values, Tensor d_output,
                Tape& tape, NamedTensors& gradients) override {
    DocumentAttention attention = Attention(values);
    EncoderOutput encoder{.attention = &attention};
    if (!over_audio()) encoder.gradient = &gradients[encoded_];
    inner_->Backward(InnerPass(pass, values, encoder), values,
                     std::move(d_output), tape, gradients);
  }

  bool over_audio() const override { return encoded_.empty(); }

  StageFootprint footprint(int64_t saved_bytes) const override {
    const StageFootprint own = inner_->footprint(saved_bytes);
    if (!over_audio()) return own;
    // Adds the gradient of the output, which callers count only for tokens.
    return {.audio = {own.token.saved, own.token.scratch + 4 * width()}};
  }

 private:
  using Names = std::vector<std::string>;

  // The keys are a clip's positions. In the encoder, so are the queries.
  DocumentAttention Attention(const NamedTensors& values) const {
    std::vector<AttentionSpan> spans = Spans(values);
    for (AttentionSpan& s : spans) {
      if (over_audio())
        s = {s.key_begin, s.key_count, s.key_begin, s.key_count};
    }
    return DocumentAttention(std::move(spans));
  }

  // Completes `encoder`, which the result may point to.
  Pass InnerPass(Pass pass, const NamedTensors& values,
                 EncoderOutput& encoder) const {
    encoder.pass = EncoderPass(pass, values);
    encoder.pass.attention = encoder.attention;
    if (over_audio()) return encoder.pass;
    encoder.states = values.at(encoded_);
    pass.encoder = &encoder;
    return pass;
  }

  const std::unique_ptr<Stage> inner_;
  const std::string encoded_;
};

constexpr int kTaps = 3;

// For each clip and each tap of the convolution, calls visit(rows of `x`, their
// places in `unfolded`). The last tap comes first, so that the gradient of an
// element of `x` is summed in order of time.
template <typename Visit>
void ForEachTap(const Tensor& x, const Tensor& unfolded,
                absl::Span<const int64_t> lengths, int stride, Visit visit) {
  const Tensor taps = unfolded.unflatten(1, {x.size(1), kTaps});
  int64_t begin = 0;
  for (const int64_t length : lengths) {
    const Tensor run = x.narrow(0, begin, length);
    const Tensor rows = taps.narrow(0, begin / stride, length / stride);
    for (int tap = kTaps; tap-- > 0;) {
      // Row r reads time r * stride + tap - 1, if the clip has it.
      const int64_t first = tap == 0 ? 1 : 0;
      const Tensor times =
          run.slice(0, first * stride + tap - 1, length, stride);
      const Tensor uses = rows.select(2, tap).slice(0, first);
      const int64_t count = std::min(times.size(0), uses.size(0));
      visit(times.narrow(0, 0, count), uses.narrow(0, 0, count));
    }
    begin += length;
  }
}

// Turns a convolution into a matmul (im2col). `x` is [rows, channels], in clips
// of `lengths` that are each padded with zeros. Element (t, 3 c + k) of the
// result is element (stride t + k - 1, c) of the clip. Requires lengths that
// `stride` divides.
Tensor Unfold(const Tensor& x, absl::Span<const int64_t> lengths, int stride) {
  Tensor unfolded = x.new_zeros({x.size(0) / stride, x.size(1) * kTaps});
  ForEachTap(
      x, unfolded, lengths, stride,
      [](const Tensor& values, const Tensor& tap) { tap.copy_(values); });
  return unfolded;
}

Tensor UnfoldBackward(const Tensor& d_unfolded,
                      absl::Span<const int64_t> lengths, int stride) {
  Tensor d_x = d_unfolded.new_zeros(
      {d_unfolded.size(0) * stride, d_unfolded.size(1) / kTaps});
  ForEachTap(d_x, d_unfolded, lengths, stride,
             [](const Tensor& sums, const Tensor& tap) { sums.add_(tap); });
  return d_x;
}

// The encoder's first stage: two convolutions, plus the position embeddings.
// Saves nothing: it is cheap and seldom trains, so backward recomputes it.
class Stem final : public Stage {
 public:
  Stem(const AudioEncoderSpec& spec, ModelBuilder& builder)
      : Stage({kFeatures}, builder.hidden_size()),
        first_(builder.Leaf({"model.encoder.conv1", "Conv1d"},
                            {width(), spec.mel_bins, kTaps}, builder.Normal(),
                            /*bias=*/true)),
        second_(builder.Leaf({"model.encoder.conv2", "Conv1d"},
                             {width(), width(), kTaps}, builder.Normal(),
                             /*bias=*/true)),
        positions_(builder.Leaf({"model.encoder.embed_positions", "Embedding",
                                 ModuleKind::kEmbedding},
                                {spec.max_positions, width()},
                                builder.Normal())) {
    // In a trained model these are sinusoids.
    builder.fixed.emplace_back("model.encoder.embed_positions.weight");
  }

  Tensor Forward(const Pass& pass, const NamedTensors& values,
                 Tape* tape) override {
    Tensor y = pass.kernels->Gelu(Convolve(pass, values).second);
    pass.kernels->Add((*positions_)(pass, pass.positions, tape), y);
    return y;
  }

  void Backward(const Pass& pass, const NamedTensors& values, Tensor d_output,
                Tape& tape, NamedTensors& /*gradients*/) override {
    kernels::Kernels& k = *pass.kernels;
    Tensor unused;
    positions_->Backward(pass, pass.positions, d_output, tape, unused);
    const Convolved c = Convolve(pass, values);
    Tensor d;
    second_->Backward(pass, c.unfolded, k.GeluBackward(d_output, c.second),
                      tape, d);
    d = UnfoldBackward(d, FrameCounts(pass), kFramesPerPosition);
    first_->Backward(pass, UnfoldedFeatures(pass, values),
                     k.GeluBackward(d, c.first), tape, unused);
  }

  StageFootprint footprint(int64_t /*saved_bytes*/) const override {
    return {{positions_->footprint().saved, 4 * (10 * width())}};
  }

 private:
  // Each convolution's output before GELU, and the second one's input.
  struct Convolved {
    Tensor first, unfolded, second;
  };

  static std::vector<int64_t> FrameCounts(const Pass& pass) {
    std::vector<int64_t> counts;
    for (const int32_t position : Elements<int32_t>(pass.positions)) {
      if (position == 0) counts.push_back(0);
      counts.back() += kFramesPerPosition;
    }
    return counts;
  }

  static Tensor UnfoldedFeatures(const Pass& pass, const NamedTensors& values) {
    const Tensor features = pass.device().Upload(values.at(kFeatures));
    return Unfold(features, FrameCounts(pass), /*stride=*/1);
  }

  Convolved Convolve(const Pass& pass, const NamedTensors& values) {
    Convolved c{(*first_)(pass, UnfoldedFeatures(pass, values), nullptr)};
    c.unfolded = Unfold(pass.kernels->Gelu(c.first), FrameCounts(pass),
                        kFramesPerPosition);
    c.second = (*second_)(pass, c.unfolded, nullptr);
    return c;
  }

  const std::unique_ptr<Layer> first_, second_, positions_;
};

// The sum of the token embeddings and the learned position embeddings.
class DecoderEmbedding final : public Stage {
 public:
  DecoderEmbedding(const ModelSpec& spec, ModelBuilder& builder)
      : Stage({TokensName()}, spec.hidden_size),
        tokens_(builder.TokenEmbedding("model.decoder.embed_tokens")),
        positions_(
            builder.Leaf({"model.decoder.embed_positions",
                          "WhisperPositionalEmbedding", ModuleKind::kEmbedding},
                         {spec.max_positions, width()}, builder.Normal())) {}

  Tensor Forward(const Pass& pass, const NamedTensors& values,
                 Tape* tape) override {
    Tensor y = (*tokens_)(pass, values.at(TokensName()), tape);
    pass.kernels->Add((*positions_)(pass, pass.positions, tape), y);
    return y;
  }

  void Backward(const Pass& pass, const NamedTensors& values, Tensor d_output,
                Tape& tape, NamedTensors& /*gradients*/) override {
    Tensor unused;
    positions_->Backward(pass, pass.positions, d_output, tape, unused);
    tokens_->Backward(pass, values.at(TokensName()), d_output, tape, unused);
  }

  StageFootprint footprint(int64_t /*saved_bytes*/) const override {
    return {
        {.saved = tokens_->footprint().saved + positions_->footprint().saved,
         .scratch = 4 * width()}};
  }

 private:
  const std::unique_ptr<Layer> tokens_, positions_;
};

}  // namespace

void Build(const ModelSpec& spec, ModelBuilder& builder) {
  const int64_t width = spec.hidden_size;
  const auto norm = [&](const std::string& x, const std::string& parent) {
    return MakeLayerStage(x, width,
                          builder.Norm(parent, spec.final_norm, width));
  };
  const auto encode = [&](std::unique_ptr<Stage> stage) {
    return builder.Append(std::make_unique<AudioStage>(std::move(stage), ""));
  };
  builder.Container("", "", spec.token_class);
  builder.Container("", "model", "WhisperModel");

  const std::string encoder =
      builder.Container("model", "encoder", "WhisperEncoder");
  std::string x = encode(std::make_unique<Stem>(*spec.encoder, builder));
  std::string layers = builder.Container(encoder, "layers", "ModuleList");
  for (size_t i = 0; i < spec.encoder->layers.size(); ++i) {
    x = encode(MakeBlock(spec.encoder->layers[i], layers, absl::StrCat(i), x,
                         builder));
  }
  const std::string encoded = encode(norm(x, encoder));

  const std::string decoder =
      builder.Container("model", "decoder", "WhisperDecoder");
  x = builder.Append(std::make_unique<DecoderEmbedding>(spec, builder));
  layers = builder.Container(decoder, "layers", "ModuleList");
  for (size_t i = 0; i < spec.layers.size(); ++i) {
    x = builder.Append(std::make_unique<AudioStage>(
        MakeBlock(spec.layers[i], layers, absl::StrCat(i), x, builder),
        encoded));
  }
  builder.model.outputs = {builder.Append(norm(x, decoder))};
  builder.Head("proj_out", spec.vocab_size, spec.tied);
}

NamedTensors AudioInputs(absl::Span<const std::vector<float>> features,
                         absl::Span<const int64_t> lengths, int64_t mel_bins) {
  std::vector<AttentionSpan> spans;
  int64_t tokens = 0;
  int64_t positions = 0;
  for (size_t i = 0; i < features.size(); ++i) {
    const int64_t count =
        std::ssize(features[i]) / mel_bins / kFramesPerPosition;
    spans.push_back({tokens, lengths[i], positions, count});
    tokens += lengths[i];
    positions += count;
  }
  const Tensor packed =
      at::empty({kFramesPerPosition * positions, mel_bins}, at::kFloat);
  float* out = packed.data_ptr<float>();
  for (const std::vector<float>& clip : features)
    out = std::ranges::copy(clip, out).out;
  return {{kFeatures, packed}, {kSpans, PackSpans(spans)}};
}

Decoding::Decoding(const Model& model, kernels::Kernels& kernels,
                   absl::Span<const std::vector<float>> features,
                   int64_t mel_bins, std::vector<int> adapters) {
  const Stages stages = model.stages;
  const size_t encoder_stages = std::ranges::count_if(
      stages, [](const auto& stage) { return stage->over_audio(); });
  decoder_ = stages.subspan(encoder_stages);
  // Each clip gets a document of one token, which carries its adapter.
  const Pass pass{.kernels = &kernels, .adapters = std::move(adapters)};
  NamedTensors inputs =
      AudioInputs(features, std::vector<int64_t>(features.size(), 1), mel_bins);
  clips_ = Spans(inputs);
  encoder_.pass = EncoderPass(pass, inputs);
  encoder_.states =
      Infer(stages.first(encoder_stages), pass, std::move(inputs));
}

Tensor Decoding::HiddenStates(
    Pass pass, absl::Span<const int32_t> tokens,
    absl::Span<const DecodeCache::Chunk> chunks) const {
  std::vector<AttentionSpan> spans;
  int64_t begin = 0;
  for (const auto [clip, count, following] : chunks) {
    spans.push_back({std::exchange(begin, begin + count), count,
                     clips_[clip].key_begin, clips_[clip].key_count});
  }
  DocumentAttention attention(std::move(spans));
  EncoderOutput encoder = encoder_;
  encoder.attention = &attention;
  encoder.cache = &cache_;
  pass.encoder = &encoder;
  return Infer(decoder_, pass, {{TokensName(), ToTensor(tokens)}});
}

}  // namespace temper::models::whisper
