// Checks tensors, allocates results, and hands plain views to the kernels.

#include "kernels/cpu/cpu_kernels.h"

#include <vector>

#include "ATen/EmptyTensor.h"
#include "absl/container/inlined_vector.h"
#include "absl/log/check.h"
#include "base/status.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/convert.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/row_kernels.h"
#include "kernels/cpu/views.h"
#include "kernels/cpu/workers.h"

namespace temper::kernels {
namespace {

using at::Tensor;
using cpu::Grid;
using cpu::Range;

Tensor Empty(at::IntArrayRef sizes, at::ScalarType type = at::kFloat) {
  return at::detail::empty_cpu(sizes, type);
}

// Returns the `size` contiguous elements of `tensor`, or null if undefined.
template <typename T>
T* Elements(const Tensor& tensor, int64_t size) {
  if (!tensor.defined()) return nullptr;
  CHECK(tensor.is_cpu() && tensor.is_contiguous());
  CHECK_EQ(tensor.numel(), size);
  return tensor.data_ptr<T>();
}

const int32_t* Indices(const Tensor& tensor, int64_t size, int64_t bound) {
  const int32_t* indices = Elements<int32_t>(tensor, size);
  for (const int32_t index : absl::MakeSpan(indices, size)) {
    CHECK(index >= 0 && index < bound) << index << " is not below " << bound;
  }
  return indices;
}

cpu::Storage StorageOf(const Tensor& tensor) {
  if (tensor.scalar_type() == at::kBFloat16) return cpu::Storage::kBFloat16;
  if (tensor.scalar_type() == at::kHalf) return cpu::Storage::kFloat16;
  CHECK(tensor.scalar_type() == at::kFloat) << tensor.toString();
  return cpu::Storage::kFloat32;
}

bool HasContiguousRows(const Tensor& matrix) {
  CHECK(matrix.is_cpu() && matrix.dim() == 2) << matrix.sizes();
  return matrix.stride(1) == 1 || matrix.size(1) == 1 || matrix.numel() == 0;
}

cpu::Stored StoredOf(const Tensor& matrix) {
  CHECK(HasContiguousRows(matrix)) << matrix.strides();
  return {matrix.data_ptr(), StorageOf(matrix), matrix.size(0), matrix.size(1),
          matrix.stride(0)};
}

Grid GridOf(const Tensor& matrix) {
  if (!matrix.defined()) return {};
  CHECK(matrix.scalar_type() == at::kFloat) << matrix.toString();
  return StoredOf(matrix).AsGrid();
}

// The same, for a matrix that must have the shape of `model`.
Grid GridLike(const Tensor& matrix, const Tensor& model) {
  if (matrix.defined()) CHECK_EQ(matrix.sizes(), model.sizes());
  return GridOf(matrix);
}

cpu::Operand LeftOperand(const Tensor& left) {
  CHECK(left.scalar_type() == at::kFloat) << left.toString();
  if (HasContiguousRows(left)) return {StoredOf(left)};
  CHECK(left.stride(0) == 1 || left.size(0) == 1) << left.strides();
  return {{left.data_ptr(), cpu::Storage::kFloat32, left.size(1), left.size(0),
           left.stride(1)},
          /*transposed=*/true};
}

cpu::AttentionGrids GridsOf(const Qkv& qkv, const Tensor& output) {
  return {GridOf(qkv.query), GridOf(qkv.key), GridLike(qkv.value, qkv.key),
          GridLike(output, qkv.query)};
}

void CheckLayout(const Qkv& qkv, const AttentionLayout& layout) {
  CHECK_EQ(qkv.key.size(1) % layout.head_dim, 0);
  CHECK_EQ(qkv.query.size(1) % qkv.key.size(1), 0);
  int64_t queries = 0;
  for (const AttentionSpan& span : layout.spans) {
    CHECK_LE(span.query_begin + span.query_count, qkv.query.size(0));
    CHECK_LE(span.key_begin + span.key_count, qkv.key.size(0));
    queries += span.query_count;
  }
  CHECK_EQ(queries, qkv.query.size(0));
}

class CpuKernels final : public Kernels {
 public:
  explicit CpuKernels(const CpuOptions& options)
      : bf16_(options.bf16),
        bf16_kind_(options.amx ? cpu::ProductKind::kAmx
                               : cpu::ProductKind::kBf16),
        workers_(options),
        rows_(cpu::MakeRowKernels(workers_)) {}

