// Gemma 4's per-layer embeddings: one stage computes a short input for each
// layer from each token, and a branch of every layer reads its own.

#include <cmath>
#include <utility>
#include <vector>

#include "models/components/block.h"

namespace temper::models {
namespace {

using at::Tensor;
using kernels::Gate;

// (norm(projection(x) / sqrt(hidden)) + embedding(token) * sqrt(size)) /
// sqrt(2), where the norm takes each layer's part on its own.
class PerLayerInputs final : public Stage {
 public:
  PerLayerInputs(std::string embeddings, const ModelSpec& spec,
                 ModelBuilder& builder)
      : Stage({std::move(embeddings), TokensName()},
              std::ssize(spec.layers) * spec.per_layer_size),
        size_(spec.per_layer_size),
        projection_scale_(1 / std::sqrt(spec.hidden_size)),
        embedding_(builder.Leaf({.path = spec.path + ".embed_tokens_per_layer",
                                 .class_name = "Embedding",
                                 .kind = ModuleKind::kEmbedding,
                                 .padding_index = spec.pad_token_id},
                                {spec.per_layer_vocab_size, width()},
                                builder.Normal())),
        projection_(builder.Linear(spec.path, "per_layer_model_projection",
                                   spec.hidden_size, width(), /*bias=*/false)),
        norm_(builder.Norm(spec.path,
                           spec.final_norm.Named("per_layer_projection_norm"),
                           size_)) {}

  Tensor Forward(const Pass& pass, const NamedTensors& values,
                 Tape* tape) override {
    const Tensor projected = (*projection_)(pass, values.at(inputs()[0]), tape)
                                 .mul_(projection_scale_);
    if (tape) tape->Save(this, {pass.kernels->Downcast(projected)});
    Tensor y = (*embedding_)(pass, values.at(TokensName()), tape)
                   .mul_(std::sqrt(size_));
    pass.kernels->Add(
        (*norm_)(pass, InRowsOf(size_, projected), tape).view_as(y), y);
    return y.mul_(std::sqrt(0.5));
  }

  void Backward(const Pass& pass, const NamedTensors& values, Tensor d_output,
                Tape& tape, NamedTensors& gradients) override {
    d_output.mul_(std::sqrt(0.5));
    Tensor d;
    norm_->Backward(pass,
                    InRowsOf(size_, pass.kernels->Restore(tape.Take(this)[0])),
                    InRowsOf(size_, d_output), tape, d);
    projection_->Backward(pass, values.at(inputs()[0]),
                          d.view_as(d_output).mul_(projection_scale_), tape,
                          gradients[inputs()[0]]);
    embedding_->Backward(pass, values.at(TokensName()),
                         d_output.mul_(std::sqrt(size_)), tape, d);
  }

  StageFootprint footprint(int64_t saved_bytes) const override {
    return {{.saved = width() * saved_bytes +
                      SavedBy({embedding_.get(), projection_.get()}),
             .scratch = width() * (12 - saved_bytes)}};
  }

 private:
  const int64_t size_;
  const double projection_scale_;
  const std::unique_ptr<Layer> embedding_, projection_, norm_;
};

class PerLayerInput final : public Component {
 public:
  PerLayerInput(const PerLayerInputSpec& spec, const std::string& parent,
                ModelBuilder& builder)
      : inputs_(builder.per_layer_inputs),
        size_(builder.spec().per_layer_size),
        first_column_(spec.layer * size_),
        all_columns_(std::ssize(builder.spec().layers) * size_),
        gate_(builder.Linear(parent, "per_layer_input_gate",
                             builder.hidden_size(), size_, /*bias=*/false)),
        output_(builder.Linear(parent, "per_layer_projection", size_,
                               builder.hidden_size(), /*bias=*/false)) {}

  std::string side_input() const override { return inputs_; }

  Tensor Forward(const Pass& pass, const Tensor& x, const Tensor& side,
                 Tape* tape, const Tensor& addend) override {
    kernels::Kernels& k = *pass.kernels;
    const Tensor gate = (*gate_)(pass, x, tape);
    // The stage's inputs are kept in any case, so this view costs nothing.
    const Tensor own = side.narrow(1, first_column_, size_);
    if (tape) tape->Save(this, {k.Downcast(gate), own});
    return output_->Forward(pass, k.Glu(Gate::kGeluTanh, gate, own), tape,
                            addend);
  }

  Tensor Backward(const Pass& pass, Input input, const Tensor& d_y, Tape& tape,
                  Tensor& d_side) override {
    kernels::Kernels& k = *pass.kernels;
    const std::vector<Tensor> saved = tape.Take(this);
    if (!d_side.defined()) d_side = d_y.new_zeros({d_y.size(0), all_columns_});
    // These two are overwritten by their gradients. No other layer has a part
    // in these columns.
    const Tensor gate = k.Restore(saved[0]);
    const Tensor own = d_side.narrow(1, first_column_, size_).copy_(saved[1]);
    Tensor d;
    output_->Backward(pass, k.Glu(Gate::kGeluTanh, gate, own), d_y, tape, d);
    k.GluBackward(Gate::kGeluTanh, std::exchange(d, {}), gate, own);
    gate_->Backward(pass, input(), gate, tape, d);
    return d;
  }

  StageFootprint footprint(int64_t saved_bytes) const override {
    return {
        {.saved = size_ * saved_bytes + SavedBy({gate_.get(), output_.get()}),
         .scratch = 4 * all_columns_ + 8 * size_}};
  }

 private:
  const std::string inputs_;
  const int64_t size_;
  const int64_t first_column_;
  const int64_t all_columns_;
  const std::unique_ptr<Layer> gate_, output_;
};

}  // namespace

std::unique_ptr<Stage> MakePerLayerInputs(std::string embeddings,
                                          ModelBuilder& builder) {
  return std::make_unique<PerLayerInputs>(std::move(embeddings), builder.spec(),
                                          builder);
}

std::unique_ptr<Component> MakeComponent(const PerLayerInputSpec& spec,
                                         const std::string& parent,
                                         ModelBuilder& builder) {
  return std::make_unique<PerLayerInput>(spec, parent, builder);
}

}  // namespace temper::models
