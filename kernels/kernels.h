// The operations that models and optimisers are made of, each forward beside
// its backward. A kernel set implements all of them for some devices.
//
// Activations and their gradients are contiguous matrices of activation_type()
// with a row for each token. Parameters may be fp32, bf16 or fp16. Any count of
// rows may be zero. A parameter's gradient is fp32 and is added to; passing an
// undefined tensor for it means that the parameter is frozen.
//
// All those are on device(). What the host works out for each token (int32
// indices and targets, their weights, dropout's keys) stays on the CPU, and the
// kernels upload it.
//
// On a CPU, every sum has a fixed order, and gradients are added token by
// token. So in fp32 the fused set's results do not depend on the number of
// threads, the instruction set, which other documents share the batch, or
// whether it is taken in pieces. A GPU promises none of that.

#ifndef TEMPER_KERNELS_KERNELS_H_
#define TEMPER_KERNELS_KERNELS_H_

#include <cstdint>
#include <optional>

#include "ATen/core/Tensor.h"
#include "absl/types/span.h"
#include "base/exact_sum.h"
#include "kernels/adamw_step.h"        // IWYU pragma: export
#include "kernels/attention_layout.h"  // IWYU pragma: export
#include "kernels/device.h"            // IWYU pragma: export
#include "kernels/four_bit.h"

namespace temper::kernels {

// A matrix as it is stored, to be widened a panel at a time.
struct Matrix {
  // A 2-D tensor with contiguous rows, or the bytes of `four_bit`.
  at::Tensor data;
  std::optional<FourBitFormat> four_bit;
  // Whether the matrix meant is the transpose of the one stored.
  bool transposed = false;

  Matrix Transposed() const { return {data, four_bit, !transposed}; }
};

// left [M, K] times right [K, N]. `left` may be fp32 or an activation, and a
// transposed view.
struct Term {
  at::Tensor left;
  Matrix right;
};

struct ProductOptions {
  // Starts each sum from the element already in `out`, instead of from zero.
  bool accumulate = false;
  // Applied to the finished sum, in this order. `bias` is [N]; `addend` is
  // [M, N] and must not share memory with `out`.
  float scale = 1;
  at::Tensor bias;
  at::Tensor addend;
  // For decoding, where M is small and memory is the limit. Sums in an order of
  // its own, which does not depend on M either.
  bool few_rows = false;
  // Multiplies in fp32 even if the kernel set uses bf16.
  bool always_fp32 = false;
};

// [queries, heads * head_dim] and twice [keys, key_heads * head_dim]. Each key
// head serves heads / key_heads consecutive heads.
struct Qkv {
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
};

struct Attended {
  at::Tensor output;
  // [queries, heads]: the log of each softmax's denominator.
  at::Tensor log_sum;
};

// Which elements dropout keeps: a pure function of these and the column.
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
  virtual ~Kernels() = default;

  virtual Device& device() const { return HostDevice(); }

  // fp32, but for bf16 on a GPU.
  virtual at::ScalarType activation_type() const { return at::kFloat; }

  // Whether products may round their inputs to bf16, which thin ones need not.
  // They always sum in fp32, but then take k in pairs.
  virtual bool uses_bf16() const = 0;

  // Writes the sum of `terms` to `out`, which is fp32 or an activation, [M, N]
  // with contiguous rows. On a CPU, an element is one chain of fused
  // multiply-adds: term by term, in order of k.
  virtual void Product(absl::Span<const Term> terms, const at::Tensor& out,
                       const ProductOptions& options) = 0;

  // Returns `matrix` as a new, contiguous fp32 tensor.
  virtual at::Tensor Widen(const Matrix& matrix) = 0;

  // Returns `x` as it is kept for backward (in bf16 if uses_bf16(), else `x`
  // itself), and such a tensor as an activation again.
  virtual at::Tensor Stash(const at::Tensor& x) = 0;
  virtual at::Tensor Unstash(const at::Tensor& stashed) = 0;

  // Adds `term` to `sum`, element by element. Both may have any one shape.
  virtual void Add(const at::Tensor& term, const at::Tensor& sum) = 0;

  // Adds each row of `x` in turn to `sum` [columns]: a bias's gradient.
  virtual void AddRows(const at::Tensor& x, const at::Tensor& sum) = 0;