  bool uses_bf16() const override { return bf16_; }

  void Product(absl::Span<const Term> terms, const Tensor& out,
               const ProductOptions& options) override {
    std::vector<cpu::Workers::Scratch> scales;
    absl::InlinedVector<cpu::Factors, 8> factors;
    for (const Term& term : terms) {
      const auto& [left, right] = factors.emplace_back(cpu::Factors{
          LeftOperand(term.left), RightOperand(term.right, scales)});
      CHECK_EQ(left.rows(), out.size(0));
      CHECK_EQ(left.columns(), right.rows());
      CHECK_EQ(right.columns(), out.size(1));
    }
    cpu::ProductKind kind = cpu::ProductKind::kFp32;
    if (bf16_ && !options.always_fp32) kind = bf16_kind_;
    if (options.few_rows) kind = cpu::ProductKind::kFewRows;
    const Tensor bias = InFp32(options.bias);
    cpu::Product(
        workers_, factors, GridOf(out),
        {options.accumulate, options.scale, Elements<float>(bias, out.size(1)),
         GridLike(options.addend, out)},
        kind);
  }

  Tensor Widen(const Matrix& matrix) override {
    std::vector<cpu::Workers::Scratch> scales;
    const cpu::Operand operand = RightOperand(matrix, scales);
    Tensor out = Empty({operand.rows(), operand.columns()});
    cpu::Widen(workers_, operand, GridOf(out));
    return out;
  }

  Tensor Stash(const Tensor& x) override {
    if (!bf16_) return x;
    Tensor out = Empty(x.sizes(), at::kBFloat16);
    const Grid from = GridOf(x);
    const cpu::Stored to = StoredOf(out);
    workers_.ForRanges(from.rows, from.columns, [&](Range rows) {
      cpu::RoundBlock(workers_.isa(), from.Rows(rows),
                      to.Block(rows, {0, to.columns}),
                      /*whole_pairs=*/false);
    });
    return out;
  }

  Tensor Unstash(const Tensor& stashed) override {
    return stashed.scalar_type() == at::kFloat ? stashed : Widen({stashed});
  }

  void Add(const Tensor& term, const Tensor& sum) override {
    const int64_t size = sum.numel();
    rows_->Add(Elements<float>(term, size), Elements<float>(sum, size), size);
  }

  void AddRows(const Tensor& x, const Tensor& sum) override {
    if (!sum.defined()) return;
    rows_->AddRows(GridOf(x), nullptr,
                   {Elements<float>(sum, x.size(1)), 1, x.size(1)});
  }

  Tensor Gather(const Tensor& table, const Tensor& indices) override {
    const cpu::Stored from = StoredOf(table);
    Tensor out = Empty({indices.numel(), from.columns});
    const Grid to = GridOf(out);
    const int32_t* index = Indices(indices, to.rows, from.rows);
    workers_.ForRanges(to.rows, to.columns, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end(); ++row) {
        cpu::WidenBlock(workers_.isa(),
                        from.Block({index[row], 1}, {0, from.columns}),
                        to.Rows({row, 1}));
      }
    });
    return out;
  }

  void GatherBackward(const Tensor& d_output, const Tensor& indices,
                      const Tensor& d_table) override {
    if (!d_table.defined()) return;
    CHECK_EQ(d_output.size(1), d_table.size(1));
    rows_->AddRows(GridOf(d_output),
                   Indices(indices, d_output.size(0), d_table.size(0)),
                   GridOf(d_table));
  }

  Tensor RmsNorm(const Tensor& x, const Tensor& gain, float epsilon) override {
    return Normalize(x, {.centered = false, .epsilon = epsilon}, gain, {});
  }

