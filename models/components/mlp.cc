// The feed-forward network of a transformer layer.

#include <optional>
#include <utility>
#include <vector>

#include "models/components/block.h"

namespace temper::models {
namespace {

using at::Tensor;

// Saves the activation's inputs, and recomputes its output in backward.
class Mlp final : public Component {
 public:
  Mlp(const MlpSpec& spec, const std::string& parent, ModelBuilder& builder)
      : function_(spec.gate), inner_(spec.intermediate_size) {
    const int64_t width = builder.hidden_size();
    const std::string path =
        spec.name.empty()
            ? parent
            : builder.Container(parent, spec.name, spec.class_name);
    const bool fused = function_ && spec.gate_name.empty();
    if (function_ && !fused) {
      gate_ = builder.Linear(path, spec.gate_name, width, inner_, spec.bias);
    }
    up_ = builder.Linear(path, spec.up_name, width, (fused ? 2 : 1) * inner_,
                         spec.bias);
    down_ = builder.Linear(path, spec.down_name, inner_, width, spec.bias);
  }

  Tensor Forward(const Pass& pass, const Tensor& x, const Tensor& /*side*/,
                 Tape* tape, const Tensor& addend) override {
    kernels::Kernels& k = *pass.kernels;
    const Tensor input = k.Downcast(x);
    const Tensor gate =
        gate_ ? k.Downcast((*gate_)(pass, input, tape)) : Tensor();
    const Tensor up = k.Downcast((*up_)(pass, input, tape));
    if (tape) tape->Save(this, {gate, up});
    return down_->Forward(pass, Activate(k, gate, up), tape, addend);
  }

  Tensor Backward(const Pass& pass, Input input, const Tensor& d_y, Tape& tape,
                  Tensor& /*d_side*/) override {
    kernels::Kernels& k = *pass.kernels;
    std::vector<Tensor> saved = tape.Take(this);
    const Tensor& gate = saved[0];
    Tensor& up = saved[1];
    if (!function_) up = k.Restore(up);
    Tensor d_activated;
    down_->Backward(pass,
                    AnyTrains({down_.get()}) ? Activate(k, gate, up) : Tensor(),
                    d_y, tape, d_activated);
    // After this, `gate` and `up` hold their own gradients.
    if (function_) {
      k.GluBackward(*function_, std::exchange(d_activated, {}),
                    GatePart(gate, up), UpPart(up));
    } else {
      up = k.GeluBackward(std::exchange(d_activated, {}), up);
    }
    const Tensor x = AnyTrains({gate_.get(), up_.get()}) ? input() : Tensor();
    Tensor d_x;
    if (gate_) gate_->Backward(pass, x, gate, tape, d_x);
    up_->Backward(pass, x, up, tape, d_x);
    return d_x;
  }

  StageFootprint footprint(int64_t saved_bytes) const override {
    const int64_t saved = (function_ ? 2 : 1) * inner_;
    // At the peak, the gradient of the activation's output is held beside
    // either that output, or GELU's own gradient and its input in fp32.
    const int64_t output = AnyTrains({down_.get()}) ? saved_bytes : 0;
    return {{.saved = saved * saved_bytes +
                      SavedBy({gate_.get(), up_.get(), down_.get()}),
             .scratch = (4 + (function_ ? output : 8 - saved_bytes)) * inner_ +
                        down_->footprint().scratch}};
  }

 private:
  Tensor Activate(kernels::Kernels& k, const Tensor& gate,
                  const Tensor& up) const {
    return function_ ? k.Glu(*function_, GatePart(gate, up), UpPart(up))
                     : k.Gelu(k.Restore(up));
  }

  // A fused projection gives the gate in its first half.
  Tensor GatePart(const Tensor& gate, const Tensor& up) const {
    return gate_ ? gate : up.narrow(1, 0, inner_);
  }
  Tensor UpPart(const Tensor& up) const {
    return gate_ ? up : up.narrow(1, inner_, inner_);
  }

  const std::optional<kernels::Gate> function_;
  const int64_t inner_;
  // `gate_` is null unless the gate has a projection of its own.
  std::unique_ptr<Layer> gate_, up_, down_;
};

}  // namespace

std::unique_ptr<Component> MakeComponent(const MlpSpec& spec,
                                         const std::string& parent,
                                         ModelBuilder& builder) {
  return std::make_unique<Mlp>(spec, parent, builder);
}

}  // namespace temper::models
