#include "models/attention_backend.h"

namespace temper::models {

at::Tensor DocumentAttention::Forward(const Pass& pass,
                                      const kernels::AttentionOptions& options,
                                      const kernels::Qkv& qkv, Tape* tape) {
  kernels::Kernels& k = *pass.kernels;
  const auto [output, logsumexp] = k.Attention(qkv, WithSpans(options));
  if (tape != nullptr) {
    tape->Save(
        &options,
        {k.SaveForBackward(qkv.query), k.SaveForBackward(qkv.key),
         k.SaveForBackward(qkv.value), k.SaveForBackward(output), logsumexp});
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
      {k.RestoreSaved(saved[0]), k.RestoreSaved(saved[1]),
       k.RestoreSaved(saved[2]), sinks},
      {k.RestoreSaved(saved[3]), saved[4]}, WithSpans(options));
}

kernels::AttentionOptions DocumentAttention::WithSpans(
    kernels::AttentionOptions options) const {
  options.spans = spans_;
  options.block_table = block_table_;
  return options;
}

}  // namespace temper::models
