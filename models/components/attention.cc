// Multi-head attention with grouped queries, and the stage for keys and values
// that several layers share.

#include <utility>
#include <vector>

#include "ATen/ops/cat.h"
#include "models/attention_backend.h"
#include "models/components/block.h"
#include "models/components/qkv_projection.h"
#include "models/decode_cache.h"

namespace temper::models {
namespace {

using at::Tensor;
using kernels::Gate;
using Parts = QkvProjection::Parts;

// The layers that share keys and values get them side by side, in one tensor.
Tensor Joined(const kernels::Qkv& qkv) {
  return at::cat({qkv.key, qkv.value}, 1);
}

void Split(const Tensor& joined, kernels::Qkv& qkv) {
  const std::vector<Tensor> halves = joined.chunk(2, 1);
  qkv.key = halves[0].contiguous();
  qkv.value = halves[1].contiguous();
}

class Attention final : public Component {
 public:
  Attention(const AttentionSpec& spec, const std::string& parent,
            ModelBuilder& builder)
      : options_{.head_dim = spec.head_dim,
                 .causal = spec.causal,
                 .window = spec.window,
                 .scale = spec.scale},
        gated_(spec.output_gate),
        query_width_(spec.num_heads * spec.head_dim),
        key_width_(spec.num_kv_heads * spec.head_dim) {
    const std::string path =
        builder.Container(parent, spec.name, spec.class_name);
    if (spec.sinks) {
      sinks_ = builder.Declare({path, spec.class_name, ModuleKind::kHolder},
                               {{"sinks", {spec.num_heads}, builder.Normal()}});
    }
    const auto declare_output = [&] {
      output_ = builder.Linear(path, spec.output_name, query_width_,
                               builder.hidden_size(), spec.output_bias);
    };
    if (spec.kv_source == KvSource::kEncoder) {
      from_encoder_ = std::make_unique<QkvProjection>(
          spec, Parts::kKeysAndValues, path, builder);
    } else if (spec.kv_source != KvSource::kOwn) {
      shared_kv_ = builder.shared_kv.at(spec.window);
    }
    if (spec.fused) declare_output();
    own_ = std::make_unique<QkvProjection>(
        spec, spec.kv_source == KvSource::kOwn ? Parts::kAll : Parts::kQueries,
        path, builder);
    if (!spec.fused) declare_output();
    own_->DeclareNormsAndRope(path, builder);
  }

  std::string side_input() const override {
    return shared_kv_ ? shared_kv_->output() : "";
  }

  Tensor Forward(const Pass& pass, const Tensor& x, const Tensor& side,
                 Tape* tape, const Tensor& addend) override {
    kernels::Kernels& k = *pass.kernels;
    auto [qkv, gate] = own_->Forward(pass, x, tape);
    if (shared_kv_) Split(side, qkv);
    if (from_encoder_) {
      TakeFromEncoder(*pass.encoder, tape, qkv);
    } else if (pass.cache != nullptr) {
      const void* owner = shared_kv_;
      pass.cache->AppendKeysAndValues(pass, owner ? owner : this, qkv);
    }
    qkv.sinks = Sinks();
    const Tensor heads = Backend(pass).Forward(pass, options_, qkv, tape);
    const Tensor rounded = k.Downcast(heads);
    if (tape) tape->Save(&output_, {rounded});
    if (tape && gated_) tape->Save(&gated_, {k.Downcast(gate)});
    return output_->Forward(
        pass, gated_ ? k.Glu(Gate::kSigmoid, gate, heads) : rounded, tape,
        addend);
  }

  Tensor Backward(const Pass& pass, Input input, const Tensor& d_y, Tape& tape,
                  Tensor& d_side) override {
    QkvProjection::Heads d;
    d.qkv = Backend(pass).Backward(
        pass, options_, Sinks(), OutputBackward(pass, d_y, tape, d.gate), tape);
    if (AnyTrains({sinks_.get()})) {
      pass.kernels->Add(d.qkv.sinks, sinks_->parameters()[0]->gradient);
    }
    if (shared_kv_) pass.Add(Joined(d.qkv), d_side);
    kernels::Qkv d_elsewhere;
    if (shared_kv_ || from_encoder_) {
      std::swap(d.qkv.key, d_elsewhere.key);
      std::swap(d.qkv.value, d_elsewhere.value);
    }
    Tensor d_x;
    own_->Backward(pass, input, std::move(d), tape, d_x);
    if (from_encoder_) {
      const EncoderOutput& encoder = *pass.encoder;
      from_encoder_->Backward(
          encoder.pass, [&] { return encoder.states; }, {d_elsewhere}, tape,
          *encoder.gradient);
    }
    return d_x;
  }

