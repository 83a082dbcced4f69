// The routed experts of a mixture: gated MLPs, of which each token uses a few.
// No token is dropped, however many go to one expert.

#include <algorithm>
#include <utility>
#include <vector>

#include "models/components/block.h"
#include "models/components/router.h"

namespace temper::models {
namespace {

using at::Tensor;

// A row's weight multiplies the input of the down projection, and not its
// output. Backward then needs only what the first projection gave.
class Experts final : public Component {
 public:
  Experts(const ExpertsSpec& spec, const std::string& parent,
          ModelBuilder& builder)
      : spec_(spec),
        width_(builder.hidden_size()),
        router_(spec, parent, builder) {
    const int64_t count = spec.count;
    const int64_t inner = spec.intermediate_size;
    const bool transposed = spec.clamped.has_value();
    const std::string path = builder.Container(parent, "experts", "Experts");
    const bool split = !spec.matrix_names.empty();
    const std::vector<std::string> names =
        split ? spec.matrix_names
              : std::vector<std::string>{"gate_up_proj", "down_proj"};
    const int64_t parts = std::ssize(names) - 1;
    up_ = builder.Experts(path, "gate_up_proj",
                          {count, parts, width_, 2 * inner, transposed},
                          absl::MakeSpan(names).first(parts));
    down_ =
        builder.Experts(path, "down_proj",
                        {count, 1, inner, width_, transposed}, {names.back()});
    if (spec.clamped) {
      biases_ = builder.Declare(
          {path, "Experts", ModuleKind::kHolder},
          {{"gate_up_proj_bias", {count, 2 * inner}, ModelBuilder::Constant(0)},
           {"down_proj_bias", {count, width_}, ModelBuilder::Constant(0)}});
    }
    if (spec.norm) {
      norm_ = builder.Norm(
          parent, spec.norm->Named("pre_feedforward_layernorm_2"), width_);
    }
  }

  Tensor Forward(const Pass& pass, const Tensor& x, const Tensor& /*side*/,
                 Tape* tape, const Tensor& addend) override {
    kernels::Kernels& k = *pass.kernels;
    const Routes routes = router_.Forward(pass, x, tape);
    const Pass sorted = Sorted(pass, routes);
    const Tensor projected = (*up_)(sorted, InputRows(pass, x, routes), tape);
    if (biases_) k.Add(k.Gather(UpBias().value, routes.experts), projected);
    if (tape) tape->Save(this, {k.Downcast(projected)});
    const Tensor rows =
        (*down_)(sorted, Activate(k, projected).mul_(routes.weights), tape);
    if (biases_) {
      k.Add(k.Gather(DownBias().value, routes.experts).mul_(routes.weights),
            rows);
    }
    Tensor y = SumByToken(k, rows, routes);
    if (addend.defined()) k.Add(addend, y);
    return y;
  }

  Tensor Backward(const Pass& pass, Input input, const Tensor& d_y, Tape& tape,
                  Tensor& /*d_side*/) override {
    kernels::Kernels& k = *pass.kernels;
    const Routes routes = router_.Restore(pass, tape);
    const Pass sorted = Sorted(pass, routes);
    // It is overwritten by its gradient.
    const Tensor projected = k.Restore(tape.Take(this)[0]);
    const Tensor d_weights = DownBackward(sorted, routes, projected, d_y, tape);
    if (biases_) k.GatherBackward(projected, routes.experts, UpBias().gradient);
    Tensor d_x;
    up_->Backward(
        sorted,
        AnyTrains({up_.get()}) ? InputRows(pass, input(), routes) : Tensor(),
        projected, tape, d_x);
    d_x = SumByToken(k, d_x, routes);
    if (norm_) {
      const Tensor d_normed = std::exchange(d_x, {});
      norm_->Backward(pass, input(), d_normed, tape, d_x);
    }
    router_.Backward(pass, input, routes, d_weights, tape, d_x);
    return d_x;
  }

  StageFootprint footprint(int64_t saved_bytes) const override {
    const int64_t inner = spec_.intermediate_size;
    // The elements of a row at the peak of each projection's backward.
    const int64_t down =
        (biases_ ? 2 : 1) * width_ + (AnyTrains({down_.get()}) ? 3 : 2) * inner;
    const int64_t up = (AnyTrains({up_.get()}) ? 2 : 1) * width_;
    return {
        {.saved = router_.Saved() +
                  spec_.top_k * (2 * inner * saved_bytes +
                                 SavedBy({up_.get(), down_.get()})),
         .scratch = 4 * width_ + spec_.top_k * (2 * inner * (4 - saved_bytes) +
                                                4 * std::max(down, up))}};
  }

 private:
  static Pass Sorted(const Pass& pass, const Routes& routes) {
    return {.kernels = pass.kernels, .experts = routes.groups};
  }

  Parameter& UpBias() const { return *biases_->parameters()[0]; }
  Parameter& DownBias() const { return *biases_->parameters()[1]; }

  Tensor InputRows(const Pass& pass, const Tensor& x,
                   const Routes& routes) const {
    return pass.kernels->Gather(norm_ ? (*norm_)(pass, x, nullptr) : x,
                                routes.tokens);
  }

  // Adds up each token's rows, in the order of their experts.
  Tensor SumByToken(kernels::Kernels& k, const Tensor& rows,
                    const Routes& routes) const {
    const Tensor sums =
        rows.new_zeros({routes.logits.size(0), width_}, at::kFloat);
    k.GatherBackward(rows, routes.tokens, sums);
    return sums.type_as(rows);
  }

  Tensor Activate(kernels::Kernels& k, const Tensor& projected) const {
    if (spec_.clamped) return k.ClampedGlu(*spec_.clamped, projected);
    const std::vector<Tensor> halves = projected.chunk(2, 1);
    return k.Glu(spec_.gate, halves[0], halves[1]);
  }

  // Overwrites `projected` with its gradient, and returns that of the weights.
  Tensor DownBackward(const Pass& sorted, const Routes& routes,
                      const Tensor& projected, const Tensor& d_y, Tape& tape) {
    kernels::Kernels& k = *sorted.kernels;
    const Tensor d_rows = k.Gather(d_y, routes.tokens);
    const Tensor activated = Activate(k, projected);
    Tensor d;
    down_->Backward(sorted,
                    AnyTrains({down_.get()})
                        ? activated.mul(routes.weights).type_as(activated)
                        : Tensor(),
                    d_rows, tape, d);
    Tensor d_weights = k.RowDots(d, activated);
    if (biases_) {
      k.Add(k.RowDots(d_rows, k.Gather(DownBias().value, routes.experts)),
            d_weights);
      k.GatherBackward(d_rows.mul_(routes.weights), routes.experts,
                       DownBias().gradient);
    }
    d.mul_(routes.weights);
    if (spec_.clamped) {
      k.ClampedGluBackward(*spec_.clamped, d, projected);
    } else {
      const std::vector<Tensor> halves = projected.chunk(2, 1);
      k.GluBackward(spec_.gate, d, halves[0], halves[1]);
    }
    return d_weights;
  }

  const ExpertsSpec spec_;
  const int64_t width_;
  const Router router_;
  std::unique_ptr<Layer> up_, down_;
  // Each may be null.
  std::unique_ptr<Layer> biases_, norm_;
};

}  // namespace

std::unique_ptr<Component> MakeRoutedExperts(const ExpertsSpec& spec,
                                             const std::string& parent,
                                             ModelBuilder& builder) {
  return std::make_unique<Experts>(spec, parent, builder);
}

}  // namespace temper::models