  // Returns rows `indices` of `table`, as an activation. Backward adds row i of
  // `d_output` to row indices[i] of `d_table`.
  virtual at::Tensor Gather(const at::Tensor& table,
                            const at::Tensor& indices) = 0;
  virtual void GatherBackward(const at::Tensor& d_output,
                              const at::Tensor& indices,
                              const at::Tensor& d_table) = 0;

  // Returns x / sqrt(mean(x^2) + epsilon) * gain, by rows. Backward returns the
  // gradient of `x`, plus `d_residual` if that is defined.
  virtual at::Tensor RmsNorm(const at::Tensor& x, const at::Tensor& gain,
                             float epsilon) = 0;
  virtual at::Tensor RmsNormBackward(const at::Tensor& d_output,
                                     const at::Tensor& x,
                                     const at::Tensor& gain, float epsilon,
                                     const at::Tensor& d_residual,
                                     const at::Tensor& d_gain) = 0;

  // Returns (x - mean) / sqrt(variance + epsilon) * gain + bias, by rows.
  // Backward is as RmsNorm's.
  virtual at::Tensor LayerNorm(const at::Tensor& x, const at::Tensor& gain,
                               const at::Tensor& bias, float epsilon) = 0;
  virtual at::Tensor LayerNormBackward(const at::Tensor& d_output,
                                       const at::Tensor& x,
                                       const at::Tensor& gain, float epsilon,
                                       const at::Tensor& d_residual,
                                       const at::Tensor& d_gain,
                                       const at::Tensor& d_bias) = 0;

  // Rotates elements i and i + head_dim / 2 of each head of `x`, in place.
  // `cos` and `sin` are fp32 [rows, head_dim / 2], with contiguous rows. The
  // backward is the same call with `backward` set, which negates `sin`.
  virtual void Rope(const at::Tensor& x, const at::Tensor& cos,
                    const at::Tensor& sin, bool backward) = 0;

  // Returns silu(gate) * up. Backward overwrites `gate` and `up` with their
  // gradients.
  virtual at::Tensor SwiGlu(const at::Tensor& gate, const at::Tensor& up) = 0;
  virtual void SwiGluBackward(const at::Tensor& d_output,
                              const at::Tensor& gate, const at::Tensor& up) = 0;

  // Returns x * (1 + erf(x / sqrt(2))) / 2. Backward returns the gradient of
  // `x`.
  virtual at::Tensor Gelu(const at::Tensor& x) = 0;
  virtual at::Tensor GeluBackward(const at::Tensor& d_output,
                                  const at::Tensor& x) = 0;

  // Softmax attention, scaled by 1 / sqrt(head_dim), in memory linear in the
  // length. Backward returns the gradients of the three inputs.
  virtual Attended Attention(const Qkv& qkv, const AttentionLayout& layout) = 0;
  virtual Qkv AttentionBackward(const at::Tensor& d_output, const Qkv& qkv,
                                const Attended& attended,
                                const AttentionLayout& layout) = 0;

  // Returns the kept elements of `x` over 1 - probability, and zero for the
  // others. It is its own backward.
  virtual at::Tensor Dropout(const at::Tensor& x, const DropoutMask& mask) = 0;

  // Returns the fp32 log-probability [rows] of each row's target. If `weights`
  // [rows] is defined, also overwrites `logits` with the gradient of
  // -sum(weights * log-probabilities); otherwise leaves them as they were.
  virtual at::Tensor CrossEntropy(const at::Tensor& logits,
                                  const at::Tensor& targets,
                                  const at::Tensor& weights) = 0;

  // Returns the sum of squares of each row of the fp32 matrix `x`.
  virtual at::Tensor RowSquares(const at::Tensor& x) = 0;

  // Adds those of all `matrices` to `squares`, and returns how many of their
  // elements are zero. Includes a Device::Wait.
  virtual int64_t AddSquares(absl::Span<const at::Tensor> matrices,
                             ExactSum& squares) = 0;

  virtual void AdamW(absl::Span<const AdamWTensor> tensors,
                     const AdamWStep& step) = 0;
};

}  // namespace temper::kernels

#endif  // TEMPER_KERNELS_KERNELS_H_
