// Qwen3.5's gated delta net: linear attention with a state of fixed size.

#include <utility>
#include <vector>

#include "base/math.h"
#include "models/components/block.h"
#include "models/decode_cache.h"

namespace temper::models {
namespace {

using at::Tensor;
using kernels::Gate;

// The logarithm of a rate that is uniform between 0.01 and 16.
Source FirstLogRates(RandomKey key) {
  return ComputedSource(
      [key](int64_t i) { return math::Log(0.01 + 15.99 * key.Uniform(i)); });
}

// Saves the four projections and the delta rule's output. Backward recomputes
// the convolution, the decays and the norm.
class DeltaNet final : public Component {
 public:
  DeltaNet(const DeltaNetSpec& spec, const std::string& parent,
           ModelBuilder& builder)
      : sizes_{.key_heads = spec.key_heads,
               .value_heads = spec.value_heads,
               .key_dim = spec.key_dim,
               .value_dim = spec.value_dim} {
    const int64_t width = builder.hidden_size();
    const int64_t heads = spec.value_heads;
    const std::string path =
        builder.Container(parent, "linear_attn", spec.class_name);
    const auto linear = [&](const char* name, int64_t in, int64_t out) {
      return builder.Linear(path, name, in, out, /*bias=*/false);
    };
    decay_ = builder.Declare({path, spec.class_name, ModuleKind::kDeltaNet},
                             {{"dt_bias", {heads}, ModelBuilder::Constant(1)},
                              {"A_log", {heads}, FirstLogRates}});
    conv_ = builder.DepthwiseConv(path, "conv1d", sizes_.qkv_width(), spec.taps,
                                  /*bias=*/false);
    norm_ = builder.Norm(path, spec.norm, spec.value_dim);
    output_ = linear("out_proj", sizes_.value_width(), width);
    qkv_ = linear("in_proj_qkv", width, sizes_.qkv_width());
    gate_ = linear("in_proj_z", width, sizes_.value_width());
    beta_ = linear("in_proj_b", width, heads);
    step_ = linear("in_proj_a", width, heads);
  }

  Tensor Forward(const Pass& pass, const Tensor& x, const Tensor& /*side*/,
                 Tape* tape, const Tensor& addend) override {
    kernels::Kernels& k = *pass.kernels;
    const Tensor qkv = (*qkv_)(pass, x, tape);
    const Tensor beta = (*beta_)(pass, x, tape);
    const Tensor step = (*step_)(pass, x, tape);
    std::vector<Tensor> states;
    if (pass.cache != nullptr) {
      states = pass.cache->States(
          this, {sizes_.value_heads, sizes_.key_dim, sizes_.value_dim},
          x.options().dtype(at::kFloat));
    }
    const Tensor heads =
        k.DeltaRule({k.Glu(Gate::kSilu, (*conv_)(pass, qkv, tape), {}),
                     (*decay_)(pass, step, tape), beta},
                    Options(pass), states);
    const Tensor gate = (*gate_)(pass, x, tape);
    if (tape) {
      tape->Save(&qkv_, {k.Downcast(qkv), beta, step});
      tape->Save(&output_, {k.Downcast(heads), k.Downcast(gate)});
    }
    return output_->Forward(pass, k.Glu(Gate::kSilu, gate, Normed(pass, heads)),
                            tape, addend);
  }

  Tensor Backward(const Pass& pass, Input input, const Tensor& d_y, Tape& tape,
                  Tensor& /*d_side*/) override {
    auto [d_heads, d_gate] = OutputBackward(pass, d_y, tape);
    const auto [d_qkv, d_step, d_beta] =
        RuleBackward(pass, std::move(d_heads), tape);
    const Tensor x =
        AnyTrains({qkv_.get(), gate_.get(), beta_.get(), step_.get()})
            ? input()
            : Tensor();
    Tensor d_x;
    qkv_->Backward(pass, x, d_qkv, tape, d_x);
    gate_->Backward(pass, x, d_gate, tape, d_x);
    beta_->Backward(pass, x, d_beta, tape, d_x);
    step_->Backward(pass, x, d_step, tape, d_x);
    return d_x;
  }

