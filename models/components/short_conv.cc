// LFM2's gated short convolution.

#include <utility>
#include <vector>

#include "models/components/block.h"

namespace temper::models {
namespace {

using at::Tensor;
using kernels::Gate;

// Saves the input projection's result, and recomputes the rest in backward.
class ShortConv final : public Component {
 public:
  ShortConv(const ShortConvSpec& spec, const std::string& parent,
            ModelBuilder& builder)
      : width_(builder.hidden_size()) {
    const std::string path = builder.Container(parent, "conv", spec.class_name);
    conv_ = builder.DepthwiseConv(path, "conv", width_, spec.taps, spec.bias);
    input_ = builder.Linear(path, "in_proj", width_, 3 * width_, spec.bias);
    output_ = builder.Linear(path, "out_proj", width_, width_, spec.bias);
  }

  Tensor Forward(const Pass& pass, const Tensor& x, const Tensor& /*side*/,
                 Tape* tape, const Tensor& addend) override {
    const Tensor projected = (*input_)(pass, x, tape);
    if (tape) tape->Save(this, {pass.kernels->Downcast(projected)});
    const auto [before, after, values] = Parts(projected);
    const Tensor convolved = (*conv_)(pass, Times(pass, before, values), tape);
    return output_->Forward(pass, Times(pass, after, convolved), tape, addend);
  }

  Tensor Backward(const Pass& pass, Input input, const Tensor& d_y, Tape& tape,
                  Tensor& /*d_side*/) override {
    kernels::Kernels& k = *pass.kernels;
    // Each part of this is overwritten by its gradient, as is `convolved`.
    const Tensor projected = k.Restore(tape.Take(this)[0]);
    const auto [before, after, values] = Parts(projected);
    const Tensor gated = Times(pass, before, values);
    const Tensor convolved = (*conv_)(pass, gated, nullptr);
    Tensor d;
    output_->Backward(pass, Times(pass, after, convolved), d_y, tape, d);
    k.GluBackward(Gate::kIdentity, std::exchange(d, {}), after, convolved);
    conv_->Backward(pass, gated, convolved, tape, d);
    k.GluBackward(Gate::kIdentity, std::exchange(d, {}), before, values);
    input_->Backward(pass, AnyTrains({input_.get()}) ? input() : Tensor(),
                     projected, tape, d);
    return d;
  }

  StageFootprint footprint(int64_t saved_bytes) const override {
    const int64_t saved = 3 * width_;
    return {
        {.saved = saved * saved_bytes + SavedBy({input_.get(), output_.get()}),
         .scratch = saved * (4 - saved_bytes) + 16 * width_}};
  }

 private:
  // The gates before and after the convolution, and what it convolves.
  struct Projected {
    Tensor before, after, values;
  };

  static Projected Parts(const Tensor& projected) {
    const std::vector<Tensor> parts = projected.chunk(3, 1);
    return {parts[0], parts[1], parts[2]};
  }

  static Tensor Times(const Pass& pass, const Tensor& a, const Tensor& b) {
    return pass.kernels->Glu(Gate::kIdentity, a, b);
  }

  const int64_t width_;
  std::unique_ptr<Layer> conv_, input_, output_;
};

}  // namespace

std::unique_ptr<Component> MakeComponent(const ShortConvSpec& spec,
                                         const std::string& parent,
                                         ModelBuilder& builder) {
  return std::make_unique<ShortConv>(spec, parent, builder);
}

}  // namespace temper::models
