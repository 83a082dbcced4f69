#include "kernels/gpu/gpu_kernels.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <vector>

#include "ATen/ops/addmm.h"
#include "ATen/ops/empty.h"
#include "ATen/ops/gelu.h"
#include "ATen/ops/gelu_backward.h"
#include "ATen/ops/zeros.h"
#include "absl/log/check.h"
#include "kernels/gpu/attention.h"
#include "kernels/gpu/gpu.h"

namespace temper::kernels {
namespace {

using at::Tensor;
using gpu::Grid;

static_assert(kNestedBlockSize == 1 << gpu::Dequantize::kNestedShift);

template <typename T>
Tensor BytesOf(absl::Span<const T> values) {
  Tensor bytes =
      at::empty({std::ssize(values) * int64_t{sizeof(T)}}, at::kByte);
  std::memcpy(bytes.data_ptr(), values.data(), bytes.nbytes());
  return bytes;
}

// A tensor may be freed as soon as its kernel is queued: the allocator gives
// its memory only to work that comes later in the same queue.
class GpuKernels final : public Kernels {
 public:
  GpuKernels(Gpu& gpu, bool bf16)
      : gpu_(gpu), type_(bf16 ? at::kBFloat16 : at::kFloat) {}

  Device& device() const override { return gpu_; }
  at::ScalarType activation_type() const override { return type_; }
  bool uses_bf16() const override { return type_ == at::kBFloat16; }

  // Each product adds to `out` as it writes. The last term, which is LoRA's
  // small one, goes first, so that only the whole sum is rounded at full size.
  void Product(absl::Span<const Term> terms, const Tensor& out,
               const ProductOptions& options) override {
    if (out.numel() == 0) return;
    const at::ScalarType type = options.always_fp32 ? at::kFloat : type_;
    double kept = options.accumulate ? options.scale : 0;
    for (size_t i = terms.size(); i-- > 0;) {
      if (terms[i].left.size(1) == 0) continue;
      const Tensor left = terms[i].left.to(type);
      const Tensor right = Decode(terms[i].right, type);
      if (out.scalar_type() == type) {
        out.addmm_(left, right, kept, options.scale);
      } else {
        Tensor sum = out;
        at::addmm_out(sum, sum, left, right, at::kFloat, kept, options.scale);
      }
      kept = 1;
    }
    if (kept == 0) {
      out.zero_();
    } else if (kept != 1) {
      out.mul_(kept);
    }
    if (options.bias.defined()) out.add_(options.bias);
    if (options.addend.defined()) out.add_(options.addend);
  }

  Tensor Widen(const Matrix& matrix) override {
    const Tensor wide = Decode(matrix, at::kFloat);
    return wide.is_alias_of(matrix.data)
               ? wide.clone(at::MemoryFormat::Contiguous)
               : wide.contiguous();
  }

  Tensor Stash(const Tensor& x) override { return x; }
  Tensor Unstash(const Tensor& stashed) override { return stashed; }

  void Add(const Tensor& term, const Tensor& sum) override { sum.add_(term); }

  void AddRows(const Tensor& x, const Tensor& sum) override {
    if (sum.defined()) sum.add_(x.sum(0, /*keepdim=*/false, at::kFloat));
  }

  Tensor Gather(const Tensor& table, const Tensor& indices) override {
    return table.index_select(0, gpu_.Upload(indices)).to(type_);
  }

  void GatherBackward(const Tensor& d_output, const Tensor& indices,
                      const Tensor& d_table) override {
    if (!d_table.defined()) return;
    d_table.index_add_(0, gpu_.Upload(indices),
                       d_output.to(d_table.scalar_type()));
  }

  Tensor RmsNorm(const Tensor& x, const Tensor& gain, float epsilon) override {
    return Normalize(x, gain, {}, epsilon);
  }

  Tensor RmsNormBackward(const Tensor& d_output, const Tensor& x,
                         const Tensor& gain, float epsilon,
                         const Tensor& d_residual,
                         const Tensor& d_gain) override {
    return NormalizeBackward(d_output, x, gain, /*centered=*/false, epsilon,
                             d_residual, d_gain);
  }

