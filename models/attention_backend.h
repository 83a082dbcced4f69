// Which tokens of a pass see which. A model attends through the backend of its
// pass, so it need not know about packing, caches or context parallelism.

#ifndef TEMPER_MODELS_ATTENTION_BACKEND_H_
#define TEMPER_MODELS_ATTENTION_BACKEND_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "models/pass.h"

namespace temper::models {

class AttentionBackend {
 public:
  virtual ~AttentionBackend() = default;

  // The backend supplies the spans, so `options` has none. Its address
  // identifies the caller on the tape, which is null if no backward will
  // follow.
  virtual at::Tensor Forward(const Pass& pass,
                             const kernels::AttentionOptions& options,
                             const kernels::Qkv& qkv, Tape* tape) = 0;
  // `sinks` is as it was in `qkv`. It is a parameter, so it is not saved.
  virtual kernels::Qkv Backward(const Pass& pass,
                                const kernels::AttentionOptions& options,
                                const at::Tensor& sinks,
                                const at::Tensor& d_output, Tape& tape) = 0;
};

// Attention within each document of a packed batch.
class DocumentAttention final : public AttentionBackend {
 public:
  // For documents of `lengths` that attend to themselves.
  explicit DocumentAttention(const std::vector<int64_t>& lengths)
      : spans_(kernels::DocumentSpans(lengths)) {}
  // For documents whose keys lie elsewhere than their queries. See
  // kernels::AttentionOptions.
  explicit DocumentAttention(std::vector<kernels::AttentionSpan> spans,
                             std::vector<int32_t> block_table = {})
      : spans_(std::move(spans)), block_table_(std::move(block_table)) {}

  at::Tensor Forward(const Pass& pass, const kernels::AttentionOptions& options,
                     const kernels::Qkv& qkv, Tape* tape) override;
  kernels::Qkv Backward(const Pass& pass,
                        const kernels::AttentionOptions& options,
                        const at::Tensor& sinks, const at::Tensor& d_output,
                        Tape& tape) override;

 private:
  kernels::AttentionOptions WithSpans(kernels::AttentionOptions options) const;

  std::vector<kernels::AttentionSpan> spans_;
  std::vector<int32_t> block_table_;
};

}  // namespace temper::models

#endif  // TEMPER_MODELS_ATTENTION_BACKEND_H_
