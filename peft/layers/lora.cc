#include "peft/layers/lora.h"

#include <cmath>
#include <utility>
#include <vector>

#include "base/random.h"

namespace temper::peft {
namespace {

using models::Footprint;
using models::Parameter;
using models::Pass;
using models::Tape;

// y = base(x) + B low, where low = scale * A dropout(x).
class LoraLayer : public models::Layer {
 public:
  LoraLayer(const AdaptedModule& adapted, const LoraParameters& parameters)
      : adapted_(adapted), p_(parameters) {
    for (Parameter* factor : {p_.a, p_.b}) {
      factor->reads_value = factor->fp32_gradient = true;
    }
  }

  std::vector<Parameter*> parameters() const override {
    std::vector<Parameter*> all = {p_.weight, p_.bias, p_.a, p_.b,
                                   p_.magnitude};
    std::erase(all, nullptr);
    return all;
  }

  Footprint footprint() const override {
    return {.saved = 4 * adapted_.rank,
            .scratch = adapted_.dropout > 0 ? 4 * adapted_.in : 0};
  }

  bool Drops(const Pass& pass) const {
    return adapted_.dropout > 0 && pass.dropout_keys.defined();
  }

  at::Tensor Dropout(const Pass& pass, const at::Tensor& x) const {
    return Drops(pass) ? pass.kernels->Dropout(x, Mask(pass)) : x;
  }

 protected:
  float scale() const { return static_cast<float>(adapted_.scale); }

  kernels::DropoutMask Mask(const Pass& pass) const {
    return {static_cast<float>(adapted_.dropout), pass.dropout_keys,
            dropout_key_};
  }

  // Adds to B's gradient, and returns that of A's product with the input.
  at::Tensor BackwardThroughB(const Pass& pass, const at::Tensor& d_y,
                              Tape& tape) {
    pass.kernels->AddFactorGradient(d_y, tape.Take(this)[0], p_.b->gradient);
    return pass.Matmul({{d_y, p_.b->matrix()}}, {.scale = scale()});
  }

  const AdaptedModule adapted_;
  const LoraParameters p_;

 private:
  const uint64_t dropout_key_ = RandomKey(0).Fold(adapted_.path).Bits(0);
};

// The update is a second term of the base product, and costs no pass over y.
class LoraLinear final : public LoraLayer {
 public:
  LoraLinear(const AdaptedModule& adapted, const LoraParameters& parameters)
      : LoraLayer(adapted, parameters) {
    for (Parameter* matrix : {p_.weight, p_.a, p_.b}) {
      matrix->product = Parameter::Product::kTransposed;
    }
  }

  at::Tensor Forward(const Pass& pass, const at::Tensor& x, Tape* tape,
                     const at::Tensor& addend) override {
    const at::Tensor low = Low(pass, x);
    if (tape) tape->Save(this, {low});
    return pass.Matmul(
        {{x, p_.weight->matrix().Transposed()},
         {low, p_.b->matrix().Transposed()}},
        {.bias = p_.bias ? p_.bias->value : at::Tensor(), .addend = addend});
  }

  void Backward(const Pass& pass, const at::Tensor& x, const at::Tensor& d_y,
                Tape& tape, at::Tensor& d_x) override {
    const at::Tensor d_low = BackwardThroughB(pass, d_y, tape);
    const kernels::Operands base{d_y, p_.weight->matrix_for_backward()};
    if (Drops(pass)) {
      pass.kernels->DropoutMatmulBackward(d_low, x, Mask(pass), p_.a->matrix(),
                                          p_.a->gradient, d_x);
      pass.AddMatmul({base}, d_x);
    } else {
      pass.kernels->AddFactorGradient(d_low, x, p_.a->gradient);
      pass.AddMatmul({base, {d_low, p_.a->matrix()}}, d_x);
    }
  }

