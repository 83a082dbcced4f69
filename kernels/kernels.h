// The operations that models and optimisers are made of, each forward beside
// its backward.
//
// Every operation has a default, its reference kernel: plain ATen code that
// runs on any device and computes in fp32. A backend overrides only the
// operations that it tunes.
//
// Activations and their gradients are contiguous matrices of activation_type()
// with a row for each token. Parameters may be fp32, bf16 or fp16. Any count of
// rows may be zero. A parameter's gradient is fp32 and is added to; passing an
// undefined tensor for it means that the parameter is frozen.
//
// All those tensors are on device(). Per-token inputs that the host computes
// (indices, targets, loss weights and dropout keys) stay on the CPU, and the
// kernels upload them.
//
// In the tuned CPU kernels every sum has a fixed order, and gradients are added
// token by token. So their fp32 results do not depend on the number of threads,
// the instruction set, the other documents in the batch, or how the batch is
// split. The reference and GPU kernels promise none of that.

#ifndef TEMPER_KERNELS_KERNELS_H_
#define TEMPER_KERNELS_KERNELS_H_

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "ATen/core/Tensor.h"
#include "absl/types/span.h"
#include "base/exact_sum.h"
#include "kernels/adamw_step.h"          // IWYU pragma: export
#include "kernels/attention_options.h"   // IWYU pragma: export
#include "kernels/delta_rule_options.h"  // IWYU pragma: export
#include "kernels/device.h"              // IWYU pragma: export
#include "kernels/gate.h"                // IWYU pragma: export
#include "kernels/sampling.h"            // IWYU pragma: export
#include "kernels/storage.h"             // IWYU pragma: export

namespace temper::kernels {

// The CPU. Its transfers return their argument.
Device& HostDevice();

// Convert between a storage and the type of the tensor that holds it. StorageOf
// requires fp32, bf16 or fp16.
Storage StorageOf(at::ScalarType dtype);
at::ScalarType DtypeOf(const Storage& storage);

// A matrix in any storage, or its transpose.
struct Matrix {
  Matrix() = default;
  // `values` is 2-D, with contiguous rows.
  Matrix(at::Tensor values)  // NOLINT(google-explicit-constructor)
      : data(std::move(values)), storage(StorageOf(data.scalar_type())) {}
  Matrix(at::Tensor held, const Storage& held_as)
      : data(std::move(held)),
        storage(held_as),
        transposed(held_as.scaled.transposed) {}

  Matrix Transposed() const;
  // After any transposition.
  int64_t columns() const;

