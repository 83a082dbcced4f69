// The reference kernels that read whole rows of logits.

#include <algorithm>
#include <cmath>

#include "ATen/TensorOperators.h"
#include "ATen/ops/empty.h"
#include "kernels/autograd.h"
#include "kernels/kernels.h"

namespace temper::kernels {
namespace {

using at::Tensor;

// Both arguments are log-probabilities.
Tensor KullbackLeibler(const Tensor& from, const Tensor& to) {
  return (from.exp() * (from - to)).sum(1);
}

int64_t SampleRow(const Tensor& logits, const Draw& draw) {
  const auto& [temperature, top_k, top_p, min_p] = draw.sampling;
  const auto [sorted, ids] =
      logits.sort(/*stable=*/true, /*dim=*/0, /*descending=*/true);
  if (temperature == 0) return ids[0].item<int64_t>();
  Tensor weights = ((sorted - sorted[0]) / temperature).exp();
  const auto count = [](const Tensor& mask) {
    return mask.sum().item<int64_t>();
  };
  const auto keep = [&](int64_t most) {
    weights = weights.slice(0, 0, std::max<int64_t>(most, 1));
  };
  if (top_k > 0) keep(top_k);
  keep(count(weights.cumsum(0) < top_p * weights.sum()) + 1);
  keep(count((weights >= min_p) & (weights > 0)));
  keep(count(weights.cumsum(0) <= draw.uniform * weights.sum()) + 1);
  return ids[weights.size(0) - 1].item<int64_t>();
}

}  // namespace

Tensor Kernels::CrossEntropy(const Tensor& logits, const Tensor& targets,
                             const Tensor& weights) {
  const Tensor columns = device_.Upload(targets.to(at::kLong)).unsqueeze(1);
  const auto pick = [&](const Tensor& leaf) {
    return Fp32(leaf).log_softmax(1).gather(1, columns).squeeze(1);
  };
  Tensor picked = pick(logits);
  if (weights.defined()) {
    logits.copy_(Gradients(device_.Upload(-weights), pick, logits)[0]);
  }
  return picked;
}

Tensor Kernels::Divergence(const Tensor& logits, const Tensor& teacher,
                           float beta, const Tensor& weights) {
  const Tensor q = Fp32(teacher).log_softmax(1);
  const auto diverge = [&](const Tensor& leaf) {
    const Tensor p = Fp32(leaf).log_softmax(1);
    if (beta == 0) return KullbackLeibler(q, p);
    if (beta == 1) return KullbackLeibler(p, q);
    const Tensor m = (q + std::log(beta)).logaddexp(p + std::log1p(-beta));
    return beta * KullbackLeibler(q, m) + (1 - beta) * KullbackLeibler(p, m);
  };
  Tensor divergences = diverge(logits);
  if (weights.defined()) {
    logits.copy_(Gradients(device_.Upload(weights), diverge, logits)[0]);
  }
  return divergences;
}

Tensor Kernels::Sample(const Tensor& logits, absl::Span<const Draw> draws) {
  const Tensor rows = logits.to(at::kCPU, at::kDouble);
  const Tensor tokens = at::empty({rows.size(0)}, at::kInt);
  for (int64_t row = 0; row < rows.size(0); ++row) {
    tokens[row] = SampleRow(rows[row], draws[row]);
  }
  return device_.Upload(tokens);
}

}  // namespace temper::kernels
