#include "models/layer.h"

#include "absl/log/check.h"
#include "absl/log/log.h"
#include "models/decode_cache.h"

namespace temper::models {
namespace {

using at::Tensor;

class PlainLayer : public Layer {
 public:
  PlainLayer(const Module& module, Parameter* weight, Parameter* bias)
      : module_(module), weight_(weight), bias_(bias) {}

  std::vector<Parameter*> parameters() const override {
    if (bias_ == nullptr) return {weight_};
    return {weight_, bias_};
  }

 protected:
  Tensor bias() const { return bias_ ? bias_->value : Tensor(); }
  void BiasBackward(const Pass& pass, const Tensor& d_y) const {
    if (bias_ != nullptr) pass.kernels->AddRows(d_y, bias_->gradient);
  }

  const Module module_;
  Parameter* const weight_;
  Parameter* const bias_;
};

// Also serves as a convolution, whose input the caller has unfolded into rows.
class Linear final : public PlainLayer {
 public:
  Linear(const Module& module, Parameter* weight, Parameter* bias)
      : PlainLayer(module, weight, bias) {
    if (!convolves()) weight->product = Parameter::Product::kTransposed;
  }

  Tensor Forward(const Pass& pass, const Tensor& x, Tape* /*tape*/,
                 const Tensor& addend) override {
    return pass.Matmul({{x, Weight(/*backward=*/false).Transposed()}},
                       {.bias = bias(), .addend = addend});
  }

  void Backward(const Pass& pass, const Tensor& x, const Tensor& d_y,
                Tape& /*tape*/, Tensor& d_x) override {
    if (weight_->trainable) {
      Tensor gradient = weight_->gradient.flatten(1);
      pass.AddMatmul({{d_y.t(), {x}}}, gradient);
    }
    BiasBackward(pass, d_y);
    pass.AddMatmul({{d_y, Weight(/*backward=*/true)}}, d_x);
  }

 private:
  bool convolves() const { return weight_->spec.shape.size() > 2; }

  kernels::Matrix Weight(bool backward) const {
    if (convolves()) return {weight_->value.flatten(1)};
    return backward ? weight_->matrix_for_backward() : weight_->matrix();
  }
};

class Norm final : public PlainLayer {
 public:
  using PlainLayer::PlainLayer;

  Tensor Forward(const Pass& pass, const Tensor& x, Tape* /*tape*/,
                 const Tensor& /*addend*/) override {
    return pass.kernels->Normalize(x, Settings());
  }

  void Backward(const Pass& pass, const Tensor& x, const Tensor& d_y,
                Tape& /*tape*/, Tensor& d_x) override {
    BiasBackward(pass, d_y);
    d_x = pass.kernels->NormalizeBackward(d_y, x, Settings(), d_x,
                                          weight_->gradient);
  }

 private:
  kernels::Norm Settings() const {
    Tensor gain = weight_->value;
    if (module_.gain_offset != 0) {
      gain = gain.to(at::kFloat).add(module_.gain_offset);
    }
    return {gain, bias(), module_.epsilon};
  }
};

class DepthwiseConv final : public PlainLayer {
 public:
  using PlainLayer::PlainLayer;

  Tensor Forward(const Pass& pass, const Tensor& x, Tape* /*tape*/,
                 const Tensor& /*addend*/) override {
    kernels::Kernels& k = *pass.kernels;
    const Tensor& weight = weight_->value;
    if (pass.cache == nullptr) {
      return k.Convolve(x, {weight, bias(), pass.positions});
    }
    const auto [rows, positions, indices] =
        pass.cache->WithHistory(this, x, weight.size(2) - 1);
    return k.Gather(k.Convolve(rows, {weight, bias(), positions}), indices);
  }

  void Backward(const Pass& pass, const Tensor& x, const Tensor& d_y,
                Tape& /*tape*/, Tensor& d_x) override {
    BiasBackward(pass, d_y);
    pass.Add(pass.kernels->ConvolveBackward(
                 d_y, x, {weight_->value, bias(), pass.positions},
                 weight_->gradient),
             d_x);
  }
};

// A delta net's own parameters, `dt_bias` and `A_log`, which give its decays.
class Decay final : public PlainLayer {
 public:
  using PlainLayer::PlainLayer;

