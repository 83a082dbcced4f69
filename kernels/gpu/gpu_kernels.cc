#include "kernels/gpu/gpu_kernels.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <optional>
#include <vector>

#include "ATen/ops/_flash_attention_backward.h"
#include "ATen/ops/_flash_attention_forward.h"
#include "ATen/ops/addmm.h"
#include "ATen/ops/empty.h"
#include "ATen/ops/zeros.h"
#include "absl/log/check.h"
#include "kernels/gpu/gpu.h"

namespace temper::kernels {
namespace {

using at::Tensor;
using gpu::View;

static_assert(kNestedBlockSize == 1 << gpu::Dequantize::kNestedShift);

template <typename T>
Tensor BytesOf(absl::Span<const T> values) {
  Tensor bytes =
      at::empty({std::ssize(values) * int64_t{sizeof(T)}}, at::kByte);
  std::memcpy(bytes.data_ptr(), values.data(), bytes.nbytes());
  return bytes;
}

bool IsSwiGlu(Gate function, const Tensor& gate, const Tensor& up) {
  return function == Gate::kSilu && up.defined() && gate.is_contiguous() &&
         up.is_contiguous();
}

double ScaleOf(const AttentionOptions& options) {
  return options.scale.value_or(1 / std::sqrt(options.head_dim));
}

// [tokens, heads * head_dim] as [tokens, heads, head_dim].
Tensor ByHead(const Tensor& x, const AttentionOptions& options) {
  return x.unflatten(1, {x.size(1) / options.head_dim, options.head_dim});
}

// The spans and the window, as FlashAttention takes them.
struct FlashOffsets {
  // int32: the start of each span, followed by the end of the last one.
  Tensor queries;
  Tensor keys;
  // Each span's count of keys. Only set if the keys have gaps, as in a cache.
  std::optional<Tensor> used_keys;
  // At least 2, because with 1 FlashAttention regroups the heads and returns
  // `logsumexp` in another layout.
  int64_t most_queries = 2;
  int64_t most_keys = 0;
  // How many keys before and after its own a query sees; -1 for all.
  int64_t before = -1;
  int64_t after = -1;
};

// Returns nothing unless FlashAttention supports the inputs on every GPU that
// Temper runs on.
std::optional<FlashOffsets> ForFlash(Device& device, const Qkv& qkv,
                                     const AttentionOptions& options) {
  const int64_t size = options.head_dim;
  // The reference kernel gathers a paged cache's blocks, and then calls again.
  if (!options.block_table.empty()) return std::nullopt;
  if (qkv.query.scalar_type() != at::kBFloat16 || qkv.query.numel() == 0 ||
      size % 8 != 0 || (size > 192 && size != 256)) {
    return std::nullopt;
  }
  std::vector<AttentionSpan> spans = options.spans;
  std::erase_if(spans, [](const auto& span) { return span.query_count == 0; });
  std::ranges::sort(spans, {}, &AttentionSpan::query_begin);

  FlashOffsets offsets;
  if (options.causal) {
    offsets.before = options.window - 1;
    offsets.after = 0;
  }
  const int64_t count = std::ssize(spans);
  const Tensor table = at::zeros({3, count + 1}, at::kInt);
  auto rows = table.accessor<int32_t, 2>();
  int64_t key_end = 0;
  bool gaps = false;
  for (int64_t i = 0; i < count; ++i) {
    const AttentionSpan& span = spans[i];
    gaps |= span.key_begin != key_end;
    key_end = span.key_begin + span.key_count;
    rows[0][i + 1] = static_cast<int32_t>(span.query_begin + span.query_count);
    rows[1][i] = static_cast<int32_t>(span.key_begin);
    rows[1][i + 1] = static_cast<int32_t>(key_end);
    rows[2][i] = static_cast<int32_t>(span.key_count);
    offsets.most_queries = std::max(offsets.most_queries, span.query_count);
    offsets.most_keys = std::max(offsets.most_keys, span.key_count);
  }
  const Tensor uploaded = device.UploadOnce(table);
  offsets.queries = uploaded[0];
  offsets.keys = uploaded[1];
  if (gaps || key_end != qkv.key.size(0)) {
    offsets.used_keys = uploaded[2].narrow(0, 0, count);
  }
  return offsets;
}

// A tensor may be freed as soon as its kernel is queued: the allocator gives
// its memory only to work that comes later in the same queue.
class GpuKernels final : public Kernels {
 public:
  GpuKernels(Gpu& gpu, bool bf16)
      : Kernels(gpu, bf16 ? at::kBFloat16 : at::kFloat, bf16), gpu_(gpu) {}