  Tensor RmsNormBackward(const Tensor& d_output, const Tensor& x,
                         const Tensor& gain, float epsilon,
                         const Tensor& d_residual,
                         const Tensor& d_gain) override {
    return NormalizeBackward(d_output, x,
                             {.centered = false, .epsilon = epsilon}, gain,
                             d_residual, d_gain);
  }

  Tensor LayerNorm(const Tensor& x, const Tensor& gain, const Tensor& bias,
                   float epsilon) override {
    return Normalize(x, {.centered = true, .epsilon = epsilon}, gain, bias);
  }

  Tensor LayerNormBackward(const Tensor& d_output, const Tensor& x,
                           const Tensor& gain, float epsilon,
                           const Tensor& d_residual, const Tensor& d_gain,
                           const Tensor& d_bias) override {
    AddRows(d_output, d_bias);
    return NormalizeBackward(d_output, x,
                             {.centered = true, .epsilon = epsilon}, gain,
                             d_residual, d_gain);
  }

  void Rope(const Tensor& x, const Tensor& cos, const Tensor& sin,
            bool backward) override {
    CHECK_EQ(cos.size(0), x.size(0));
    CHECK_EQ(x.size(1) % (2 * cos.size(1)), 0);
    rows_->Rope(GridOf(x), GridOf(cos), GridLike(sin, cos), backward);
  }

  Tensor SwiGlu(const Tensor& gate, const Tensor& up) override {
    Tensor out = Empty(gate.sizes());
    rows_->SwiGlu(GridOf(gate), GridLike(up, gate), GridOf(out));
    return out;
  }

  void SwiGluBackward(const Tensor& d_output, const Tensor& gate,
                      const Tensor& up) override {
    rows_->SwiGluBackward(GridLike(d_output, gate), GridOf(gate),
                          GridLike(up, gate));
  }

  Tensor Gelu(const Tensor& x) override {
    Tensor out = Empty(x.sizes());
    rows_->Gelu(GridOf(x), GridOf(out));
    return out;
  }

  Tensor GeluBackward(const Tensor& d_output, const Tensor& x) override {
    Tensor d_x = Empty(x.sizes());
    rows_->GeluBackward(GridLike(d_output, x), GridOf(x), GridOf(d_x));
    return d_x;
  }

  Attended Attention(const Qkv& qkv, const AttentionLayout& layout) override {
    CheckLayout(qkv, layout);
    Attended attended{
        Empty(qkv.query.sizes()),
        Empty({qkv.query.size(0), qkv.query.size(1) / layout.head_dim})};
    cpu::Attention(workers_, layout, GridsOf(qkv, attended.output),
                   GridOf(attended.log_sum));
    return attended;
  }

  Qkv AttentionBackward(const Tensor& d_output, const Qkv& qkv,
                        const Attended& attended,
                        const AttentionLayout& layout) override {
    CheckLayout(qkv, layout);
    Qkv gradients{Empty(qkv.query.sizes()), Empty(qkv.key.sizes()),
                  Empty(qkv.value.sizes())};
    cpu::AttentionBackward(workers_, layout, GridsOf(qkv, attended.output),
                           GridOf(attended.log_sum),
                           GridsOf(gradients, d_output));
    return gradients;
  }

  Tensor Dropout(const Tensor& x, const DropoutMask& mask) override {
    Tensor out = Empty(x.sizes());
    rows_->Dropout(GridOf(x), mask.probability, mask.module_key,
                   Elements<int64_t>(mask.token_keys, x.size(0)), GridOf(out));
    return out;
  }

  Tensor CrossEntropy(const Tensor& logits, const Tensor& targets,
                      const Tensor& weights) override {
    const int64_t rows = logits.size(0);
    Tensor out = Empty({rows});
    rows_->CrossEntropy(GridOf(logits), Indices(targets, rows, logits.size(1)),
                        Elements<float>(weights, rows), out.data_ptr<float>());
    return out;
  }

