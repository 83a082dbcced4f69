#include "train/optimizers/muon.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/log/log.h"
#include "base/exact_sum.h"
#include "models/pass.h"
#include "sharding/runtime/shards.h"

namespace temper::train {
namespace {

using models::Elements;
using sharding::Slice;

bool IsHiddenMatrix(const models::ParameterSpec& spec) {
  return spec.shape.size() == 2 &&
         std::ranges::none_of(
             std::array{"embed", "lm_head", "wte", "wpe", "lora", "bias"},
             [&](const char* word) {
               return spec.name.find(word) != std::string::npos;
             });
}

// Returns a * x + b * y. On a CPU, ATen's rounding would depend on an element's
// position, and so on the sharding.
at::Tensor Combine(double a, const at::Tensor& x, double b,
                   const at::Tensor& y) {
  if (!x.is_cpu()) return x.mul(a).add_(y.view_as(x), b);
  at::Tensor sum = x.new_empty(x.sizes());
  const auto xs = Elements<float>(x);
  const auto ys = Elements<float>(y);
  const auto out = Elements<float>(sum);
  for (size_t i = 0; i < out.size(); ++i) {
    out[i] = static_cast<float>(a) * xs[i] + static_cast<float>(b) * ys[i];
  }
  return sum;
}

at::Tensor WithUnitNorm(const at::Tensor& x, kernels::Kernels& kernels) {
  constexpr double kEpsilon = 1e-7;
  // Taking the norm to the host would stall a GPU.
  if (!x.is_cpu())
    return x.div(kernels.RowSquares(x).sum().sqrt_().add_(kEpsilon));
  ExactSum squares;
  kernels.AddSquares({x}, squares);
  return Combine(1 / (std::sqrt(squares.Value()) + kEpsilon), x, 0, x);
}

// Newton-Schulz iteration, which takes every singular value to about 1. It runs
// in bf16 where activations are bf16, as Muon's authors run it.
at::Tensor Orthogonalize(const at::Tensor& matrix, int steps,
                         kernels::Kernels& kernels) {
  const bool tall = matrix.size(0) > matrix.size(1);
  at::Tensor x = tall ? matrix.t().contiguous() : matrix;
  x = WithUnitNorm(x, kernels).to(kernels.activation_type());

  const models::Pass pass{.kernels = &kernels};
  const auto times = [&](const at::Tensor& left, const kernels::Matrix& right) {
    return pass.Matmul({{left, right}},
                       {.always_fp32 = left.scalar_type() == at::kFloat});
  };
  for (int step = 0; step < steps; ++step) {
    const at::Tensor gram = times(x, kernels::Matrix(x).Transposed());
    const at::Tensor factor =
        Combine(-4.7750, gram, 2.0315, times(gram, {gram}));
    x = Combine(3.4445, x, 1, times(factor, {x}));
  }
  return (tall ? x.t().contiguous() : x).to(at::kFloat);
}

class Muon final : public Optimizer {
 public:
  explicit Muon(MuonParams params) : params_(std::move(params)) {}

  std::vector<std::string> Moments(
      const models::ParameterSpec& parameter) const override {
    if (IsHiddenMatrix(parameter)) return {"momentum"};
    return AdamWMoments();
  }

  absl::Status Apply(const Update& update,
                     sharding::Shards& shards) const override {
    std::vector<Slice> matrices;
    std::vector<Slice> others;
    for (const Slice& slice : shards.slices()) {
      (IsHiddenMatrix(slice.parameter->spec) ? matrices : others)
          .push_back(slice);
    }
    ApplyAdamW(params_.ForAdamW(), update, others, shards.optimizer_kernels());
    const size_t ranks = shards.group().size();
    for (size_t first = 0; first < matrices.size(); first += ranks) {
      ABSL_RETURN_IF_ERROR(ApplyRound(
          update, absl::MakeConstSpan(matrices).subspan(first, ranks), shards));
    }
    return absl::OkStatus();
  }

 private:
  // Rank r orthogonalises matrix r, all at the same time.
  absl::Status ApplyRound(const Update& update,
                          absl::Span<const Slice> matrices,
                          sharding::Shards& shards) const {
    const int rank = shards.group().rank();
    at::Tensor own;
    for (int r = 0; r < std::ssize(matrices); ++r) {
      ABSL_ASSIGN_OR_RETURN(
          const at::Tensor whole,
          shards.Collect(matrices[r], Advance(update, matrices[r]), r));
      if (r == rank) own = whole.view(matrices[r].parameter->spec.shape);
    }
    if (own.defined())
      own = Orthogonalize(own, params_.ns_steps, shards.optimizer_kernels());
    for (int r = 0; r < std::ssize(matrices); ++r) {
      const Slice& slice = matrices[r];
      ABSL_ASSIGN_OR_RETURN(const at::Tensor direction,
                            shards.Distribute(slice, own, r));
      const double size =
          0.2 * std::sqrt(std::ranges::max(slice.parameter->spec.shape));
      slice.weight.copy_(Combine(1 - update.learning_rate * params_.wd,
                                 slice.weight, -update.learning_rate * size,
                                 direction));
    }
    return absl::OkStatus();
  }

  // Adds the gradient to the momentum, and returns the direction to take.
  at::Tensor Advance(const Update& update, const Slice& slice) const {
    const at::Tensor& momentum = slice.moments[0];
    const auto next = [&] {
      return Combine(params_.momentum, momentum, update.gradient_scale,
                     slice.gradient);
    };
    momentum.copy_(next());
    return params_.nesterov ? next() : momentum;
  }

  const MuonParams params_;
};

}  // namespace

void MuonParams::Declare(registry::Fields& f) {
  f.Add("wd", &wd, "The weight decay of matrices.").AtLeast(0);
  f.Add("momentum", &momentum, "The decay of the momentum.")
      .AtLeast(0)
      .Below(1);
  f.Add("nesterov", &nesterov, "Looks one step of momentum ahead.");
  f.Add("ns_steps", &ns_steps, "The Newton-Schulz iterations.")
      .AtLeast(1)
      .AtMost(100);
  f.Add("adamw_betas", &adamw_betas, "For the parameters that use AdamW.")
      .AtLeast(0)
      .Below(1);
  f.Add("adamw_eps", &adamw_eps, "For the parameters that use AdamW.").Above(0);
  f.Add("lr", &lr, "Replaced by `learning_rate`, with a warning.");
}

absl::StatusOr<std::shared_ptr<const Optimizer>> MakeMuon(
    const MuonParams& params) {
  if (params.lr)
    LOG(WARNING) << "optim_config.lr is replaced by learning_rate.";
  return std::make_shared<const Muon>(params);
}

}  // namespace temper::train
