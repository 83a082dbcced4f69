// Checks tensors, allocates results, and hands plain views to the kernels.

#include "kernels/cpu/cpu_kernels.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "ATen/EmptyTensor.h"
#include "absl/container/inlined_vector.h"
#include "absl/log/check.h"
#include "base/status.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/convert.h"
#include "kernels/cpu/delta_rule.h"
#include "kernels/cpu/dropout.h"
#include "kernels/cpu/grouped_matmul.h"
#include "kernels/cpu/logits.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/row_kernels.h"
#include "kernels/cpu/sinks.h"
#include "kernels/cpu/strips.h"
#include "kernels/cpu/thin_matmul.h"
#include "kernels/cpu/views.h"
#include "kernels/cpu/workers.h"

namespace temper::kernels {
namespace {

using at::Tensor;
using cpu::Range;
using cpu::View;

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

StorageType TypeOf(const Tensor& x) { return StorageOf(x.scalar_type()).type; }

bool HasContiguousRows(const Tensor& matrix) {
  CHECK(matrix.is_cpu() && matrix.dim() == 2) << matrix.sizes();
  return matrix.stride(1) == 1 || matrix.size(1) == 1 || matrix.numel() == 0;
}

cpu::Stored StoredOf(const Tensor& matrix) {
  CHECK(HasContiguousRows(matrix)) << matrix.strides();
  return {matrix.data_ptr(), TypeOf(matrix), matrix.size(0), matrix.size(1),
          matrix.stride(0)};
}

View ViewOf(const Tensor& matrix) {
  if (!matrix.defined()) return {};
  CHECK(matrix.scalar_type() == at::kFloat) << matrix.toString();
  return StoredOf(matrix).AsView();
}

// Like ViewOf, and checks that `matrix` has the shape of `other`.
View ViewLike(const Tensor& matrix, const Tensor& other) {
  if (matrix.defined()) CHECK_EQ(matrix.sizes(), other.sizes());
  return ViewOf(matrix);
}

// For an activation, or what Downcast makes of one. It may be undefined.
cpu::Stored ActivationOf(const Tensor& matrix) {
  if (!matrix.defined()) return {};
  CHECK(matrix.scalar_type() != at::kHalf);
  return StoredOf(matrix);
}

// Also checks that `matrix` has the shape and the type of `other`.
cpu::Stored ActivationLike(const Tensor& matrix, const Tensor& other) {
  if (matrix.defined()) {
    CHECK(matrix.sizes() == other.sizes() && matrix.dtype() == other.dtype());
  }
  return ActivationOf(matrix);
}

cpu::Operand LeftOperand(const Tensor& left) {
  if (HasContiguousRows(left)) return {ActivationOf(left)};
  return {ActivationOf(left.t()), /*transposed=*/true};
}

// Whether thin_matmul.h can multiply `x` by the LoRA factor `a`.
bool IsThinFactor(const Matrix& a, const Tensor& x) {
  return a.storage.type == StorageType::kFloat32 && !a.transposed &&
         a.data.size(0) <= kThin && a.data.size(1) == x.size(1);
}

cpu::AttentionViews ViewsOf(const Qkv& qkv, const Tensor& output) {
  return {ViewOf(qkv.query), ViewOf(qkv.key), ViewLike(qkv.value, qkv.key),
          ViewLike(output, qkv.query)};
}

void CheckOptions(const Qkv& qkv, const AttentionOptions& options) {
  CHECK_EQ(qkv.key.size(1) % options.head_dim, 0);
  CHECK_EQ(qkv.query.size(1) % qkv.key.size(1), 0);
  const std::vector<int32_t>& table = options.block_table;
  for (const int32_t block : table)
    CHECK_LT(block, qkv.key.size(0) / kKeyBlock);
  const int64_t keys =
      table.empty() ? qkv.key.size(0) : std::ssize(table) * kKeyBlock;
  int64_t queries = 0;
  for (const AttentionSpan& span : options.spans) {
    CHECK_LE(span.query_begin + span.query_count, qkv.query.size(0));
    CHECK_LE(span.key_begin + span.key_count, keys);
    queries += span.query_count;
  }
  CHECK_EQ(queries, qkv.query.size(0));
}

cpu::DeltaRuleViews ViewsOf(const DeltaRuleInputs& inputs, const Tensor& output,
                            const DeltaRuleOptions& options) {
  const int64_t tokens =
      std::reduce(options.lengths.begin(), options.lengths.end());
  const auto checked = [&](const Tensor& x, int64_t columns) {
    if (x.defined()) CHECK(x.size(0) == tokens && x.size(1) == columns);
    return ViewOf(x);
  };
  return {checked(inputs.qkv, options.qkv_width()),
          checked(inputs.log_decay, options.value_heads),
          checked(inputs.beta_logit, options.value_heads),
          checked(output, options.value_width())};
}

// From [columns, 1, taps] to fp32 [taps, columns].
Tensor ByTap(const Tensor& weight) {
  return Empty({weight.size(2), weight.size(0)}).copy_(weight.select(1, 0).t());
}

// Checks that no tap reaches before the first row.
const int32_t* PositionsOf(const DepthwiseConv& conv, const Tensor& x) {
  CHECK_EQ(conv.weight.size(0), x.size(1));
  const int32_t* positions = Elements<int32_t>(conv.positions, x.size(0));
  for (int64_t row = 0; row < std::min(x.size(0), conv.weight.size(2) - 1);
       ++row) {
    CHECK_LE(positions[row], row);
  }
  return positions;
}

class CpuKernels final : public Kernels {
 public:
  explicit CpuKernels(const CpuOptions& options)
      : Kernels(HostDevice(), at::kFloat, options.bf16),
        bf16_kind_(options.amx ? cpu::MatmulKind::kAmx
                               : cpu::MatmulKind::kBf16),
        workers_(options),
        grouped_(workers_, options),
        rows_(cpu::MakeRowKernels(workers_)) {}