  Tensor RowSquares(const Tensor& x) override {
    Tensor sums = Empty({x.size(0)});
    rows_->Summarize(GridOf(x), sums.data_ptr<float>());
    return sums;
  }

  int64_t AddSquares(absl::Span<const Tensor> matrices,
                     ExactSum& squares) override {
    int64_t zeros = 0;
    for (const Tensor& x : matrices) {
      std::vector<float> sums(x.size(0));
      zeros += rows_->Summarize(GridOf(x), sums.data());
      for (const float sum : sums) squares.Add(sum);
    }
    return zeros;
  }

  void AdamW(absl::Span<const AdamWTensor> tensors,
             const AdamWStep& step) override {
    std::vector<cpu::AdamWRun> runs;
    for (const auto& [weight, gradient, mean, variance, decay] : tensors) {
      const int64_t size = weight.numel();
      runs.push_back(
          {Elements<float>(weight, size), Elements<float>(gradient, size),
           Elements<float>(mean, size), Elements<float>(variance, size), size,
           static_cast<float>(decay)});
    }
    rows_->AdamW(runs, FactorsOf(step));
  }

 private:
  // The operand of a 4-bit matrix points into what this adds to `scales`.
  cpu::Operand RightOperand(const Matrix& matrix,
                            std::vector<cpu::Workers::Scratch>& scales) {
    if (!matrix.four_bit) return {StoredOf(matrix.data), matrix.transposed};
    const FourBitFormat& format = *matrix.four_bit;
    auto* bytes = Elements<uint8_t>(matrix.data, format.bytes());
    const int64_t blocks =
        cpu::CeilDiv(format.rows * format.columns, format.block_size);
    float* decoded = scales.emplace_back(workers_.Borrow(blocks)).get();
    workers_.ForRanges(blocks, 1, [&](Range range) {
      DecodeScales(format, bytes, range.begin, range.count,
                   decoded + range.begin);
    });
    return {{.data = bytes,
             .storage = cpu::Storage::kFourBit,
             .rows = format.rows,
             .columns = format.columns,
             .format = &format,
             .scales = decoded},
            matrix.transposed};
  }

  // Returns a gain or a bias, which may be undefined, in fp32.
  Tensor InFp32(const Tensor& vector) const {
    if (!vector.defined() || vector.scalar_type() == at::kFloat) return vector;
    CHECK(vector.is_cpu() && vector.is_contiguous());
    const int64_t size = vector.numel();
    Tensor wide = Empty({1, size});
    cpu::WidenBlock(workers_.isa(),
                    {vector.data_ptr(), StorageOf(vector), 1, size},
                    GridOf(wide));
    return wide;
  }

  Tensor Normalize(const Tensor& x, cpu::Norm norm, const Tensor& gain,
                   const Tensor& bias) {
    const Tensor wide_gain = InFp32(gain);
    const Tensor wide_bias = InFp32(bias);
    norm.gain = Elements<float>(wide_gain, x.size(1));
    Tensor out = Empty(x.sizes());
    rows_->Normalize(GridOf(x), norm, Elements<float>(wide_bias, x.size(1)),
                     GridOf(out));
    return out;
  }

  Tensor NormalizeBackward(const Tensor& d_output, const Tensor& x,
                           cpu::Norm norm, const Tensor& gain,
                           const Tensor& d_residual, const Tensor& d_gain) {
    const Tensor wide_gain = InFp32(gain);
    norm.gain = Elements<float>(wide_gain, x.size(1));
    Tensor d_x = Empty(x.sizes());
    rows_->NormalizeBackward(GridLike(d_output, x), GridOf(x), norm,
                             GridLike(d_residual, x), GridOf(d_x),
                             Elements<float>(d_gain, x.size(1)));
    return d_x;
  }

  bool bf16_;
  cpu::ProductKind bf16_kind_;
  cpu::Workers workers_;
  std::unique_ptr<cpu::RowKernels> rows_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Kernels>> MakeCpuKernels(
    const CpuOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const CpuOptions resolved, ResolveCpuOptions(options));
  return std::make_unique<CpuKernels>(resolved);
}

}  // namespace temper::kernels