  // Each product accumulates into `out`. The last one, LoRA's small update,
  // goes first, so that a bf16 `out` is rounded only once at the size of the
  // whole sum.
  void Matmul(absl::Span<const Operands> operands, const Tensor& out,
              const MatmulOptions& options) override {
    if (out.numel() == 0) return;
    const at::ScalarType type =
        options.always_fp32 ? at::kFloat : activation_type();
    double beta = options.accumulate ? options.scale : 0;
    for (size_t i = operands.size(); i-- > 0;) {
      if (operands[i].left.size(1) == 0) continue;
      const Tensor left = operands[i].left.to(type);
      const Tensor right = Decode(operands[i].right, type);
      if (out.scalar_type() == type) {
        out.addmm_(left, right, beta, options.scale);
      } else {
        Tensor sum = out;
        at::addmm_out(sum, sum, left, right, at::kFloat, beta, options.scale);
      }
      beta = 1;
    }
    if (beta == 0) {
      out.zero_();
    } else if (beta != 1) {
      out.mul_(beta);
    }
    if (options.bias.defined()) out.add_(options.bias);
    if (options.addend.defined()) out.add_(options.addend);
  }

  Tensor Upcast(const Matrix& matrix) override {
    const Tensor wide = Decode(matrix, at::kFloat);
    return wide.is_alias_of(matrix.data)
               ? wide.clone(at::MemoryFormat::Contiguous)
               : wide.contiguous();
  }

  Tensor Normalize(const Tensor& x, const Norm& norm) override {
    const Tensor gains = ForColumns(norm.gain, x);
    const Tensor biases = ForColumns(norm.bias, x);
    Tensor out = x.new_empty(x.sizes());
    gpu_.Launch(gpu::Normalize{
        {{ViewOf(x)}, ViewOf(gains), biases.defined(), norm.epsilon},
        ViewOf(biases),
        ViewOf(out)});
    return out;
  }

  Tensor NormalizeBackward(const Tensor& d_output, const Tensor& x,
                           const Norm& norm, const Tensor& d_residual,
                           const Tensor& d_gain) override {
    const int64_t rows = x.size(0);
    const Tensor gains = ForColumns(norm.gain, x);
    const Tensor kept = d_gain.defined() ? Floats({rows, 2}) : Tensor();
    auto* stats =
        reinterpret_cast<gpu::RowStats*>(Elements<float>(kept, 2 * rows));
    Tensor d_x = x.new_empty(x.sizes());
    gpu_.Launch(gpu::NormalizeBackward{
        {{ViewOf(x)}, ViewOf(gains), norm.bias.defined(), norm.epsilon},
        ViewLike(d_output, x),
        ViewLike(d_residual, x),
        ViewOf(d_x),
        stats});
    if (!d_gain.defined()) return d_x;
    constexpr int64_t kTokens = gpu::GainGradient::kTokens;
    const Tensor sums = Floats({(rows + kTokens - 1) / kTokens, x.size(1)});
    gpu_.Launch(
        gpu::GainGradient{ViewOf(x), ViewOf(d_output), stats, ViewOf(sums)});
    AddRows(sums, d_gain);
    return d_x;
  }

