// The reference kernels. They aim to be plainly right, not fast. Those of
// recurrent layers are in recurrent.cc, and those over logits in logits.cc.

#include "kernels/kernels.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "ATen/TensorOperators.h"
#include "ATen/ops/cat.h"
#include "ATen/ops/empty.h"
#include "ATen/ops/gelu.h"
#include "ATen/ops/gelu_backward.h"
#include "ATen/ops/layer_norm.h"
#include "ATen/ops/silu.h"
#include "ATen/ops/tensor.h"
#include "ATen/ops/zeros_like.h"
#include "absl/log/check.h"
#include "kernels/autograd.h"
#include "kernels/dropout_bits.h"

namespace temper::kernels {
namespace {

using at::Tensor;

Tensor Activate(Gate function, const Tensor& x) {
  if (function == Gate::kSilu) return at::silu(x);
  if (function == Gate::kGeluTanh) return at::gelu(x, "tanh");
  return function == Gate::kSigmoid ? x.sigmoid() : x.clone();
}

// Splits the spans into blocks of queries, each with the keys that any of its
// queries sees. This bounds the scores that exist at one time.
std::vector<AttentionSpan> Blocks(const AttentionOptions& options) {
  constexpr int64_t kQueries = 256;
  std::vector<AttentionSpan> blocks;
  for (const auto& [query_begin, queries, key_begin, keys] : options.spans) {
    for (int64_t first = 0; first < queries; first += kQueries) {
      const int64_t count = std::min(kQueries, queries - first);
      const int64_t own_key = keys - queries + first;
      const int64_t end = options.causal ? own_key + count : keys;
      const int64_t begin =
          options.causal && options.window > 0
              ? std::max<int64_t>(0, own_key - options.window + 1)
              : 0;
      blocks.push_back(
          {query_begin + first, count, key_begin + begin, end - begin});
    }
  }
  return blocks;
}

Tensor QueryRows(const Tensor& x, const AttentionSpan& span) {
  return x.narrow(0, span.query_begin, span.query_count);
}

Qkv Rows(const Qkv& qkv, const AttentionSpan& span) {
  return {QueryRows(qkv.query, span),
          qkv.key.narrow(0, span.key_begin, span.key_count),
          qkv.value.narrow(0, span.key_begin, span.key_count), qkv.sinks};
}

// Attends as if all of `qkv` were one span.
AttentionResult AttendBlock(const Qkv& qkv, const AttentionOptions& options) {
  const auto by_head = [&](const Tensor& x) {
    return Fp32(x).unflatten(1, {-1, options.head_dim}).transpose(0, 1);
  };
  const int64_t group = qkv.query.size(1) / qkv.key.size(1);
  const Tensor key = by_head(qkv.key).repeat_interleave(group, 0);
  const Tensor value = by_head(qkv.value).repeat_interleave(group, 0);
  const int64_t earlier = qkv.key.size(0) - qkv.query.size(0);
  Tensor seen = key.new_ones({qkv.query.size(0), qkv.key.size(0)}, at::kBool);
  if (options.causal) {
    seen = seen.tril(earlier);
    if (options.window > 0) seen = seen.triu(earlier - options.window + 1);
  }
  const double divisor =
      options.scale ? 1 / *options.scale : std::sqrt(options.head_dim);
  Tensor scores =
      (by_head(qkv.query).matmul(key.mT()) / divisor)
          .masked_fill(~seen, -std::numeric_limits<float>::infinity());
  if (qkv.sinks.defined()) {
    scores = at::cat(
        {scores,
         Fp32(qkv.sinks).view({-1, 1, 1}).expand({-1, scores.size(1), 1})},
        2);
  }
  const Tensor weights = scores.softmax(2).narrow(2, 0, value.size(1));
  return {weights.matmul(value).transpose(0, 1).flatten(1),
          scores.detach().logsumexp(2).t()};
}

class Host final : public Device {
 public:
  at::Device id() const override { return at::kCPU; }
  at::Tensor Upload(const at::Tensor& x) override { return x; }
  at::Tensor Download(const at::Tensor& x) override { return x; }
  void Wait() override {}
  at::Tensor Pin(const at::Tensor& x) override { return x; }
  MemoryStats memory() const override { return CpuMemoryStats(); }
  void ResetPeak() override { ResetCpuMemoryPeak(); }
};

}  // namespace

Device& HostDevice() {
  static auto* const kHost = new Host;
  return *kHost;
}

std::unique_ptr<Kernels> MakeReferenceKernels(Device& device) {
  return std::make_unique<Kernels>(device, at::kFloat, /*uses_bf16=*/false);
}

Storage StorageOf(at::ScalarType dtype) {
  if (dtype == at::kBFloat16) return {StorageType::kBFloat16};
  if (dtype == at::kHalf) return {StorageType::kFloat16};
  CHECK(dtype == at::kFloat) << dtype;
  return {StorageType::kFloat32};
}

at::ScalarType DtypeOf(const Storage& storage) {
  if (storage.quantized()) return at::kByte;
  if (storage.type == StorageType::kBFloat16) return at::kBFloat16;
  return storage.type == StorageType::kFloat16 ? at::kHalf : at::kFloat;
}

Matrix Matrix::Transposed() const {
  Matrix flipped = *this;
  flipped.transposed = !transposed;
  return flipped;
}

int64_t Matrix::columns() const {
  if (!storage.quantized() && !storage.is_packed()) {
    return data.size(transposed ? 0 : 1);
  }
  return transposed ? storage.rows() : storage.columns();
}

void Kernels::Matmul(absl::Span<const Operands> operands, const Tensor& out,
                     const MatmulOptions& options) {
  Tensor sum = Fp32(options.accumulate ? out : at::zeros_like(out));
  for (const auto& [left, right] : operands) {
    sum = sum + Fp32(left).mm(Upcast(right));
  }
  sum = sum * options.scale;
  AddIfDefined(options.bias, sum);
  AddIfDefined(options.addend, sum);
  out.copy_(sum);
}

void Kernels::AddFactorGradient(const Tensor& d_output, const Tensor& input,
                                const Tensor& gradient) {
  if (!gradient.defined()) return;
  Matmul({{d_output.t(), {input}}}, gradient,
         {.accumulate = true, .always_fp32 = !device_.is_gpu()});
}

void Kernels::GroupedMatmul(absl::Span<const Product> products) {
  for (const auto& [operands, out, options] : products) {
    Matmul(operands, out, options);
  }
}

Matrix Kernels::Pack(const Matrix& right) { return right; }

Tensor Kernels::Upcast(const Matrix& matrix) {
  CHECK(!matrix.storage.is_packed());
  Tensor stored = matrix.data;
  if (matrix.storage.type == StorageType::kFourBit) {
    const FourBitFormat& format = matrix.storage.four_bit;
    const Tensor bytes = matrix.data.cpu();
    stored = at::empty({format.rows, format.columns}, at::kFloat);
    Dequantize(format, bytes.const_data_ptr<uint8_t>(), 0, stored.numel(),
               stored.data_ptr<float>());
  } else if (matrix.storage.is_block_scaled()) {
    const BlockScaledFormat& format = matrix.storage.scaled;
    stored = at::empty({format.rows, format.columns}, at::kFloat);
    Dequantize(format, matrix.data.const_data_ptr<uint8_t>(),
               stored.data_ptr<float>());
  } else if (matrix.storage.is_int8()) {
    const Int8Format& format = matrix.storage.int8;
    stored = at::empty({format.rows, format.columns}, at::kFloat);
    for (int64_t row = 0; row < format.rows; ++row) {
      Dequantize(format, matrix.data.const_data_ptr<uint8_t>(), row,
                 stored.data_ptr<float>() + row * format.columns);
    }
  }
  if (matrix.transposed) stored = stored.t();
  return matrix.data.new_empty(stored.sizes(), at::kFloat).copy_(stored);
}

Tensor Kernels::Downcast(const Tensor& x) { return x; }
Tensor Kernels::Restore(const Tensor& saved) { return saved; }

void Kernels::Add(const Tensor& term, const Tensor& sum) { sum.add_(term); }

void Kernels::AddRows(const Tensor& x, const Tensor& sum) {
  if (sum.defined()) sum.add_(x.sum(0, /*keepdim=*/false, at::kFloat));
}

Tensor Kernels::Gather(const Tensor& table, const Tensor& indices) {
  return table.index_select(0, device_.UploadOnce(indices))
      .to(activation_type_);
}

void Kernels::GatherBackward(const Tensor& d_output, const Tensor& indices,
                             const Tensor& d_table) {
  if (!d_table.defined()) return;
  d_table.index_add_(0, device_.UploadOnce(indices),
                     d_output.to(d_table.scalar_type()));
}

void Kernels::Scatter(const Tensor& x, const Tensor& indices,
                      const Tensor& table) {
  table.index_copy_(0, device_.UploadOnce(indices.to(at::kLong)), x);
}

Tensor Kernels::Normalize(const Tensor& x, const Norm& norm) {
  if (norm.bias.defined()) {
    return at::layer_norm(Fp32(x), {x.size(1)}, Fp32(norm.gain),
                          Fp32(norm.bias), norm.epsilon)
        .type_as(x);
  }
  const Tensor mean_square = Fp32(x).square().mean(1, /*keepdim=*/true);
  return (x / (mean_square + norm.epsilon).sqrt() * norm.gain).type_as(x);
}

Tensor Kernels::NormalizeBackward(const Tensor& d_output, const Tensor& x,
                                  const Norm& norm, const Tensor& d_residual,
                                  const Tensor& d_gain) {
  const auto forward = [&](const Tensor& leaf, const Tensor& gain) {
    return Kernels::Normalize(leaf, {gain, norm.bias, norm.epsilon});
  };
  const std::vector<Tensor> gradients =
      Gradients(d_output, forward, x, norm.gain);
  AddIfDefined(d_residual, gradients[0]);
  AddIfDefined(gradients[1], d_gain);
  return gradients[0].type_as(x);
}

void Kernels::Rope(const Tensor& x, int64_t head_dim, const Tensor& cos,
                   const Tensor& sin, bool backward) {
  const int64_t pairs = cos.size(1);
  const Tensor heads =
      x.unflatten(1, {x.size(1) / head_dim, head_dim}).narrow(2, 0, 2 * pairs);
  const Tensor low = heads.narrow(2, 0, pairs);
  const Tensor high = heads.narrow(2, pairs, pairs);
  const Tensor c = cos.unsqueeze(1);
  const Tensor s = (backward ? -sin : sin).unsqueeze(1);
  heads.copy_(at::cat({low * c - high * s, high * c + low * s}, 2));
}

Tensor Kernels::Glu(Gate function, const Tensor& gate, const Tensor& up) {
  if (!up.defined()) return Activate(function, Fp32(gate)).type_as(gate);
  return (Activate(function, Fp32(gate)) * up).type_as(gate);
}

void Kernels::GluBackward(Gate function, const Tensor& d_output,
                          const Tensor& gate, const Tensor& up) {
  const auto forward = [&](const auto&... x) {
    return Kernels::Glu(function, x...);
  };
  const std::vector<Tensor> gradients = Gradients(
      d_output, forward, gate, up.defined() ? up : gate.new_ones({1}));
  gate.copy_(gradients[0]);
  if (up.defined()) up.copy_(gradients[1]);
}

Tensor Kernels::ClampedGlu(const ClampedGate& gate, const Tensor& x) {
  const Tensor pairs = Fp32(x).unflatten(1, {x.size(1) / 2, 2});
  const Tensor g = pairs.select(2, 0).clamp_max(gate.limit);
  const Tensor u = pairs.select(2, 1).clamp(-gate.limit, gate.limit);
  return (g * (g * gate.alpha).sigmoid() * (u + 1)).type_as(x);
}

void Kernels::ClampedGluBackward(const ClampedGate& gate,
                                 const Tensor& d_output, const Tensor& x) {
  const auto forward = [&](const Tensor& leaf) {
    return Kernels::ClampedGlu(gate, leaf);
  };
  x.copy_(Gradients(d_output, forward, x)[0]);
}

Tensor Kernels::SoftCap(const Tensor& x, float cap) {
  return ((Fp32(x) / cap).tanh() * cap).type_as(x);
}

void Kernels::SoftCapBackward(const Tensor& d_output, const Tensor& x,
                              float cap) {
  const auto forward = [&](const Tensor& leaf) {
    return Kernels::SoftCap(leaf, cap);
  };
  x.copy_(Gradients(d_output, forward, x)[0]);
}

Tensor Kernels::Gelu(const Tensor& x) { return at::gelu(x); }

Tensor Kernels::GeluBackward(const Tensor& d_output, const Tensor& x) {
  return at::gelu_backward(d_output, x);
}

AttentionResult Kernels::Attention(const Qkv& qkv,
                                   const AttentionOptions& options) {
  const Tensor& query = qkv.query;
  if (!options.block_table.empty()) {
    AttentionOptions unpaged = options;
    const Tensor table = device_.UploadOnce(
        at::tensor(std::exchange(unpaged.block_table, {}), at::kInt));
    const auto in_order = [&](const Tensor& x) {
      return x.unflatten(0, {-1, kKeyBlock})
          .index_select(0, table)
          .flatten(0, 1);
    };
    return Attention({query, in_order(qkv.key), in_order(qkv.value), qkv.sinks},
                     unpaged);
  }
  AttentionResult result{
      at::zeros_like(query),
      query.new_zeros({query.size(0), query.size(1) / options.head_dim},
                      at::kFloat)};
  for (const AttentionSpan& block : Blocks(options)) {
    const AttentionResult part = AttendBlock(Rows(qkv, block), options);
    QueryRows(result.output, block).copy_(part.output);
    QueryRows(result.logsumexp, block).copy_(part.logsumexp);
  }
  return result;
}

Qkv Kernels::AttentionBackward(const Tensor& d_output, const Qkv& qkv,
                               const AttentionResult& /*result*/,
                               const AttentionOptions& options) {
  const auto forward = [&](const auto&... leaves) {
    return AttendBlock({leaves...}, options).output;
  };
  const Qkv d{
      at::zeros_like(qkv.query), at::zeros_like(qkv.key, at::kFloat),
      at::zeros_like(qkv.value, at::kFloat),
      qkv.sinks.defined() ? at::zeros_like(qkv.sinks, at::kFloat) : Tensor()};
  for (const AttentionSpan& block : Blocks(options)) {
    const auto [query, key, value, sinks] = Rows(qkv, block);
    const Tensor d_rows = QueryRows(d_output, block);
    const std::vector<Tensor> gradients =
        sinks.defined() ? Gradients(d_rows, forward, query, key, value, sinks)
                        : Gradients(d_rows, forward, query, key, value);
    AddIfDefined(gradients.back(), d.sinks);
    const Qkv sums = Rows(d, block);
    sums.query.copy_(gradients[0]);
    sums.key.add_(gradients[1]);
    sums.value.add_(gradients[2]);
  }
  return {d.query, d.key.type_as(qkv.key), d.value.type_as(qkv.value), d.sinks};
}

Tensor Kernels::Dropout(const Tensor& x, const DropoutMask& mask) {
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

Tensor Kernels::DropoutMatmul(const Tensor& x, const DropoutMask& mask,
                              const Matrix& a, float scale) {
  const Matrix right = a.Transposed();
  Tensor out = x.new_empty({x.size(0), right.columns()}, activation_type_);
  Matmul({{Dropout(x, mask), right}}, out, {.scale = scale});
  return out;
}

void Kernels::DropoutMatmulBackward(const Tensor& d_output, const Tensor& x,
                                    const DropoutMask& mask, const Matrix& a,
                                    const Tensor& d_a, Tensor& d_x) {
  AddFactorGradient(d_output, Dropout(x, mask), d_a);
  Tensor term = x.new_empty(x.sizes(), activation_type_);
  Matmul({{d_output, a}}, term, {});
  term = Dropout(term, mask);
  if (d_x.defined()) {
    Add(term, d_x);
  } else {
    d_x = std::move(term);
  }
}

Tensor Kernels::RowSquares(const Tensor& x) { return x.square().sum(1); }

Tensor Kernels::RowDots(const Tensor& a, const Tensor& b) {
  return (Fp32(a) * b).sum(1);
}

int64_t Kernels::AddSquares(absl::Span<const Tensor> matrices,
                            ExactSum& squares) {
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

void Kernels::AdamW(absl::Span<const AdamWTensor> tensors,
                    const AdamWStep& step) {
  for (const auto& [weight, gradient, mean, variance, decay] : tensors) {
    const Tensor g = gradient * step.gradient_scale;
    mean.copy_(step.beta1 * mean + (1 - step.beta1) * g);
    variance.copy_(step.beta2 * variance + (1 - step.beta2) * g * g);
    weight.copy_(weight * decay -
                 step.step_size * mean /
                     (variance.sqrt() / step.sqrt_correction + step.epsilon));
  }
}

}  // namespace temper::kernels
