#include "kernels/reference.h"

#include <cmath>
#include <limits>
#include <vector>

#include "ATen/TensorOperators.h"
#include "ATen/core/grad_mode.h"
#include "ATen/ops/cat.h"
#include "ATen/ops/empty.h"
#include "ATen/ops/gelu.h"
#include "ATen/ops/layer_norm.h"
#include "ATen/ops/silu.h"
#include "ATen/ops/zeros_like.h"
#include "kernels/dropout_bits.h"
#include "kernels/four_bit.h"

namespace temper::kernels {
namespace {

using at::Tensor;

// Returns the gradients of function(inputs...) from autograd, so that no
// backward formula here can share a mistake with a tuned kernel.
template <typename Function, typename... Inputs>
std::vector<Tensor> Gradients(const Tensor& d_output, Function function,
                              const Inputs&... inputs) {
  const at::AutoGradMode recording(true);
  std::vector<Tensor> gradients;
  [&](const auto&... leaves) {
    function(leaves...).backward(d_output);
    gradients = {leaves.grad().contiguous()...};
  }(inputs.detach().to(at::kFloat).requires_grad_()...);
  return gradients;
}

void AddIfDefined(const Tensor& term, const Tensor& sum) {
  if (term.defined() && sum.defined()) sum.add_(term);
}

// Returns a span's part of [tokens, heads * head_dim] as [heads, count,
// head_dim].
Tensor Heads(const Tensor& x, int64_t begin, int64_t count, int64_t head_dim) {
  return x.narrow(0, begin, count)
      .unflatten(1, {x.size(1) / head_dim, head_dim})
      .transpose(0, 1);
}

Attended PlainAttention(const Qkv& qkv, const AttentionLayout& layout) {
  const int64_t head_dim = layout.head_dim;
  const int64_t group = qkv.query.size(1) / qkv.key.size(1);
  Attended attended{
      at::zeros_like(qkv.query),
      qkv.query.new_zeros({qkv.query.size(0), qkv.query.size(1) / head_dim})};
  for (const auto& [query_begin, queries, key_begin, keys] : layout.spans) {
    const Tensor query = Heads(qkv.query, query_begin, queries, head_dim);
    const Tensor key =
        Heads(qkv.key, key_begin, keys, head_dim).repeat_interleave(group, 0);
    const Tensor value =
        Heads(qkv.value, key_begin, keys, head_dim).repeat_interleave(group, 0);
    Tensor seen = query.new_ones({queries, keys}, at::kBool);
    if (layout.causal) {
      seen = seen.tril(keys - queries);
      if (layout.window > 0) {
        seen = seen.triu(keys - queries - layout.window + 1);
      }
    }
    const Tensor scores =
        (query.matmul(key.mT()) / std::sqrt(head_dim))
            .masked_fill(~seen, -std::numeric_limits<float>::infinity());
    attended.output.narrow(0, query_begin, queries)
        .copy_(scores.softmax(2).matmul(value).transpose(0, 1).flatten(1));
    attended.log_sum.narrow(0, query_begin, queries)
        .copy_(scores.logsumexp(2).t());
  }
  return attended;
}

class ReferenceKernels final : public Kernels {
 public:
  explicit ReferenceKernels(Device& device) : device_(device) {}

  Device& device() const override { return device_; }
  bool uses_bf16() const override { return false; }

  void Product(absl::Span<const Term> terms, const Tensor& out,
               const ProductOptions& options) override {
    Tensor sum = options.accumulate ? out : at::zeros_like(out);
    for (const Term& term : terms) sum = sum + term.left.mm(Widen(term.right));
    sum = sum * options.scale;
    AddIfDefined(options.bias, sum);
    AddIfDefined(options.addend, sum);
    out.copy_(sum);
  }

  Tensor Widen(const Matrix& matrix) override {
    Tensor stored = matrix.data;
    if (matrix.four_bit) {
      const Tensor bytes = matrix.data.cpu();
      stored = at::empty({matrix.four_bit->rows, matrix.four_bit->columns},
                         at::kFloat);
      Dequantize(*matrix.four_bit, bytes.const_data_ptr<uint8_t>(), 0,
                 stored.numel(), stored.data_ptr<float>());
    }
    if (matrix.transposed) stored = stored.t();
    return matrix.data.new_empty(stored.sizes(), at::kFloat).copy_(stored);
  }

  Tensor Stash(const Tensor& x) override { return x; }
  Tensor Unstash(const Tensor& stashed) override { return stashed; }

  void Add(const Tensor& term, const Tensor& sum) override { sum.add_(term); }

  void AddRows(const Tensor& x, const Tensor& sum) override {
    AddIfDefined(x.sum(0), sum);
  }

  Tensor Gather(const Tensor& table, const Tensor& indices) override {
    return table.index_select(0, device_.Upload(indices)).to(at::kFloat);
  }

  void GatherBackward(const Tensor& d_output, const Tensor& indices,
                      const Tensor& d_table) override {
    if (!d_table.defined()) return;
    d_table.index_add_(0, device_.Upload(indices.to(at::kLong)), d_output);
  }

  Tensor RmsNorm(const Tensor& x, const Tensor& gain, float epsilon) override {
    return x / (x.square().mean(1, /*keepdim=*/true) + epsilon).sqrt() * gain;
  }

  Tensor RmsNormBackward(const Tensor& d_output, const Tensor& x,
                         const Tensor& gain, float epsilon,
                         const Tensor& d_residual,
                         const Tensor& d_gain) override {
    const std::vector<Tensor> gradients = Gradients(
        d_output,
        [&](const auto&... leaves) { return RmsNorm(leaves..., epsilon); }, x,
        gain);
    AddIfDefined(d_residual, gradients[0]);
    AddIfDefined(gradients[1], d_gain);
    return gradients[0];
  }

