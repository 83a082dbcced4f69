#include "models/layer.h"

#include "absl/log/check.h"

namespace temper::models {
namespace {

class PlainLayer : public Layer {
 public:
  PlainLayer(const Module& module, Parameter* weight, Parameter* bias)
      : module_(module), weight_(weight), bias_(bias) {}

  std::vector<Parameter*> parameters() const override {
    if (bias_ == nullptr) return {weight_};
    return {weight_, bias_};
  }

 protected:
  const Module module_;
  Parameter* const weight_;
  Parameter* const bias_;
};

// Also a convolution, whose input rows the caller has unfolded.
class Linear final : public PlainLayer {
 public:
  using PlainLayer::PlainLayer;

  at::Tensor Forward(const Pass& pass, const at::Tensor& x, Tape* /*tape*/,
                     const at::Tensor& addend) override {
    return pass.Product(
        {{x, Weight().Transposed()}},
        {.bias = bias_ ? bias_->value : at::Tensor(), .addend = addend});
  }

  void Backward(const Pass& pass, const at::Tensor& x, const at::Tensor& d_y,
                Tape& /*tape*/, at::Tensor& d_x) override {
    if (weight_->trainable) {
      at::Tensor gradient = weight_->gradient.flatten(1);
      pass.AddProduct({{d_y.t(), {x}}}, gradient);
    }
    if (bias_ != nullptr && bias_->trainable) {
      pass.kernels->AddRows(d_y, bias_->gradient);
    }
    pass.AddProduct({{d_y, Weight()}}, d_x);
  }

 private:
  kernels::Matrix Weight() const {
    if (weight_->value.dim() < 3) return weight_->matrix();
    return {weight_->value.flatten(1)};
  }
};

class RmsNorm final : public PlainLayer {
 public:
  using PlainLayer::PlainLayer;

  at::Tensor Forward(const Pass& pass, const at::Tensor& x, Tape* /*tape*/,
                     const at::Tensor& /*addend*/) override {
    return pass.kernels->RmsNorm(x, weight_->value, module_.epsilon);
  }

  void Backward(const Pass& pass, const at::Tensor& x, const at::Tensor& d_y,
                Tape& /*tape*/, at::Tensor& d_x) override {
    d_x = pass.kernels->RmsNormBackward(d_y, x, weight_->value, module_.epsilon,
                                        d_x, weight_->gradient);
  }
};

class LayerNorm final : public PlainLayer {
 public:
  using PlainLayer::PlainLayer;

  at::Tensor Forward(const Pass& pass, const at::Tensor& x, Tape* /*tape*/,
                     const at::Tensor& /*addend*/) override {
    return pass.kernels->LayerNorm(x, weight_->value, bias_->value,
                                   module_.epsilon);
  }

  void Backward(const Pass& pass, const at::Tensor& x, const at::Tensor& d_y,
                Tape& /*tape*/, at::Tensor& d_x) override {
    d_x = pass.kernels->LayerNormBackward(d_y, x, weight_->value,
                                          module_.epsilon, d_x,
                                          weight_->gradient, bias_->gradient);
  }
};

class Embedding final : public PlainLayer {
 public:
  using PlainLayer::PlainLayer;

  at::Tensor Forward(const Pass& pass, const at::Tensor& x, Tape* /*tape*/,
                     const at::Tensor& /*addend*/) override {
    return pass.kernels->Gather(weight_->value, x);
  }

  void Backward(const Pass& pass, const at::Tensor& x, const at::Tensor& d_y,
                Tape& /*tape*/, at::Tensor& /*d_x*/) override {
    if (!weight_->trainable) return;
    pass.kernels->GatherBackward(
        WithoutPadding(pass, d_y, x, module_.padding_index), x,
        weight_->gradient);
  }
};

}  // namespace

std::unique_ptr<Layer> MakePlainLayer(const Module& module, Parameter* weight,
                                      Parameter* bias) {
  if (module.kind == ModuleKind::kLinear || module.class_name == "Conv1d") {
    return std::make_unique<Linear>(module, weight, bias);
  }
  if (module.kind == ModuleKind::kNorm) {
    if (bias != nullptr)
      return std::make_unique<LayerNorm>(module, weight, bias);
    return std::make_unique<RmsNorm>(module, weight, bias);
  }
  CHECK(module.kind == ModuleKind::kEmbedding) << module.path;
  return std::make_unique<Embedding>(module, weight, bias);
}

at::Tensor WithoutPadding(const Pass& pass, const at::Tensor& d_y,
                          const at::Tensor& indices, int64_t padding_index) {
  if (padding_index < 0) return d_y;
  return d_y.masked_fill(
      pass.device().Upload(indices.eq(padding_index).unsqueeze(1)), 0);
}

}  // namespace temper::models