  at::Tensor data;
  Storage storage;
  bool transposed = false;
};

// left [M, K] times right [K, N]. `left` is fp32 or an activation, and may be a
// transposed view.
struct Operands {
  at::Tensor left;
  Matrix right;
};

// A longer sum of products loses too much to rounding, if it is taken in one
// go.
inline constexpr int64_t kLongestSum = 8192;

struct MatmulOptions {
  // Starts each sum from the element already in `out`, instead of from zero.
  bool accumulate = false;
  // The epilogue, applied to the finished sum in this order. `bias` is [N].
  // `addend` is [M, N] and must not share memory with `out`.
  float scale = 1;
  at::Tensor bias;
  at::Tensor addend;
  // Multiplies in fp32 even if the kernel set uses bf16.
  bool always_fp32 = false;
};

// The arguments of one Kernels::Matmul.
struct Product {
  std::vector<Operands> operands;
  at::Tensor out;
  MatmulOptions options;
};

// An RMSNorm, x / sqrt(mean(x^2) + epsilon) * gain. With a bias it is a
// LayerNorm, which subtracts the mean from x first and adds the bias last.
struct Norm {
  at::Tensor gain;
  at::Tensor bias;
  float epsilon = 0;
};

// `query` is [queries, num_heads * head_dim]. `key` and `value` are [keys,
// num_kv_heads * head_dim]. Each KV head serves a run of consecutive heads.
struct Qkv {
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
  // [num_heads], or undefined: for each head, a score that joins every softmax
  // and has no value.
  at::Tensor sinks;
};

struct AttentionResult {
  at::Tensor output;
  // [queries, heads]: the log of each softmax's denominator.
  at::Tensor logsumexp;
};

// A causal convolution of each column with its own filter.
struct DepthwiseConv {
  // [columns, 1, taps]. The last tap multiplies the token itself.
  at::Tensor weight;
  // [columns], or undefined.
  at::Tensor bias;
  // int32 [rows], on the CPU: each token's position in its document. Tokens
  // before a document's start count as zero.
  at::Tensor positions;
};

// -exp(log_rate) * softplus(x + bias). Both are [columns].
struct Decay {
  at::Tensor bias;
  at::Tensor log_rate;
};

struct DeltaRuleInputs {
  // Each row holds the heads of the queries, of the keys and of the values.
  at::Tensor qkv;
  // Both are [tokens, value_heads]. `log_decay` is fp32, and at most 0.
  at::Tensor log_decay;
  at::Tensor beta_logit;
};

// Whether dropout keeps an element depends only on these and on its column.
struct DropoutMask {
  float probability = 0;
  // int64 [rows]: random bits for each token.
  at::Tensor token_keys;
  uint64_t module_key = 0;
};

// Four contiguous fp32 tensors of one shape, and the weight's decay factor.
struct AdamWTensor {
  at::Tensor weight;
  at::Tensor gradient;
  at::Tensor mean;
  at::Tensor variance;
  double decay = 1;
};

// Not thread-safe: each rank has its own.
class Kernels {
 public:
  Kernels(Device& device, at::ScalarType activation_type, bool uses_bf16)
      : device_(device),
        activation_type_(activation_type),
        uses_bf16_(uses_bf16) {}
  virtual ~Kernels() = default;

  Device& device() const { return device_; }

  // fp32, or bf16 on a GPU that computes in bf16.
  at::ScalarType activation_type() const { return activation_type_; }

  // Whether matmuls may round their inputs to bf16. They always sum in fp32.
  bool uses_bf16() const { return uses_bf16_; }

  // Writes the sum of the products of `operands` to `out`, which is [M, N] with
  // contiguous rows, and is fp32 or an activation. On a CPU, each element is
  // one chain of fused multiply-adds: product by product, in order of k.
  //
  // A matrix in int8 must be on a CPU, and in the first product. The tuned
  // kernels then quantise its left operand too, and sum that product exactly.
  virtual void Matmul(absl::Span<const Operands> operands,
                      const at::Tensor& out, const MatmulOptions& options);

  // Adds transpose(d_output) * input to `gradient`, which is that of a LoRA
  // factor. A CPU sums it in fp32 at any rank, so its tokens may come in
  // chunks.
  void AddFactorGradient(const at::Tensor& d_output, const at::Tensor& input,
                         const at::Tensor& gradient);

  // Runs matmuls whose outputs do not overlap, such as one for each expert.
  // Each gets the result that Matmul would give it.
  virtual void GroupedMatmul(absl::Span<const Product> products);

  // Returns `right` in the form that Matmul reads fastest as a right operand,
  // which matters when the left one has few rows. Results keep their bits. It
  // is `right` itself, or a copy whose transpose only Upcast can read.
  virtual Matrix Pack(const Matrix& right);

  // Returns `matrix` as a new, contiguous fp32 tensor.
  virtual at::Tensor Upcast(const Matrix& matrix);

  // Downcast returns `x` itself, or a bf16 copy on a CPU that multiplies in
  // bf16. That halves what is kept for backward, and rounds the input of
  // several matmuls only once. Restore turns it into an activation again. It
  // need not be restored as an input of a matmul, of dropout or of AddRows, or
  // as the `gate` and `up` of Glu, whose result is then in bf16 too.
  virtual at::Tensor Downcast(const at::Tensor& x);
  virtual at::Tensor Restore(const at::Tensor& saved);

  // Adds `term` to `sum`, element by element. Both may have any one shape.
  virtual void Add(const at::Tensor& term, const at::Tensor& sum);