  void Matmul(absl::Span<const Operands> operands, const Tensor& out,
              const MatmulOptions& options) override {
    Temporaries held;
    const cpu::Product product = ProductOf(operands, out, options, held);
    cpu::Matmul(workers_, product.operands, product.out, product.epilogue,
                product.kind);
  }

  void GroupedMatmul(absl::Span<const Product> products) override {
    Temporaries held;
    std::vector<cpu::Product> views;
    for (const auto& [operands, out, options] : products) {
      views.push_back(ProductOf(operands, out, options, held));
    }
    grouped_.Run(std::move(views));
  }

  Matrix Pack(const Matrix& right) override {
    std::vector<cpu::Workers::Scratch> scales;
    const cpu::Operand operand = RightOperand(right, scales);
    const std::optional<PackedFormat> format = cpu::PackedFormatOf(operand);
    if (!format) return right;
    Tensor bytes = Empty({format->bytes()}, at::kByte);
    cpu::WriteStrips(workers_, operand, *format,
                     static_cast<float*>(bytes.data_ptr()));
    return {std::move(bytes),
            {.type = StorageType::kPacked, .packed = *format}};
  }

  Tensor Upcast(const Matrix& matrix) override {
    if (matrix.storage.is_int8()) return Kernels::Upcast(matrix);
    std::vector<cpu::Workers::Scratch> scales;
    const cpu::Operand operand = RightOperand(matrix, scales);
    Tensor out = Empty({operand.rows(), operand.columns()});
    cpu::Upcast(workers_, operand, ViewOf(out));
    return out;
  }

  Tensor Downcast(const Tensor& x) override {
    if (!uses_bf16()) return x;
    Tensor out = Empty(x.sizes(), at::kBFloat16);
    const View from = ViewOf(x);
    const cpu::Stored to = StoredOf(out);
    workers_.ForRanges(from.rows, from.columns, [&](Range rows) {
      cpu::RoundBlock(workers_.isa(), from.Rows(rows),
                      to.Block(rows, {0, to.columns}),
                      /*whole_pairs=*/false);
    });
    return out;
  }

  Tensor Restore(const Tensor& saved) override {
    return saved.scalar_type() == at::kFloat ? saved : Upcast({saved});
  }

  void Add(const Tensor& term, const Tensor& sum) override {
    const int64_t size = sum.numel();
    rows_->Add(Elements<float>(term, size), Elements<float>(sum, size), size);
  }

  void AddRows(const Tensor& x, const Tensor& sum) override {
    if (!sum.defined()) return;
    rows_->AddRows(ViewOf(Restore(x)), nullptr,
                   {Elements<float>(sum, x.size(1)), 1, x.size(1)});
  }