  void Rope(const Tensor& x, int64_t head_dim, const Tensor& cos,
            const Tensor& sin, bool backward) override {
    const int64_t half = cos.size(1);
    if (head_dim != 2 * half) {
      return Kernels::Rope(x, head_dim, cos, sin, backward);
    }
    CHECK_EQ(cos.size(0), x.size(0));
    CHECK_EQ(x.size(1) % (2 * half), 0);
    gpu_.Launch(gpu::Rotate{ViewOf(x.view({x.numel() / half, half})),
                            ViewOf(cos), ViewLike(sin, cos),
                            x.size(1) / (2 * half), backward ? -1.0F : 1.0F});
  }

  Tensor Glu(Gate function, const Tensor& gate, const Tensor& up) override {
    if (!IsSwiGlu(function, gate, up)) return Kernels::Glu(function, gate, up);
    Tensor out = gate.new_empty(gate.sizes());
    gpu_.Launch(gpu::SwiGlu{{ViewOf(gate)}, ViewLike(up, gate), ViewOf(out)});
    return out;
  }

  void GluBackward(Gate function, const Tensor& d_output, const Tensor& gate,
                   const Tensor& up) override {
    if (!IsSwiGlu(function, gate, up)) {
      return Kernels::GluBackward(function, d_output, gate, up);
    }
    gpu_.Launch(gpu::SwiGluBackward{
        {ViewOf(gate)}, ViewLike(up, gate), ViewLike(d_output, gate)});
  }

  AttentionResult Attention(const Qkv& qkv,
                            const AttentionOptions& options) override {
    const std::optional<FlashOffsets> flash = ForFlash(gpu_, qkv, options);
    if (!flash) return Kernels::Attention(qkv, options);
    const auto results = at::_flash_attention_forward(
        ByHead(qkv.query, options), ByHead(qkv.key, options),
        ByHead(qkv.value, options), flash->queries, flash->keys,
        flash->most_queries, flash->most_keys, /*dropout_p=*/0, options.causal,
        /*return_debug_mask=*/false, std::optional(ScaleOf(options)),
        flash->before, flash->after, flash->used_keys);
    // Its `logsumexp` is [heads, queries].
    const Tensor& output = std::get<0>(results);
    Tensor logsumexp = std::get<1>(results).t();
    if (qkv.sinks.defined()) {
      // A sink only makes the softmax's denominator larger.
      output.mul_(logsumexp.sub(qkv.sinks).sigmoid_().unsqueeze(2));
      logsumexp = logsumexp.logaddexp(qkv.sinks.to(at::kFloat));
    }
    return {output.flatten(1), logsumexp};
  }

  Qkv AttentionBackward(const Tensor& d_output, const Qkv& qkv,
                        const AttentionResult& result,
                        const AttentionOptions& options) override {
    const std::optional<FlashOffsets> flash = ForFlash(gpu_, qkv, options);
    if (!flash || flash->used_keys) {
      return Kernels::AttentionBackward(d_output, qkv, result, options);
    }
    // Only dropout reads it.
    const Tensor random_state = d_output.new_empty({2}, at::kUInt64);
    const auto [d_query, d_key, d_value] = at::_flash_attention_backward(
        ByHead(d_output, options), ByHead(qkv.query, options),
        ByHead(qkv.key, options), ByHead(qkv.value, options),
        ByHead(result.output, options), result.logsumexp.t().contiguous(),
        flash->queries, flash->keys, flash->most_queries, flash->most_keys,
        /*dropout_p=*/0, options.causal, random_state, random_state,
        ScaleOf(options), flash->before, flash->after);
    Qkv d{d_query.flatten(1), d_key.flatten(1), d_value.flatten(1)};
    if (qkv.sinks.defined()) {
      const Tensor dots = RowDots(ByHead(d_output, options).flatten(0, 1),
                                  ByHead(result.output, options).flatten(0, 1));
      d.sinks = qkv.sinks.sub(result.logsumexp)
                    .exp_()
                    .mul_(dots.view(result.logsumexp.sizes()))
                    .sum(0)
                    .neg_();
    }
    return d;
  }