  Tensor LayerNorm(const Tensor& x, const Tensor& gain, const Tensor& bias,
                   float epsilon) override {
    return at::layer_norm(x, {x.size(1)}, gain.to(at::kFloat),
                          bias.to(at::kFloat), epsilon);
  }

  Tensor LayerNormBackward(const Tensor& d_output, const Tensor& x,
                           const Tensor& gain, float epsilon,
                           const Tensor& d_residual, const Tensor& d_gain,
                           const Tensor& d_bias) override {
    const std::vector<Tensor> gradients = Gradients(
        d_output,
        [&](const auto&... leaves) { return LayerNorm(leaves..., epsilon); }, x,
        gain, at::zeros_like(gain));
    AddIfDefined(d_residual, gradients[0]);
    AddIfDefined(gradients[1], d_gain);
    AddIfDefined(gradients[2], d_bias);
    return gradients[0];
  }

  void Rope(const Tensor& x, const Tensor& cos, const Tensor& sin,
            bool backward) override {
    const int64_t half = cos.size(1);
    const Tensor heads = x.unflatten(1, {x.size(1) / (2 * half), 2 * half});
    const Tensor low = heads.narrow(2, 0, half);
    const Tensor high = heads.narrow(2, half, half);
    const Tensor c = cos.unsqueeze(1);
    const Tensor s = (backward ? -sin : sin).unsqueeze(1);
    heads.copy_(at::cat({low * c - high * s, high * c + low * s}, 2));
  }

  Tensor SwiGlu(const Tensor& gate, const Tensor& up) override {
    return at::silu(gate) * up;
  }

  void SwiGluBackward(const Tensor& d_output, const Tensor& gate,
                      const Tensor& up) override {
    const std::vector<Tensor> gradients = Gradients(
        d_output, [&](const auto&... leaves) { return SwiGlu(leaves...); },
        gate, up);
    gate.copy_(gradients[0]);
    up.copy_(gradients[1]);
  }

  Tensor Gelu(const Tensor& x) override { return at::gelu(x); }

  Tensor GeluBackward(const Tensor& d_output, const Tensor& x) override {
    return Gradients(
        d_output, [&](const Tensor& leaf) { return Gelu(leaf); }, x)[0];
  }

  Attended Attention(const Qkv& qkv, const AttentionLayout& layout) override {
    return PlainAttention(qkv, layout);
  }

  Qkv AttentionBackward(const Tensor& d_output, const Qkv& qkv,
                        const Attended& /*attended*/,
                        const AttentionLayout& layout) override {
    if (layout.spans.empty()) {
      return {at::zeros_like(qkv.query), at::zeros_like(qkv.key),
              at::zeros_like(qkv.value)};
    }
    const std::vector<Tensor> gradients = Gradients(
        d_output,
        [&](const auto&... leaves) {
          return PlainAttention({leaves...}, layout).output;
        },
        qkv.query, qkv.key, qkv.value);
    return {gradients[0], gradients[1], gradients[2]};
  }

  Tensor Dropout(const Tensor& x, const DropoutMask& mask) override {
    const Tensor dropped = at::empty(x.sizes(), at::kBool);
    bool* next = dropped.data_ptr<bool>();
    for (int64_t row = 0; row < x.size(0); ++row) {
      const DropoutRow bits(mask.probability, mask.module_key,
                            mask.token_keys.const_data_ptr<int64_t>()[row]);
      for (int64_t column = 0; column < x.size(1); ++column) {
        *next++ = !bits.Keeps(column);
      }
    }
    return (x / (1 - mask.probability)).masked_fill(dropped.to(x.device()), 0);
  }

  Tensor CrossEntropy(const Tensor& logits, const Tensor& targets,
                      const Tensor& weights) override {
    const Tensor columns = device_.Upload(targets.to(at::kLong)).unsqueeze(1);
    const auto pick = [&](const Tensor& leaf) {
      return leaf.log_softmax(1).gather(1, columns).squeeze(1);
    };
    Tensor picked = pick(logits);
    if (weights.defined()) {
      logits.copy_(Gradients(device_.Upload(-weights), pick, logits)[0]);
    }
    return picked;
  }

  Tensor RowSquares(const Tensor& x) override { return x.square().sum(1); }

  int64_t AddSquares(absl::Span<const Tensor> matrices,
                     ExactSum& squares) override {
    device_.Wait();
    int64_t zeros = 0;
    for (const Tensor& x : matrices) {
      const Tensor sums = RowSquares(x).cpu();
      for (int64_t row = 0; row < sums.numel(); ++row) {
        squares.Add(sums.const_data_ptr<float>()[row]);
      }
      zeros += (x == 0).sum().item<int64_t>();
    }
    return zeros;
  }

  void AdamW(absl::Span<const AdamWTensor> tensors,
             const AdamWStep& step) override {
    for (const auto& [weight, gradient, mean, variance, decay] : tensors) {
      const Tensor g = gradient * step.gradient_scale;
      mean.copy_(step.beta1 * mean + (1 - step.beta1) * g);
      variance.copy_(step.beta2 * variance + (1 - step.beta2) * g * g);
      weight.copy_(weight * decay -
                   step.step_size * mean /
                       (variance.sqrt() / step.sqrt_correction + step.epsilon));
    }
  }

 private:
  Device& device_;
};

}  // namespace

std::unique_ptr<Kernels> MakeReferenceKernels(Device& device) {
  return std::make_unique<ReferenceKernels>(device);
}

}  // namespace temper::kernels
