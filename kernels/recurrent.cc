// The reference kernels of convolutional and recurrent layers.

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "ATen/TensorOperators.h"
#include "ATen/ops/cat.h"
#include "ATen/ops/constant_pad_nd.h"
#include "ATen/ops/empty_like.h"
#include "ATen/ops/linalg_solve_triangular.h"
#include "ATen/ops/softplus.h"
#include "kernels/autograd.h"
#include "kernels/kernels.h"

namespace temper::kernels {
namespace {

using at::Tensor;

DeltaRuleInputs Rows(const DeltaRuleInputs& all, int64_t begin, int64_t count) {
  return {all.qkv.narrow(0, begin, count),
          all.log_decay.narrow(0, begin, count),
          all.beta_logit.narrow(0, begin, count)};
}

Tensor ZeroState(const Tensor& like, const DeltaRuleOptions& options) {
  return like.new_zeros(
      {options.value_heads, options.key_dim, options.value_dim}, at::kFloat);
}

// Runs one document, and replaces `state`. The tokens of a chunk are solved for
// at once, so only the state passes through a loop, once for each chunk.
Tensor ChunkedDeltaRule(const DeltaRuleInputs& inputs,
                        const DeltaRuleOptions& options, Tensor& state) {
  constexpr int64_t kChunk = 64;
  const int64_t tokens = inputs.qkv.size(0);
  const int64_t size = std::min(kChunk, tokens);
  const int64_t chunks = (tokens + size - 1) / size;
  // From [tokens, heads, width] to [chunks, heads, size, width]. A token of
  // zeros leaves the state as it is.
  const auto by_chunk = [&](const Tensor& x) {
    return at::constant_pad_nd(x, {0, 0, 0, 0, 0, chunks * size - tokens})
        .unflatten(0, {chunks, size})
        .transpose(1, 2);
  };
  const auto unit_heads = [&](const Tensor& x) {
    const Tensor heads = x.unflatten(1, {options.key_heads, 1, -1});
    const Tensor squares = heads.square().sum(-1, /*keepdim=*/true);
    return by_chunk(
        (heads / (squares + kDeltaRuleEpsilon).sqrt())
            .expand({-1, -1, options.value_heads / options.key_heads, -1})
            .flatten(1, 2));
  };
  const std::vector<Tensor> parts =
      Fp32(inputs.qkv)
          .split_with_sizes(
              {options.key_width(), options.key_width(), options.value_width()},
              1);
  const Tensor q = unit_heads(parts[0]) / std::sqrt(options.key_dim);
  const Tensor k = unit_heads(parts[1]);
  const Tensor v = by_chunk(parts[2].unflatten(1, {options.value_heads, -1}));
  const Tensor beta = by_chunk(Fp32(inputs.beta_logit).sigmoid().unsqueeze(2));

  // The logarithm of the decay from a chunk's start, and from token j to token
  // i of a chunk.
  const Tensor log_decay = by_chunk(inputs.log_decay.unsqueeze(2));
  const Tensor later = q.new_ones({size, size}, at::kBool).tril(-1);
  const Tensor from_start = log_decay.cumsum(2).exp();
  const Tensor between =
      (log_decay * later)
          .cumsum(2)
          .masked_fill(later.t(), -std::numeric_limits<float>::infinity())
          .exp();

  // What a token writes is `own` less `recall` times the chunk's first state.
  const Tensor overlaps = (beta * k.matmul(k.mT()) * between) * later;
  const auto solve = [&](const Tensor& x) {
    return at::linalg_solve_triangular(overlaps, beta * x, /*upper=*/false,
                                       /*left=*/true, /*unitriangular=*/true)
        .unbind();
  };
  const std::vector<Tensor> own = solve(v);
  const std::vector<Tensor> recall = solve(k * from_start);
  const std::vector<Tensor> queries = (q * from_start).unbind();
  const std::vector<Tensor> scores = (q.matmul(k.mT()) * between).unbind();
  const std::vector<Tensor> keys =
      (k.mT() * between.narrow(2, size - 1, 1)).unbind();
  const std::vector<Tensor> kept = from_start.narrow(2, size - 1, 1).unbind();
  std::vector<Tensor> outputs;
  for (int64_t i = 0; i < chunks; ++i) {
    const Tensor written = own[i] - recall[i].matmul(state);
    outputs.push_back(queries[i].matmul(state) + scores[i].matmul(written));
    state = state * kept[i] + keys[i].matmul(written);
  }
  return at::cat(outputs, 1).narrow(1, 0, tokens).transpose(0, 1).flatten(1);
}

}  // namespace

Tensor Kernels::Convolve(const Tensor& x, const DepthwiseConv& conv) {
  const int64_t taps = conv.weight.size(2);
  const Tensor padded = at::constant_pad_nd(Fp32(x), {0, 0, taps - 1, 0});
  const Tensor positions = device_.UploadOnce(conv.positions).unsqueeze(1);
  Tensor sum = padded.new_zeros(x.sizes());
  for (int64_t tap = 0; tap < taps; ++tap) {
    const Tensor seen = padded.narrow(0, tap, x.size(0))
                            .masked_fill(positions < taps - 1 - tap, 0);
    sum = sum + seen * conv.weight.select(2, tap).t();
  }
  return (conv.bias.defined() ? sum + conv.bias : sum).type_as(x);
}

Tensor Kernels::ConvolveBackward(const Tensor& d_output, const Tensor& x,
                                 const DepthwiseConv& conv,
                                 const Tensor& d_weight) {
  const auto forward = [&](const Tensor& leaf, const Tensor& weight) {
    return Kernels::Convolve(leaf, {weight, {}, conv.positions});
  };
  const std::vector<Tensor> gradients =
      Gradients(d_output, forward, x, conv.weight);
  AddIfDefined(gradients[1], d_weight);
  return gradients[0].type_as(x);
}

Tensor Kernels::LogDecay(const Tensor& x, const Decay& decay) {
  return -Fp32(decay.log_rate).exp() * at::softplus(Fp32(x) + decay.bias);
}

Tensor Kernels::LogDecayBackward(const Tensor& d_output, const Tensor& x,
                                 const Decay& decay, const Decay& d_decay) {
  const auto forward = [&](const Tensor& leaf, const auto&... parameters) {
    return Kernels::LogDecay(leaf, {parameters...});
  };
  const std::vector<Tensor> gradients =
      Gradients(d_output, forward, x, decay.bias, decay.log_rate);
  AddIfDefined(gradients[1], d_decay.bias);
  AddIfDefined(gradients[2], d_decay.log_rate);
  return gradients[0].type_as(x);
}

Tensor Kernels::DeltaRule(const DeltaRuleInputs& inputs,
                          const DeltaRuleOptions& options,
                          absl::Span<const Tensor> states) {
  Tensor output =
      inputs.qkv.new_empty({inputs.qkv.size(0), options.value_width()});
  int64_t begin = 0;
  for (size_t i = 0; i < options.lengths.size(); ++i) {
    const int64_t count = options.lengths[i];
    Tensor state = states.empty() ? ZeroState(output, options) : states[i];
    output.narrow(0, begin, count)
        .copy_(ChunkedDeltaRule(Rows(inputs, begin, count), options, state));
    if (!states.empty()) states[i].copy_(state);
    begin += count;
  }
  return output;
}

DeltaRuleInputs Kernels::DeltaRuleBackward(const Tensor& d_output,
                                           const DeltaRuleInputs& inputs,
                                           const DeltaRuleOptions& options) {
  const auto forward = [&](const auto&... leaves) {
    Tensor state = ZeroState(d_output, options);
    return ChunkedDeltaRule({leaves...}, options, state);
  };
  DeltaRuleInputs d{at::empty_like(inputs.qkv),
                    at::empty_like(inputs.log_decay),
                    at::empty_like(inputs.beta_logit)};
  int64_t begin = 0;
  for (const int64_t count : options.lengths) {
    const auto [qkv, log_decay, beta_logit] = Rows(inputs, begin, count);
    const std::vector<Tensor> gradients = Gradients(
        d_output.narrow(0, begin, count), forward, qkv, log_decay, beta_logit);
    const DeltaRuleInputs own = Rows(d, begin, count);
    own.qkv.copy_(gradients[0]);
    own.log_decay.copy_(gradients[1]);
    own.beta_logit.copy_(gradients[2]);
    begin += count;
  }
  return d;
}

}  // namespace temper::kernels