  Tensor Dropout(const Tensor& x, const DropoutMask& mask) override {
    const Tensor keys = gpu_.UploadOnce(mask.token_keys);
    Tensor out = x.new_empty(x.sizes());
    gpu_.Launch(gpu::Dropout{{ViewOf(x)},
                             mask.probability,
                             mask.module_key,
                             Elements<int64_t>(keys, x.size(0)),
                             ViewOf(out)});
    return out;
  }

  Tensor Sample(const Tensor& logits, absl::Span<const Draw> draws) override {
    CHECK_LE(logits.size(1), 1 << gpu::Sample::kColumnBits);
    const int64_t rows = logits.size(0);
    const Tensor uploaded = gpu_.Upload(BytesOf(draws));
    Tensor tokens = logits.new_empty({rows}, at::kInt);
    gpu_.Launch(gpu::Sample{{ViewOf(logits)},
                            static_cast<const Draw*>(uploaded.const_data_ptr()),
                            static_cast<int32_t*>(tokens.data_ptr())});
    return tokens;
  }

  Tensor CrossEntropy(const Tensor& logits, const Tensor& targets,
                      const Tensor& weights) override {
    const int64_t rows = logits.size(0);
    const Tensor ids = gpu_.Upload(targets);
    const Tensor factors = weights.defined() ? gpu_.Upload(weights) : weights;
    Tensor out = Floats({rows});
    gpu_.Launch(gpu::CrossEntropy{{ViewOf(logits)},
                                  Elements<int32_t>(ids, rows),
                                  Elements<float>(factors, rows),
                                  Elements<float>(out, rows)});
    return out;
  }

  Tensor RowSquares(const Tensor& x) override { return SquaresAndZeros(x)[0]; }

  int64_t AddSquares(absl::Span<const Tensor> matrices,
                     ExactSum& squares) override {
    const Tensor sums =
        at::zeros({2}, at::dtype(at::kDouble).device(gpu_.id()));
    for (const Tensor& matrix : matrices) {
      sums.add_(SquaresAndZeros(matrix).sum(1, /*keepdim=*/false, at::kDouble));
    }
    const Tensor found = gpu_.Download(sums);
    gpu_.Wait();
    squares.Add(static_cast<float>(found[0].item<double>()));
    return static_cast<int64_t>(found[1].item<double>());
  }

  void AdamW(absl::Span<const AdamWTensor> tensors,
             const AdamWStep& step) override {
    constexpr int64_t kLongest = gpu::AdamW::kMaxChunk;
    std::vector<gpu::AdamW::Chunk> chunks;
    for (const auto& [weight, gradient, mean, variance, decay] : tensors) {
      const int64_t size = weight.numel();
      for (int64_t first = 0; first < size; first += kLongest) {
        chunks.push_back(
            {Elements<float>(weight, size) + first,
             Elements<float>(gradient, size) + first,
             Elements<float>(mean, size) + first,
             Elements<float>(variance, size) + first,
             static_cast<int32_t>(std::min(kLongest, size - first)),
             static_cast<float>(decay)});
      }
    }
    if (chunks.empty()) return;
    const Tensor table = gpu_.Upload(BytesOf<gpu::AdamW::Chunk>(chunks));
    gpu_.Launch(gpu::AdamW{
        .chunks = static_cast<const gpu::AdamW::Chunk*>(table.const_data_ptr()),
        .chunk_count = std::ssize(chunks),
        .f = FactorsOf(step)});
  }

 private:
  Tensor Floats(at::IntArrayRef sizes) const {
    return at::empty(sizes, at::dtype(at::kFloat).device(gpu_.id()));
  }