  Tensor LayerNorm(const Tensor& x, const Tensor& gain, const Tensor& bias,
                   float epsilon) override {
    return Normalize(x, gain, bias, epsilon);
  }

  Tensor LayerNormBackward(const Tensor& d_output, const Tensor& x,
                           const Tensor& gain, float epsilon,
                           const Tensor& d_residual, const Tensor& d_gain,
                           const Tensor& d_bias) override {
    AddRows(d_output, d_bias);
    return NormalizeBackward(d_output, x, gain, /*centered=*/true, epsilon,
                             d_residual, d_gain);
  }

  void Rope(const Tensor& x, const Tensor& cos, const Tensor& sin,
            bool backward) override {
    const int64_t half = cos.size(1);
    CHECK_EQ(cos.size(0), x.size(0));
    CHECK_EQ(x.size(1) % (2 * half), 0);
    gpu_.Launch(gpu::Rotate{GridOf(x.view({x.numel() / half, half})),
                            GridOf(cos), GridLike(sin, cos),
                            x.size(1) / (2 * half), backward ? -1.0F : 1.0F});
  }

  Tensor SwiGlu(const Tensor& gate, const Tensor& up) override {
    Tensor out = gate.new_empty(gate.sizes());
    gpu_.Launch(gpu::SwiGlu{{GridOf(gate)}, GridLike(up, gate), GridOf(out)});
    return out;
  }

  void SwiGluBackward(const Tensor& d_output, const Tensor& gate,
                      const Tensor& up) override {
    gpu_.Launch(gpu::SwiGluBackward{
        {GridOf(gate)}, GridLike(up, gate), GridLike(d_output, gate)});
  }

  Tensor Gelu(const Tensor& x) override { return at::gelu(x); }

  Tensor GeluBackward(const Tensor& d_output, const Tensor& x) override {
    return at::gelu_backward(d_output, x);
  }

  Attended Attention(const Qkv& qkv, const AttentionLayout& layout) override {
    return gpu::Attention(gpu_, qkv, layout);
  }

  Qkv AttentionBackward(const Tensor& d_output, const Qkv& qkv,
                        const Attended& attended,
                        const AttentionLayout& layout) override {
    return gpu::AttentionBackward(gpu_, d_output, qkv, attended, layout);
  }

  Tensor Dropout(const Tensor& x, const DropoutMask& mask) override {
    const Tensor keys = gpu_.Upload(mask.token_keys);
    Tensor out = x.new_empty(x.sizes());
    gpu_.Launch(gpu::Dropout{{GridOf(x)},
                             mask.probability,
                             mask.module_key,
                             Elements<int64_t>(keys, x.size(0)),
                             GridOf(out)});
    return out;
  }