  // Goes on with the base's sums, so that the bits are those of Forward. That
  // is too late once a bias has been added.
  void ApplyAdapter(const Pass& pass, const at::Tensor& x,
                    const at::Tensor& addend, const at::Tensor& y) override {
    if (p_.bias != nullptr) return Layer::ApplyAdapter(pass, x, addend, y);
    // The first operand's type decides how a thin product rounds.
    at::Tensor low = Low(pass, x);
    if (low.dtype() != x.dtype()) low = pass.kernels->Downcast(low);
    pass.kernels->Matmul({{low, p_.b->matrix().Transposed()}}, y,
                         {.accumulate = true, .addend = addend});
  }

 private:
  at::Tensor Low(const Pass& pass, const at::Tensor& x) const {
    const kernels::Matrix a = p_.a->matrix();
    if (Drops(pass)) {
      return pass.kernels->DropoutMatmul(x, Mask(pass), a, scale());
    }
    return pass.Matmul({{x, a.Transposed()}}, {.scale = scale()});
  }
};

class LoraEmbedding final : public LoraLayer {
 public:
  LoraEmbedding(const AdaptedModule& adapted, const LoraParameters& parameters,
                int64_t padding_index)
      : LoraLayer(adapted, parameters), padding_index_(padding_index) {
    p_.weight->reads_value = true;
  }

  at::Tensor Forward(const Pass& pass, const at::Tensor& x, Tape* tape,
                     const at::Tensor& /*addend*/) override {
    const at::Tensor low = p_.a->value.index_select(1, pass.device().Upload(x))
                               .t()
                               .contiguous()
                               .mul_(scale());
    if (tape) tape->Save(this, {low});
    return pass.Matmul({{low, p_.b->matrix().Transposed()}},
                       {.addend = pass.kernels->Gather(p_.weight->value, x)});
  }

  void Backward(const Pass& pass, const at::Tensor& x, const at::Tensor& d_y,
                Tape& tape, at::Tensor& /*d_x*/) override {
    const at::Tensor d_low = models::WithoutPadding(
        pass, BackwardThroughB(pass, d_y, tape), x, padding_index_);
    const at::Tensor by_entry = p_.a->gradient.t().contiguous();
    pass.kernels->GatherBackward(d_low, x, by_entry);
    p_.a->gradient.copy_(by_entry.t());
  }

 private:
  const int64_t padding_index_;
};

// y = g * z + W (x - x') + bias, where x' is x after dropout, z is the updated
// weight applied to x', and g is the magnitude over that weight's row norms.
// As in PEFT, the norms count as constants in backward.
class Dora final : public LoraLayer {
 public:
  // `updated` computes z: it has neither dropout nor a bias. `lora` is this
  // layer without its magnitude.
  Dora(const AdaptedModule& adapted, const LoraParameters& parameters,
       std::unique_ptr<Layer> updated, std::unique_ptr<Layer> lora)
      : LoraLayer(adapted, parameters),
        updated_(std::move(updated)),
        lora_(std::move(lora)) {}

  at::Tensor Forward(const Pass& pass, const at::Tensor& x, Tape* tape,
                     const at::Tensor& addend) override {
    const at::Tensor norms = Norms(*pass.kernels);
    const at::Tensor kept = Dropout(pass, x);
    const at::Tensor z = (*updated_)(pass, kept, tape);
    if (tape) tape->Save(this, {z, norms});
    if (Drops(pass) && pass.kernels->uses_bf16()) {
      // Rounded to bf16, x' and x - x' no longer add up to x, so even a new
      // adapter would change the model. The equal form LoRA(x) + (g - 1) * z
      // takes W x in one piece.
      at::Tensor y = lora_->Forward(pass, x, nullptr, addend);
      const at::Tensor gain = p_.magnitude->value.div(norms).sub_(1);
      pass.Add(z.mul(gain).to(z.scalar_type()), y);
      return y;
    }
    at::Tensor y = Magnified(z, norms);
    if (Drops(pass)) {
      pass.AddMatmul({{x.sub(kept), p_.weight->matrix().Transposed()}}, y);
    }
    if (p_.bias != nullptr) y.add_(p_.bias->value);
    if (addend.defined()) pass.Add(addend, y);
    return y;
  }