  // Returns the `size` contiguous elements of `tensor`, or null if undefined.
  template <typename T>
  T* Elements(const Tensor& tensor, int64_t size) const {
    if (!tensor.defined()) return nullptr;
    CHECK(tensor.device() == gpu_.id() && tensor.is_contiguous());
    CHECK_EQ(tensor.numel(), size);
    return tensor.data_ptr<T>();
  }

  // A vector is a view of one row.
  View ViewOf(const Tensor& x) const {
    if (!x.defined()) return {};
    const bool bf16 = x.scalar_type() == at::kBFloat16;
    CHECK(x.device() == gpu_.id() && (bf16 || x.scalar_type() == at::kFloat))
        << x.toString();
    CHECK(x.stride(-1) == 1 || x.size(-1) == 1 || x.numel() == 0);
    if (x.dim() == 1) return {x.data_ptr(), bf16, 1, x.size(0)};
    CHECK_EQ(x.dim(), 2);
    return {x.data_ptr(), bf16, x.size(0), x.size(1), x.stride(0)};
  }

  // Like ViewOf, and checks that `x` has the shape of `other`.
  View ViewLike(const Tensor& x, const Tensor& other) const {
    if (x.defined()) CHECK_EQ(x.sizes(), other.sizes());
    return ViewOf(x);
  }

  // Returns a gain or a bias for the columns of `x`, in fp32 or bf16.
  static Tensor ForColumns(const Tensor& vector, const Tensor& x) {
    if (!vector.defined()) return vector;
    CHECK_EQ(vector.numel(), x.size(1));
    return vector.scalar_type() == at::kHalf ? vector.to(at::kFloat) : vector;
  }

  // Returns the matrix in `type`, as a view where that is possible.
  Tensor Decode(const Matrix& matrix, at::ScalarType type) {
    const Tensor stored =
        matrix.storage.type == StorageType::kFourBit
            ? Dequantize(matrix.storage.four_bit, matrix.data, type)
            : matrix.data.to(type);
    return matrix.transposed ? stored.t() : stored;
  }

  Tensor Dequantize(const FourBitFormat& format, const Tensor& data,
                    at::ScalarType type) {
    Tensor& values = code_values_[format.code];
    if (!values.defined()) {
      values = gpu_.Upload(BytesOf<float>(CodeValues(format.code)));
      nested_values_ = gpu_.Upload(BytesOf<float>(NestedCodeValues()));
    }
    const uint8_t* bytes = Elements<uint8_t>(data, format.bytes());
    Tensor out = data.new_empty({format.rows, format.columns}, type);
    gpu_.Launch(gpu::Dequantize{
        .out = ViewOf(out),
        .codes = bytes,
        .scales = bytes + format.scales_at(),
        .maxima = format.nested ? bytes + format.maxima_at() : nullptr,
        .offset = format.nested ? bytes + format.offset_at() : nullptr,
        .values = static_cast<const float*>(values.const_data_ptr()),
        .nested_values =
            static_cast<const float*>(nested_values_.const_data_ptr()),
        .block_shift =
            std::countr_zero(static_cast<uint64_t>(format.block_size)),
        .to_float16 = format.rounding == FourBitRounding::kFloat16,
        .to_bfloat16 = format.rounding == FourBitRounding::kBFloat16});
    return out;
  }

  // Returns [2, rows].
  Tensor SquaresAndZeros(const Tensor& x) {
    const int64_t rows = x.size(0);
    Tensor out = Floats({2, rows});
    gpu_.Launch(gpu::Squares{ViewOf(x), Elements<float>(out[0], rows),
                             Elements<float>(out[1], rows)});
    return out;
  }

  Gpu& gpu_;
  std::map<FourBitCode, Tensor> code_values_;
  Tensor nested_values_;
};

}  // namespace

std::unique_ptr<Kernels> MakeGpuKernels(Gpu& gpu, bool bf16) {
  return std::make_unique<GpuKernels>(gpu, bf16 && gpu.description().has_bf16);
}

}  // namespace temper::kernels