  StageFootprint footprint(int64_t saved_bytes) const override {
    const int64_t saved = sizes_.qkv_width() + 2 * sizes_.value_width();
    // At the peak the saved values are in fp32 again, beside the convolution's
    // output, its activation and that activation's gradient.
    return {{.saved = saved * saved_bytes + 8 * sizes_.value_heads +
                      SavedBy({qkv_.get(), gate_.get(), beta_.get(),
                               step_.get(), output_.get()}),
             .scratch = saved * (4 - saved_bytes) + 12 * sizes_.qkv_width()}};
  }

 private:
  kernels::DeltaRuleOptions Options(const Pass& pass) const {
    kernels::DeltaRuleOptions options = sizes_;
    if (pass.cache != nullptr) {
      for (const DecodeCache::Chunk& chunk : pass.cache->chunks()) {
        options.lengths.push_back(chunk.count);
      }
      return options;
    }
    for (const int32_t position : Elements<int32_t>(pass.positions)) {
      if (position == 0) options.lengths.push_back(0);
      ++options.lengths.back();
    }
    return options;
  }

  Tensor Normed(const Pass& pass, const Tensor& heads) const {
    return (*norm_)(pass, InRowsOf(sizes_.value_dim, heads), nullptr)
        .view_as(heads);
  }

  // Returns the gradients of the delta rule's output and of the gate.
  std::pair<Tensor, Tensor> OutputBackward(const Pass& pass, const Tensor& d_y,
                                           Tape& tape) {
    kernels::Kernels& k = *pass.kernels;
    const std::vector<Tensor> saved = tape.Take(&output_);
    const Tensor heads = k.Restore(saved[0]);
    // These two are overwritten by their gradients.
    const Tensor gate = k.Restore(saved[1]);
    const Tensor normed = Normed(pass, heads);
    Tensor d;
    output_->Backward(pass,
                      AnyTrains({output_.get()})
                          ? k.Glu(Gate::kSilu, gate, normed)
                          : Tensor(),
                      d_y, tape, d);
    k.GluBackward(Gate::kSilu, std::exchange(d, {}), gate, normed);
    norm_->Backward(pass, InRowsOf(sizes_.value_dim, heads),
                    InRowsOf(sizes_.value_dim, normed), tape, d);
    return {d.view_as(heads), gate};
  }

  // Returns the gradients of the three projections that feed the delta rule.
  kernels::DeltaRuleInputs RuleBackward(const Pass& pass, Tensor d_heads,
                                        Tape& tape) {
    kernels::Kernels& k = *pass.kernels;
    std::vector<Tensor> saved = tape.Take(&qkv_);
    const Tensor qkv = k.Restore(std::exchange(saved[0], {}));
    const Tensor& step = saved[2];
    // It is overwritten by its gradient.
    const Tensor convolved = (*conv_)(pass, qkv, nullptr);
    kernels::DeltaRuleInputs d =
        k.DeltaRuleBackward(std::exchange(d_heads, {}),
                            {k.Glu(Gate::kSilu, convolved, {}),
                             (*decay_)(pass, step, nullptr), saved[1]},
                            Options(pass));
    k.GluBackward(Gate::kSilu, std::exchange(d.qkv, {}), convolved, {});
    conv_->Backward(pass, qkv, convolved, tape, d.qkv);
    const Tensor d_log_decay = std::exchange(d.log_decay, {});
    decay_->Backward(pass, step, d_log_decay, tape, d.log_decay);
    return d;
  }

  // Without the documents' lengths.
  const kernels::DeltaRuleOptions sizes_;
  // `step_` gives the time step, from which `decay_` gives the decay.
  std::unique_ptr<Layer> qkv_, gate_, beta_, step_;
  std::unique_ptr<Layer> decay_, conv_, norm_, output_;
};

}  // namespace

std::unique_ptr<Component> MakeComponent(const DeltaNetSpec& spec,
                                         const std::string& parent,
                                         ModelBuilder& builder) {
  return std::make_unique<DeltaNet>(spec, parent, builder);
}

}  // namespace temper::models