  Tensor Forward(const Pass& pass, const Tensor& x, Tape* /*tape*/,
                 const Tensor& /*addend*/) override {
    return pass.kernels->LogDecay(x, {weight_->value, bias_->value});
  }

  void Backward(const Pass& pass, const Tensor& x, const Tensor& d_y,
                Tape& /*tape*/, Tensor& d_x) override {
    pass.Add(
        pass.kernels->LogDecayBackward(d_y, x, {weight_->value, bias_->value},
                                       {weight_->gradient, bias_->gradient}),
        d_x);
  }
};

// Multiplies by a buffer, which never trains. So backward needs no `x`.
class Scale final : public PlainLayer {
 public:
  using PlainLayer::PlainLayer;

  Tensor Forward(const Pass& /*pass*/, const Tensor& x, Tape* /*tape*/,
                 const Tensor& /*addend*/) override {
    return x.mul(weight_->value.to(x.scalar_type()));
  }

  void Backward(const Pass& pass, const Tensor& /*x*/, const Tensor& d_y,
                Tape& /*tape*/, Tensor& d_x) override {
    pass.Add(Forward(pass, d_y, nullptr, {}), d_x);
  }
};

class Holder final : public PlainLayer {
 public:
  using PlainLayer::PlainLayer;

  Tensor Forward(const Pass& /*pass*/, const Tensor& /*x*/, Tape* /*tape*/,
                 const Tensor& /*addend*/) override {
    LOG(FATAL) << module_.path << " only holds parameters.";
  }

  void Backward(const Pass& pass, const Tensor& x, const Tensor& /*d_y*/,
                Tape& /*tape*/, Tensor& /*d_x*/) override {
    Forward(pass, x, nullptr, {});
  }
};

class Embedding final : public PlainLayer {
 public:
  Embedding(const Module& module, Parameter* weight, Parameter* bias)
      : PlainLayer(module, weight, bias) {
    weight->reads_value = true;
  }

  Tensor Forward(const Pass& pass, const Tensor& x, Tape* /*tape*/,
                 const Tensor& /*addend*/) override {
    return pass.kernels->Gather(weight_->value, x);
  }

  void Backward(const Pass& pass, const Tensor& x, const Tensor& d_y,
                Tape& /*tape*/, Tensor& /*d_x*/) override {
    if (!weight_->trainable) return;
    pass.kernels->GatherBackward(
        WithoutPadding(pass, d_y, x, module_.padding_index), x,
        weight_->gradient);
  }
};

}  // namespace

std::unique_ptr<Layer> MakePlainLayer(const Module& module, Parameter* weight,
                                      Parameter* bias) {
  switch (module.kind) {
    case ModuleKind::kNorm:
      return std::make_unique<Norm>(module, weight, bias);
    case ModuleKind::kEmbedding:
      return std::make_unique<Embedding>(module, weight, bias);
    case ModuleKind::kDepthwiseConv:
      return std::make_unique<DepthwiseConv>(module, weight, bias);
    case ModuleKind::kDeltaNet:
      return std::make_unique<Decay>(module, weight, bias);
    case ModuleKind::kScaledLayer:
      return std::make_unique<Scale>(module, weight, bias);
    case ModuleKind::kHolder:
      return std::make_unique<Holder>(module, weight, bias);
    case ModuleKind::kRouter:
      return std::make_unique<Linear>(module, weight, bias);
    default:
      CHECK(module.kind == ModuleKind::kLinear || module.class_name == "Conv1d")
          << module.path;
      return std::make_unique<Linear>(module, weight, bias);
  }
}

Tensor WithoutPadding(const Pass& pass, const Tensor& d_y,
                      const Tensor& indices, int64_t padding_index) {
  if (padding_index < 0) return d_y;
  return d_y.masked_fill(
      pass.device().Upload(indices.eq(padding_index).unsqueeze(1)), 0);
}

}  // namespace temper::models