  // Adds each row of `x` in turn to `sum` [columns]: a bias's gradient.
  virtual void AddRows(const at::Tensor& x, const at::Tensor& sum);

  // Returns rows `indices` of `table`, as an activation. Backward adds row i of
  // `d_output` to row indices[i] of `d_table`.
  virtual at::Tensor Gather(const at::Tensor& table, const at::Tensor& indices);
  virtual void GatherBackward(const at::Tensor& d_output,
                              const at::Tensor& indices,
                              const at::Tensor& d_table);

  // Writes row i of `x` to row indices[i] of `table`. No index repeats.
  virtual void Scatter(const at::Tensor& x, const at::Tensor& indices,
                       const at::Tensor& table);

  // Applies `norm` to each row. Backward returns the gradient of `x`, plus
  // `d_residual` if that is defined. The bias's gradient comes from AddRows.
  virtual at::Tensor Normalize(const at::Tensor& x, const Norm& norm);
  virtual at::Tensor NormalizeBackward(const at::Tensor& d_output,
                                       const at::Tensor& x, const Norm& norm,
                                       const at::Tensor& d_residual,
                                       const at::Tensor& d_gain);

  // Rotates elements i and i + pairs of each head of `x`, in place, and leaves
  // the rest of a head alone. `cos` and `sin` are fp32 [rows, pairs], with
  // contiguous rows. The backward is the same call with `backward` set, which
  // negates `sin`.
  virtual void Rope(const at::Tensor& x, int64_t head_dim,
                    const at::Tensor& cos, const at::Tensor& sin,
                    bool backward);

  // Returns function(gate) * up, where an undefined `up` counts as 1. Backward
  // overwrites `gate` and `up` with their gradients. Both may be slices of the
  // columns of a wider matrix.
  virtual at::Tensor Glu(Gate function, const at::Tensor& gate,
                         const at::Tensor& up);
  virtual void GluBackward(Gate function, const at::Tensor& d_output,
                           const at::Tensor& gate, const at::Tensor& up);

  // Applies `gate` to each pair of neighbouring columns of `x`. Backward
  // overwrites `x` with its gradient.
  virtual at::Tensor ClampedGlu(const ClampedGate& gate, const at::Tensor& x);
  virtual void ClampedGluBackward(const ClampedGate& gate,
                                  const at::Tensor& d_output,
                                  const at::Tensor& x);

  // Returns cap * tanh(x / cap). Backward overwrites `x` with its gradient.
  virtual at::Tensor SoftCap(const at::Tensor& x, float cap);
  virtual void SoftCapBackward(const at::Tensor& d_output, const at::Tensor& x,
                               float cap);

  // Returns x * (1 + erf(x / sqrt(2))) / 2. Backward returns the gradient of
  // `x`.
  virtual at::Tensor Gelu(const at::Tensor& x);
  virtual at::Tensor GeluBackward(const at::Tensor& d_output,
                                  const at::Tensor& x);

  // Softmax attention, in memory that is linear in the length. Backward returns
  // the gradients of the three inputs.
  virtual AttentionResult Attention(const Qkv& qkv,
                                    const AttentionOptions& options);
  virtual Qkv AttentionBackward(const at::Tensor& d_output, const Qkv& qkv,
                                const AttentionResult& result,
                                const AttentionOptions& options);

  // Backward returns the gradient of `x`. The bias's comes from AddRows.
  virtual at::Tensor Convolve(const at::Tensor& x, const DepthwiseConv& conv);
  virtual at::Tensor ConvolveBackward(const at::Tensor& d_output,
                                      const at::Tensor& x,
                                      const DepthwiseConv& conv,
                                      const at::Tensor& d_weight);

  // Applies `decay` to each row, and returns fp32. Backward returns the
  // gradient of `x`, and adds to the gradients in `d_decay`.
  virtual at::Tensor LogDecay(const at::Tensor& x, const Decay& decay);
  virtual at::Tensor LogDecayBackward(const at::Tensor& d_output,
                                      const at::Tensor& x, const Decay& decay,
                                      const Decay& d_decay);