  StageFootprint footprint(int64_t saved_bytes) const override {
    // The backend saves its inputs, its output and a logsumexp for each head.
    // The output projection saves that output too, which is a second copy if
    // saving converts it.
    const int64_t gates = gated_ ? 1 : 0;
    const int64_t copies = (saved_bytes == 4 ? 2 : 3) + gates;
    // In backward, a saved element gets a gradient and perhaps an fp32 copy.
    const int64_t backward_bytes = saved_bytes == 4 ? 4 : 8;
    const Footprint queries{copies * query_width_ * saved_bytes +
                                4 * query_width_ / options_.head_dim +
                                own_->Saved(saved_bytes) +
                                SavedBy({output_.get()}),
                            (2 + gates) * query_width_ * backward_bytes};
    Footprint keys{2 * key_width_ * saved_bytes,
                   2 * key_width_ * backward_bytes};
    if (!from_encoder_) {
      return {{queries.saved + keys.saved, queries.scratch + keys.scratch}};
    }
    keys.saved += from_encoder_->Saved(saved_bytes);
    return {.token = queries, .audio = keys};
  }

 private:
  AttentionBackend& Backend(const Pass& pass) const {
    return from_encoder_ ? *pass.encoder->attention : *pass.attention;
  }

  Tensor Sinks() const {
    return sinks_ ? sinks_->parameters()[0]->value : Tensor();
  }

  void TakeFromEncoder(const EncoderOutput& encoder, Tape* tape,
                       kernels::Qkv& qkv) const {
    kernels::Qkv fresh;
    kernels::Qkv& kv = encoder.cache ? (*encoder.cache)[this] : fresh;
    if (!kv.key.defined()) {
      kv = from_encoder_->Forward(encoder.pass, encoder.states, tape).qkv;
    }
    qkv.key = kv.key;
    qkv.value = kv.value;
  }

  // Returns the gradient of the heads' outputs, and sets that of their gate.
  Tensor OutputBackward(const Pass& pass, const Tensor& d_y, Tape& tape,
                        Tensor& d_gate) {
    kernels::Kernels& k = *pass.kernels;
    Tensor heads = tape.Take(&output_)[0];
    Tensor d_input;
    if (!gated_) {
      output_->Backward(pass, heads, d_y, tape, d_input);
      return d_input;
    }
    heads = k.Restore(heads);
    d_gate = k.Restore(tape.Take(&gated_)[0]);
    output_->Backward(pass, k.Glu(Gate::kSigmoid, d_gate, heads), d_y, tape,
                      d_input);
    // The backend still needs `heads`.
    Tensor d_heads = heads.clone();
    k.GluBackward(Gate::kSigmoid, d_input, d_gate, d_heads);
    return d_heads;
  }

  const kernels::AttentionOptions options_;
  const bool gated_;
  const int64_t query_width_;
  const int64_t key_width_;
  std::unique_ptr<QkvProjection> own_;
  // At most one is set. It then gives the keys and values.
  std::unique_ptr<QkvProjection> from_encoder_;
  const Stage* shared_kv_ = nullptr;
  // `sinks_` may be null.
  std::unique_ptr<Layer> sinks_, output_;
};

class SharedKv final : public Stage {
 public:
  SharedKv(const AttentionSpec& spec, const std::string& path,
           std::string input, std::unique_ptr<Layer> pre_norm,
           ModelBuilder& builder)
      : Stage({std::move(input)}, 2 * spec.num_kv_heads * spec.head_dim),
        input_width_(builder.hidden_size()),
        pre_norm_(std::move(pre_norm)),
        projection_(spec, Parts::kKeysAndValues, path, builder) {
    projection_.DeclareNormsAndRope(path, builder);
  }

  Tensor Forward(const Pass& pass, const NamedTensors& values,
                 Tape* tape) override {
    return Joined(projection_.Forward(pass, Normed(pass, values), tape).qkv);
  }

  void Backward(const Pass& pass, const NamedTensors& values, Tensor d_output,
                Tape& tape, NamedTensors& gradients) override {
    QkvProjection::Heads d;
    Split(d_output, d.qkv);
    Tensor& d_x = gradients[inputs()[0]];
    Tensor d_normed;
    projection_.Backward(
        pass, [&] { return Normed(pass, values); }, std::move(d), tape,
        pre_norm_ ? d_normed : d_x);
    if (pre_norm_) {
      pre_norm_->Backward(pass, values.at(inputs()[0]), d_normed, tape, d_x);
    }
  }

  StageFootprint footprint(int64_t saved_bytes) const override {
    return {{projection_.Saved(saved_bytes), 8 * (width() + input_width_)}};
  }

 private:
  Tensor Normed(const Pass& pass, const NamedTensors& values) const {
    const Tensor& x = values.at(inputs()[0]);
    return pre_norm_ ? (*pre_norm_)(pass, x, nullptr) : x;
  }

  const int64_t input_width_;
  const std::unique_ptr<Layer> pre_norm_;
  QkvProjection projection_;
};

}  // namespace

std::unique_ptr<Component> MakeComponent(const AttentionSpec& spec,
                                         const std::string& parent,
                                         ModelBuilder& builder) {
  return std::make_unique<Attention>(spec, parent, builder);
}

std::unique_ptr<Stage> MakeSharedKv(const AttentionSpec& spec,
                                    const std::string& parent,
                                    std::string input,
                                    std::unique_ptr<Layer> pre_norm,
                                    ModelBuilder& builder) {
  return std::make_unique<SharedKv>(
      spec, builder.Container(parent, spec.name, spec.class_name),
      std::move(input), std::move(pre_norm), builder);
}

}  // namespace temper::models