  Tensor CrossEntropy(const Tensor& logits, const Tensor& targets,
                      const Tensor& weights) override {
    const int64_t rows = logits.size(0);
    const Tensor ids = gpu_.Upload(targets);
    const Tensor factors = weights.defined() ? gpu_.Upload(weights) : weights;
    Tensor out = Floats({rows});
    gpu_.Launch(gpu::CrossEntropy{{GridOf(logits)},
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
    constexpr int64_t kLongest = gpu::AdamW::kLongestPiece;
    std::vector<gpu::AdamW::Piece> pieces;
    for (const auto& [weight, gradient, mean, variance, decay] : tensors) {
      const int64_t size = weight.numel();
      for (int64_t first = 0; first < size; first += kLongest) {
        pieces.push_back(
            {Elements<float>(weight, size) + first,
             Elements<float>(gradient, size) + first,
             Elements<float>(mean, size) + first,
             Elements<float>(variance, size) + first,
             static_cast<int32_t>(std::min(kLongest, size - first)),
             static_cast<float>(decay)});
      }
    }
    if (pieces.empty()) return;
    const Tensor table = gpu_.Upload(BytesOf<gpu::AdamW::Piece>(pieces));
    gpu_.Launch(gpu::AdamW{
        .pieces = static_cast<const gpu::AdamW::Piece*>(table.const_data_ptr()),
        .piece_count = std::ssize(pieces),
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

  // A vector is a grid of one row.
  Grid GridOf(const Tensor& x) const {
    if (!x.defined()) return {};
    const bool bf16 = x.scalar_type() == at::kBFloat16;
    CHECK(x.device() == gpu_.id() && (bf16 || x.scalar_type() == at::kFloat))
        << x.toString();
    CHECK(x.stride(-1) == 1 || x.size(-1) == 1 || x.numel() == 0);
    if (x.dim() == 1) return {x.data_ptr(), bf16, 1, x.size(0)};
    CHECK_EQ(x.dim(), 2);
    return {x.data_ptr(), bf16, x.size(0), x.size(1), x.stride(0)};
  }

  // The same, for a matrix that must have the shape of `model`.
  Grid GridLike(const Tensor& x, const Tensor& model) const {
    if (x.defined()) CHECK_EQ(x.sizes(), model.sizes());
    return GridOf(x);
  }

  // Returns a gain or a bias for the columns of `x`, in a type that grids have.
  static Tensor ForColumns(const Tensor& vector, const Tensor& x) {
    if (!vector.defined()) return vector;
    CHECK_EQ(vector.numel(), x.size(1));
    return vector.scalar_type() == at::kHalf ? vector.to(at::kFloat) : vector;
  }

  // Returns the matrix in `type`, as a view where that is possible.
  Tensor Decode(const Matrix& matrix, at::ScalarType type) {
    const Tensor stored = matrix.four_bit
                              ? Dequantize(*matrix.four_bit, matrix.data, type)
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
        .out = GridOf(out),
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

  // With a bias, it is a LayerNorm.
  Tensor Normalize(const Tensor& x, const Tensor& gain, const Tensor& bias,
                   float epsilon) {
    const Tensor gains = ForColumns(gain, x);
    const Tensor biases = ForColumns(bias, x);
    Tensor out = x.new_empty(x.sizes());
    gpu_.Launch(
        gpu::Normalize{{{GridOf(x)}, GridOf(gains), bias.defined(), epsilon},
                       GridOf(biases),
                       GridOf(out)});
    return out;
  }

  Tensor NormalizeBackward(const Tensor& d_output, const Tensor& x,
                           const Tensor& gain, bool centered, float epsilon,
                           const Tensor& d_residual, const Tensor& d_gain) {
    const int64_t rows = x.size(0);
    const Tensor gains = ForColumns(gain, x);
    const Tensor kept = d_gain.defined() ? Floats({rows, 2}) : Tensor();
    auto* standards =
        reinterpret_cast<gpu::Standard*>(Elements<float>(kept, 2 * rows));
    Tensor d_x = x.new_empty(x.sizes());
    gpu_.Launch(
        gpu::NormalizeBackward{{{GridOf(x)}, GridOf(gains), centered, epsilon},
                               GridLike(d_output, x),
                               GridLike(d_residual, x),
                               GridOf(d_x),
                               standards});
    if (!d_gain.defined()) return d_x;
    constexpr int64_t kTokens = gpu::GainGradient::kTokens;
    const Tensor sums = Floats({(rows + kTokens - 1) / kTokens, x.size(1)});
    gpu_.Launch(gpu::GainGradient{GridOf(x), GridOf(d_output), standards,
                                  GridOf(sums)});
    AddRows(sums, d_gain);
    return d_x;
  }

  // Returns [2, rows].
  Tensor SquaresAndZeros(const Tensor& x) {
    const int64_t rows = x.size(0);
    Tensor out = Floats({2, rows});
    gpu_.Launch(gpu::Squares{GridOf(x), Elements<float>(out[0], rows),
                             Elements<float>(out[1], rows)});
    return out;
  }

  Gpu& gpu_;
  const at::ScalarType type_;
  std::map<FourBitCode, Tensor> code_values_;
  Tensor nested_values_;
};

}  // namespace

std::unique_ptr<Kernels> MakeGpuKernels(Gpu& gpu, bool bf16) {
  return std::make_unique<GpuKernels>(gpu, bf16);
}

}  // namespace temper::kernels