  Tensor Gather(const Tensor& table, const Tensor& indices) override {
    const cpu::Stored from = StoredOf(table);
    Tensor out = Empty({indices.numel(), from.columns});
    const View to = ViewOf(out);
    const int32_t* index = Indices(indices, to.rows, from.rows);
    workers_.ForRanges(to.rows, to.columns, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end(); ++row) {
        cpu::UpcastBlock(workers_.isa(),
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
    rows_->AddRows(ViewOf(d_output),
                   Indices(indices, d_output.size(0), d_table.size(0)),
                   ViewOf(d_table));
  }

  void Scatter(const Tensor& x, const Tensor& indices,
               const Tensor& table) override {
    const View from = ViewOf(x);
    const View to = ViewOf(table);
    CHECK_EQ(from.columns, to.columns);
    const int32_t* index = Indices(indices, from.rows, to.rows);
    for (int64_t row = 0; row < from.rows; ++row) {
      std::copy_n(from[row], from.columns, to[index[row]]);
    }
  }

  Tensor Normalize(const Tensor& x, const Norm& norm) override {
    const Tensor gain = InFp32(norm.gain);
    const Tensor bias = InFp32(norm.bias);
    Tensor out = Empty(x.sizes());
    rows_->Normalize(
        ViewOf(x),
        {bias.defined(), norm.epsilon, Elements<float>(gain, x.size(1))},
        Elements<float>(bias, x.size(1)), ViewOf(out));
    return out;
  }

  Tensor NormalizeBackward(const Tensor& d_output, const Tensor& x,
                           const Norm& norm, const Tensor& d_residual,
                           const Tensor& d_gain) override {
    const Tensor gain = InFp32(norm.gain);
    Tensor d_x = Empty(x.sizes());
    rows_->NormalizeBackward(
        ViewLike(d_output, x), ViewOf(x),
        {norm.bias.defined(), norm.epsilon, Elements<float>(gain, x.size(1))},
        ViewLike(d_residual, x), ViewOf(d_x),
        Elements<float>(d_gain, x.size(1)));
    return d_x;
  }

  void Rope(const Tensor& x, int64_t head_dim, const Tensor& cos,
            const Tensor& sin, bool backward) override {
    CHECK_EQ(cos.size(0), x.size(0));
    CHECK(x.size(1) % head_dim == 0 && 2 * cos.size(1) <= head_dim);
    rows_->Rope(ViewOf(x), head_dim, ViewOf(cos), ViewLike(sin, cos), backward);
  }

  Tensor Glu(Gate function, const Tensor& gate, const Tensor& up) override {
    Tensor out = Empty(gate.sizes(), gate.scalar_type());
    rows_->Glu(function, ActivationOf(gate), ActivationLike(up, gate),
               ActivationOf(out));
    return out;
  }

  void GluBackward(Gate function, const Tensor& d_output, const Tensor& gate,
                   const Tensor& up) override {
    rows_->GluBackward(function, ViewLike(d_output, gate), ActivationOf(gate),
                       ActivationLike(up, gate));
  }

  Tensor ClampedGlu(const ClampedGate& gate, const Tensor& x) override {
    Tensor out = Empty({x.size(0), x.size(1) / 2});
    rows_->ClampedGlu(gate, ViewOf(x), ViewOf(out));
    return out;
  }

  void ClampedGluBackward(const ClampedGate& gate, const Tensor& d_output,
                          const Tensor& x) override {
    CHECK(d_output.size(0) == x.size(0) && 2 * d_output.size(1) == x.size(1));
    rows_->ClampedGluBackward(gate, ViewOf(d_output), ViewOf(x));
  }

  Tensor SoftCap(const Tensor& x, float cap) override {
    Tensor out = Empty(x.sizes());
    rows_->SoftCap(ViewOf(x), cap, ViewOf(out));
    return out;
  }

  void SoftCapBackward(const Tensor& d_output, const Tensor& x,
                       float cap) override {
    rows_->SoftCapBackward(ViewLike(d_output, x), ViewOf(x), cap);
  }

  Tensor Gelu(const Tensor& x) override {
    Tensor out = Empty(x.sizes());
    rows_->Gelu(ViewOf(x), ViewOf(out));
    return out;
  }

  Tensor GeluBackward(const Tensor& d_output, const Tensor& x) override {
    Tensor d_x = Empty(x.sizes());
    rows_->GeluBackward(ViewLike(d_output, x), ViewOf(x), ViewOf(d_x));
    return d_x;
  }

  AttentionResult Attention(const Qkv& qkv,
                            const AttentionOptions& options) override {
    CheckOptions(qkv, options);
    AttentionResult result{
        Empty(qkv.query.sizes()),
        Empty({qkv.query.size(0), qkv.query.size(1) / options.head_dim})};
    cpu::Attention(workers_, options, ViewsOf(qkv, result.output),
                   ViewOf(result.logsumexp));
    if (const Tensor sinks = InFp32(qkv.sinks); sinks.defined()) {
      cpu::AddSinks(workers_, Elements<float>(sinks, result.logsumexp.size(1)),
                    ViewOf(result.output), ViewOf(result.logsumexp));
    }
    return result;
  }

  Qkv AttentionBackward(const Tensor& d_output, const Qkv& qkv,
                        const AttentionResult& result,
                        const AttentionOptions& options) override {
    CheckOptions(qkv, options);
    Qkv gradients{Empty(qkv.query.sizes()), Empty(qkv.key.sizes()),
                  Empty(qkv.value.sizes())};
    cpu::AttentionBackward(workers_, options, ViewsOf(qkv, result.output),
                           ViewOf(result.logsumexp),
                           ViewsOf(gradients, d_output),
                           uses_bf16() && bf16_kind_ == cpu::MatmulKind::kBf16);
    if (const Tensor sinks = InFp32(qkv.sinks); sinks.defined()) {
      const Tensor& logsumexp = result.logsumexp;
      const auto by_head = [&](const Tensor& x) {
        return x.view({logsumexp.numel(), options.head_dim});
      };
      const Tensor terms =
          RowDots(by_head(d_output), by_head(result.output)).view_as(logsumexp);
      cpu::SinksBackward(workers_, Elements<float>(sinks, terms.size(1)),
                         ViewOf(logsumexp), ViewOf(terms));
      gradients.sinks = Empty({terms.size(1)}).zero_();
      AddRows(terms, gradients.sinks);
    }
    return gradients;
  }

  Tensor Convolve(const Tensor& x, const DepthwiseConv& conv) override {
    Tensor out = Empty(x.sizes());
    rows_->Convolve(ViewOf(x), ViewOf(ByTap(conv.weight)),
                    Elements<float>(InFp32(conv.bias), x.size(1)),
                    PositionsOf(conv, x), ViewOf(out));
    return out;
  }

  Tensor ConvolveBackward(const Tensor& d_output, const Tensor& x,
                          const DepthwiseConv& conv,
                          const Tensor& d_weight) override {
    Tensor d_x = Empty(x.sizes());
    const Tensor d_taps = d_weight.defined() ? ByTap(d_weight) : Tensor();
    rows_->ConvolveBackward(ViewLike(d_output, x), ViewOf(x),
                            ViewOf(ByTap(conv.weight)), PositionsOf(conv, x),
                            ViewOf(d_x), ViewOf(d_taps));
    if (d_weight.defined()) d_weight.select(1, 0).copy_(d_taps.t());
    return d_x;
  }

  Tensor LogDecay(const Tensor& x, const Decay& decay) override {
    return LogDecayAndSlopes(x, decay, {});
  }

  Tensor LogDecayBackward(const Tensor& d_output, const Tensor& x,
                          const Decay& decay, const Decay& d_decay) override {
    Tensor d_x = Empty(x.sizes());
    AddRows(LogDecayAndSlopes(x, decay, d_x).mul_(d_output), d_decay.log_rate);
    AddRows(d_x.mul_(d_output), d_decay.bias);
    return d_x;
  }

  Tensor DeltaRule(const DeltaRuleInputs& inputs,
                   const DeltaRuleOptions& options,
                   absl::Span<const Tensor> states) override {
    CHECK(states.empty() || states.size() == options.lengths.size());
    std::vector<float*> pointers;
    for (const Tensor& state : states) {
      pointers.push_back(
          Elements<float>(state, options.key_dim * options.value_width()));
    }
    Tensor out = Empty({inputs.qkv.size(0), options.value_width()});
    cpu::DeltaRule(workers_, options, ViewsOf(inputs, out, options), pointers);
    return out;
  }

  DeltaRuleInputs DeltaRuleBackward(const Tensor& d_output,
                                    const DeltaRuleInputs& inputs,
                                    const DeltaRuleOptions& options) override {
    DeltaRuleInputs d{Empty(inputs.qkv.sizes()),
                      Empty(inputs.log_decay.sizes()),
                      Empty(inputs.beta_logit.sizes())};
    cpu::DeltaRuleBackward(workers_, options, ViewsOf(inputs, {}, options),
                           ViewsOf(d, d_output, options));
    return d;
  }

  Tensor Dropout(const Tensor& x, const DropoutMask& mask) override {
    Tensor out = Empty(x.sizes());
    const cpu::Dropout dropout = DropoutOf(mask, x);
    const cpu::Stored from = ActivationOf(x);
    const View to = ViewOf(out);
    workers_.ForRanges(from.rows, from.columns, [&](Range rows) {
      dropout.Apply(from.Block(rows, {0, from.columns}), rows.begin, 0,
                    to.Rows(rows));
    });
    return out;
  }

  Tensor DropoutMatmul(const Tensor& x, const DropoutMask& mask,
                       const Matrix& a, float scale) override {
    if (!IsThinFactor(a, x)) return Kernels::DropoutMatmul(x, mask, a, scale);
    Tensor out = Empty({x.size(0), a.data.size(0)});
    cpu::DropThenMultiply(workers_, DropoutOf(mask, x), ActivationOf(x),
                          {StoredOf(a.data), /*transposed=*/true}, scale,
                          ViewOf(out));
    return out;
  }

  void DropoutMatmulBackward(const Tensor& d_output, const Tensor& x,
                             const DropoutMask& mask, const Matrix& a,
                             const Tensor& d_a, Tensor& d_x) override {
    if (!IsThinFactor(a, x)) {
      return Kernels::DropoutMatmulBackward(d_output, x, mask, a, d_a, d_x);
    }
    CHECK(d_output.size(0) == x.size(0) && d_output.size(1) == a.data.size(0));
    const cpu::Dropout dropout = DropoutOf(mask, x);
    if (d_a.defined()) {
      cpu::ThinGradient(workers_, cpu::AsStored(ViewOf(d_output)),
                        ActivationOf(x), ViewLike(d_a, a.data),
                        {.accumulate = true}, &dropout);
    }
    const bool accumulate = d_x.defined();
    if (!accumulate) d_x = Empty(x.sizes());
    cpu::MultiplyThenDrop(workers_, dropout, ViewOf(d_output), ViewOf(a.data),
                          ViewLike(d_x, x), accumulate);
  }

  Tensor CrossEntropy(const Tensor& logits, const Tensor& targets,
                      const Tensor& weights) override {
    const int32_t* target = Indices(targets, logits.size(0), logits.size(1));
    const float* weight = Elements<float>(weights, logits.size(0));
    return MapRows<float>(logits, [&](int64_t row, absl::Span<float> values) {
      return cpu::CrossEntropy(workers_.isa(), values, target[row],
                               weight ? weight + row : nullptr);
    });
  }

  Tensor Divergence(const Tensor& logits, const Tensor& teacher, float beta,
                    const Tensor& weights) override {
    const View theirs = ViewLike(teacher, logits);
    const float* weight = Elements<float>(weights, logits.size(0));
    return MapRows<float>(logits, [&](int64_t row, absl::Span<float> values) {
      return cpu::Divergence(workers_.isa(), values, theirs[row], beta,
                             weight ? weight + row : nullptr);
    });
  }

  Tensor Sample(const Tensor& logits, absl::Span<const Draw> draws) override {
    CHECK_EQ(logits.size(0), std::ssize(draws));
    return MapRows<int32_t>(logits, [&](int64_t row, absl::Span<float> values) {
      return cpu::Sample(workers_.isa(), values, draws[row]);
    });
  }

  Tensor RowSquares(const Tensor& x) override {
    Tensor sums = Empty({x.size(0)});
    rows_->Summarize(ViewOf(x), sums.data_ptr<float>());
    return sums;
  }

  Tensor RowDots(const Tensor& a, const Tensor& b) override {
    Tensor dots = Empty({a.size(0)});
    rows_->RowDots(ViewOf(a), ViewLike(b, a), dots.data_ptr<float>());
    return dots;
  }

  int64_t AddSquares(absl::Span<const Tensor> matrices,
                     ExactSum& squares) override {
    int64_t zeros = 0;
    for (const Tensor& x : matrices) {
      std::vector<float> sums(x.size(0));
      zeros += rows_->Summarize(ViewOf(x), sums.data());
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
  // What the views of a cpu::Product point into, beside the caller's tensors.
  struct Temporaries {
    std::vector<cpu::Workers::Scratch> scales;
    std::vector<Tensor> biases;
  };

  cpu::Dropout DropoutOf(const DropoutMask& mask, const Tensor& x) const {
    return {workers_.isa(), mask.probability, mask.module_key,
            absl::MakeSpan(Elements<int64_t>(mask.token_keys, x.size(0)),
                           x.size(0))};
  }

  // Returns function(row, elements) for each row of `x`.
  template <typename T, typename Function>
  Tensor MapRows(const Tensor& x, Function function) {
    const View view = ViewOf(x);
    Tensor out = Empty({view.rows}, c10::CppTypeToScalarType<T>::value);
    T* results = out.data_ptr<T>();
    workers_.ForRanges(view.rows, view.columns, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end(); ++row) {
        results[row] = function(row, absl::MakeSpan(view[row], view.columns));
      }
    });
    return out;
  }

  cpu::Product ProductOf(absl::Span<const Operands> operands, const Tensor& out,
                         const MatmulOptions& options, Temporaries& held) {
    const Tensor& bias = held.biases.emplace_back(InFp32(options.bias));
    cpu::Product product{.out = ViewOf(out),
                         .epilogue = {options.accumulate, options.scale,
                                      Elements<float>(bias, out.size(1)),
                                      ViewLike(options.addend, out)}};
    for (const Operands& one : operands) {
      const auto& [left, right] = product.operands.emplace_back(cpu::Operands{
          LeftOperand(one.left), RightOperand(one.right, held.scales)});
      CHECK(!one.right.storage.is_int8() ||
            (product.operands.size() == 1 && !left.transposed));
      CHECK(!one.right.storage.is_packed() || !right.transposed);
      CHECK_EQ(left.rows(), out.size(0));
      CHECK_EQ(left.columns(), right.rows());
      CHECK_EQ(right.columns(), out.size(1));
    }
    if (uses_bf16() && !options.always_fp32) product.kind = bf16_kind_;
    return product;
  }

  // For a 4-bit matrix, decodes the block scales into a new entry of `scales`,
  // which must outlive the result.
  cpu::Operand RightOperand(const Matrix& matrix,
                            std::vector<cpu::Workers::Scratch>& scales) {
    if (const Storage& storage = matrix.storage;
        storage.is_int8() || storage.is_block_scaled() || storage.is_packed()) {
      return {{.data = Elements<uint8_t>(matrix.data, storage.bytes()),
               .storage = storage.type,
               .rows = storage.rows(),
               .columns = storage.columns(),
               .scaled = &storage.scaled,
               .packed = &storage.packed,
               .int8 = &storage.int8},
              matrix.transposed};
    }
    if (matrix.storage.type != StorageType::kFourBit) {
      return {StoredOf(matrix.data), matrix.transposed};
    }
    const FourBitFormat& format = matrix.storage.four_bit;
    auto* bytes = Elements<uint8_t>(matrix.data, format.bytes());
    const int64_t blocks = format.blocks();
    float* decoded = scales.emplace_back(workers_.Borrow(blocks)).get();
    workers_.ForRanges(blocks, 1, [&](Range range) {
      DecodeScales(format, bytes, range.begin, range.count,
                   decoded + range.begin);
    });
    return {{.data = bytes,
             .storage = StorageType::kFourBit,
             .rows = format.rows,
             .columns = format.columns,
             .format = &format,
             .scales = decoded},
            matrix.transposed};
  }

  Tensor LogDecayAndSlopes(const Tensor& x, const Decay& decay,
                           const Tensor& slopes) {
    Tensor out = Empty(x.sizes());
    rows_->LogDecay(ViewOf(x), Elements<float>(InFp32(decay.bias), x.size(1)),
                    Elements<float>(InFp32(decay.log_rate), x.size(1)),
                    ViewOf(out), ViewOf(slopes));
    return out;
  }

  // Returns a gain or a bias, which may be undefined, in fp32.
  Tensor InFp32(const Tensor& vector) const {
    if (!vector.defined() || vector.scalar_type() == at::kFloat) return vector;
    CHECK(vector.is_cpu() && vector.is_contiguous());
    const int64_t size = vector.numel();
    Tensor wide = Empty({1, size});
    cpu::UpcastBlock(workers_.isa(),
                     {vector.data_ptr(), TypeOf(vector), 1, size},
                     ViewOf(wide));
    return wide;
  }

  cpu::MatmulKind bf16_kind_;
  cpu::Workers workers_;
  cpu::GroupedMatmul grouped_;
  std::unique_ptr<cpu::RowKernels> rows_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Kernels>> MakeCpuKernels(
    const CpuOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const CpuOptions resolved, ResolveCpuOptions(options));
  return std::make_unique<CpuKernels>(resolved);
}

}  // namespace temper::kernels