  // The gated delta rule. Scales each key k to length 1, and each query q to
  // length 1 / sqrt(key_dim). Each value head has a state S, which is [key_dim,
  // value_dim], and each token of a document does:
  //
  //   S = S * exp(log_decay)
  //   S = S + outer(k, sigmoid(beta_logit) * (v - k S))
  //   output = q S
  //
  // If `states` is empty, each document starts from zero. Otherwise it has an
  // fp32 [value_heads, key_dim, value_dim] for each document, which is read and
  // then overwritten. Backward starts from zero, takes memory that is linear in
  // the length, and returns the gradients of the three inputs.
  virtual at::Tensor DeltaRule(const DeltaRuleInputs& inputs,
                               const DeltaRuleOptions& options,
                               absl::Span<const at::Tensor> states);
  virtual DeltaRuleInputs DeltaRuleBackward(const at::Tensor& d_output,
                                            const DeltaRuleInputs& inputs,
                                            const DeltaRuleOptions& options);

  // Zeroes the dropped elements of `x` and divides the others by 1 -
  // probability. The same call serves as its backward.
  virtual at::Tensor Dropout(const at::Tensor& x, const DropoutMask& mask);

  // Returns scale * Dropout(x) * transpose(a), which is LoRA's first product.
  // Backward takes the gradient of that product before its scale. It adds to
  // `d_a` and to `d_x`, which counts as zero if it is undefined.
  virtual at::Tensor DropoutMatmul(const at::Tensor& x, const DropoutMask& mask,
                                   const Matrix& a, float scale);
  virtual void DropoutMatmulBackward(const at::Tensor& d_output,
                                     const at::Tensor& x,
                                     const DropoutMask& mask, const Matrix& a,
                                     const at::Tensor& d_a, at::Tensor& d_x);

  // Returns the fp32 log-probability [rows] of each row's target. If `weights`
  // [rows] is defined, also overwrites `logits` with the gradient of
  // -sum(weights * log-probabilities); otherwise leaves them as they were.
  virtual at::Tensor CrossEntropy(const at::Tensor& logits,
                                  const at::Tensor& targets,
                                  const at::Tensor& weights);

  // Returns the fp32 divergence [rows] between the softmax p of each row of
  // `logits` and the softmax q of that of `teacher`. `beta` 0 is KL(q || p),
  // and 1 is KL(p || q). Between them it is beta KL(q || m) + (1 - beta) KL(p
  // || m), where m = beta q + (1 - beta) p. If `weights` is defined, also
  // overwrites `logits` with the gradient of sum(weights * divergences).
  virtual at::Tensor Divergence(const at::Tensor& logits,
                                const at::Tensor& teacher, float beta,
                                const at::Tensor& weights);

  // Returns the int32 token [rows] that each row's draw picks. A row that is
  // not finite gives any token, but a logit of minus infinity is never picked.
  virtual at::Tensor Sample(const at::Tensor& logits,
                            absl::Span<const Draw> draws);

  // Returns the sum of squares of each row of the fp32 matrix `x`.
  virtual at::Tensor RowSquares(const at::Tensor& x);

  // Returns the fp32 dot product of each row of `a` with that of `b`.
  virtual at::Tensor RowDots(const at::Tensor& a, const at::Tensor& b);

  // Adds the squares of all elements of `matrices` to `squares`, and returns
  // how many elements are zero. Waits for the device.
  virtual int64_t AddSquares(absl::Span<const at::Tensor> matrices,
                             ExactSum& squares);

  virtual void AdamW(absl::Span<const AdamWTensor> tensors,
                     const AdamWStep& step);

 private:
  Device& device_;
  const at::ScalarType activation_type_;
  const bool uses_bf16_;
};

// Returns the kernel set that overrides nothing.
std::unique_ptr<Kernels> MakeReferenceKernels(Device& device = HostDevice());

}  // namespace temper::kernels

#endif  // TEMPER_KERNELS_KERNELS_H_