  void Backward(const Pass& pass, const at::Tensor& x, const at::Tensor& d_y,
                Tape& tape, at::Tensor& d_x) override {
    const std::vector<at::Tensor> saved = tape.Take(this);
    const at::Tensor& norms = saved[1];
    pass.kernels->AddRows(d_y.mul(saved[0]).div_(norms),
                          p_.magnitude->gradient);
    const at::Tensor d_z = Magnified(d_y, norms);
    if (!Drops(pass)) return updated_->Backward(pass, x, d_z, tape, d_x);

    at::Tensor d_kept;
    updated_->Backward(pass, Dropout(pass, x), d_z, tape, d_kept);
    const at::Tensor direct =
        pass.Matmul({{d_y, p_.weight->matrix_for_backward()}});
    pass.Add(Dropout(pass, d_kept.sub_(direct)).add_(direct), d_x);
  }

  Footprint footprint() const override {
    const Footprint lora = LoraLayer::footprint();
    return {.saved = lora.saved + 4 * adapted_.out,
            .scratch = 2 * lora.scratch + 4 * adapted_.out};
  }

 private:
  // g stays in fp32, since bf16 would round most of its changes back to 1.
  at::Tensor Magnified(const at::Tensor& x, const at::Tensor& norms) const {
    return x.mul(p_.magnitude->value.div(norms)).to(x.scalar_type());
  }

  at::Tensor Norms(kernels::Kernels& kernels) {
    if (p_.a->trainable || !norms_.defined()) {
      norms_ = RowNorms(kernels,
                        UpdatedWeight(kernels, adapted_, p_.weight->matrix(),
                                      p_.a->value, p_.b->value));
    }
    return norms_;
  }

  const std::unique_ptr<Layer> updated_;
  const std::unique_ptr<Layer> lora_;
  at::Tensor norms_;
};

}  // namespace

std::unique_ptr<models::Layer> MakeLoraLayer(const models::Module& module,
                                             const AdaptedModule& adapted,
                                             const LoraParameters& parameters) {
  if (parameters.magnitude != nullptr) {
    AdaptedModule inner = adapted;
    inner.dropout = 0;
    LoraParameters lora = parameters;
    lora.magnitude = nullptr;
    return std::make_unique<Dora>(
        adapted, parameters,
        MakeLoraLayer(module, inner,
                      {.weight = lora.weight, .a = lora.a, .b = lora.b}),
        MakeLoraLayer(module, adapted, lora));
  }
  if (adapted.kind == models::ModuleKind::kEmbedding) {
    return std::make_unique<LoraEmbedding>(adapted, parameters,
                                           module.padding_index);
  }
  return std::make_unique<LoraLinear>(adapted, parameters);
}

at::Tensor UpdatedWeight(kernels::Kernels& kernels,
                         const AdaptedModule& adapted,
                         const kernels::Matrix& weight, const at::Tensor& a,
                         const at::Tensor& b) {
  const bool embedding = adapted.kind == models::ModuleKind::kEmbedding;
  return Pass{.kernels = &kernels}.Matmul(
      {{b, {a}}},
      {.scale = static_cast<float>(adapted.scale),
       .addend = kernels.Upcast(embedding ? weight.Transposed() : weight),
       .always_fp32 = true});
}

at::Tensor RowNorms(kernels::Kernels& kernels, const at::Tensor& matrix) {
  at::Tensor norms = kernels.RowSquares(matrix);
  if (!norms.is_cpu()) return norms.sqrt_();
  // ATen's square root is not correctly rounded on every CPU.
  for (float& norm : models::Elements<float>(norms)) norm = std::sqrt(norm);
  return norms;
}

}  // namespace temper::peft
