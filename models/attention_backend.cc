#include "models/attention_backend.h"

namespace temper::models {

at::Tensor DocumentAttention::Forward(const Pass& pass,
                                      const kernels::AttentionOptions& options,
                                      const kernels::Qkv& qkv, Tape* tape) {
  kernels::Kernels& k = *pass.kernels;
  const auto [output, logsumexp] = k.Attention(qkv, WithSpans(options));
  if (tape != nullptr) {
    tape->Save(&options,
               {k.Downcast(qkv.query), k.Downcast(qkv.key),
                k.Downcast(qkv.value), k.Downcast(output), logsumexp});
  }
  return output;
}

kernels::Qkv DocumentAttention::Backward(
    const Pass& pass, const kernels::AttentionOptions& options,
    const at::Tensor& sinks, const at::Tensor& d_output, Tape& tape) {
  kernels::Kernels& k = *pass.kernels;
  const std::vector<at::Tensor> saved = tape.Take(&options);
  return k.AttentionBackward(
      d_output,
      {k.Restore(saved[0]), k.Restore(saved[1]), k.Restore(saved[2]), sinks},
      {k.Restore(saved[3]), saved[4]}, WithSpans(options));
}

kernels::AttentionOptions DocumentAttention::WithSpans(
    kernels::AttentionOptions options) const {
  options.spans = spans_;
  options.block_table = block_table_;
  return options;
}

}  // namespace temper::models
