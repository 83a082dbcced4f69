// Softmax attention a block at a time.

#ifndef TEMPER_KERNELS_CPU_ATTENTION_H_
#define TEMPER_KERNELS_CPU_ATTENTION_H_

#include "kernels/attention_options.h"
#include "kernels/cpu/views.h"
#include "kernels/cpu/workers.h"

namespace temper::kernels::cpu {

// The tensors of Kernels::Attention, or their gradients.
struct AttentionViews {
  View query;
  View key;
  View value;
  View output;
};

// Writes `views.output` and `logsumexp`, in fp32.
void Attention(Workers& workers, const AttentionOptions& options,
               const AttentionViews& views, const View& logsumexp);

// Reads `gradients.output`, and writes the other three. With `bf16`, its
// products round their operands and use MultiplyPairs.
void AttentionBackward(Workers& workers, const AttentionOptions& options,
                       const AttentionViews& views, const View& logsumexp,
                       const AttentionViews& gradients, bool bf16);

}  // namespace temper::kernels::cpu

#endif  // TEMPER_KERNELS_CPU_ATTENTION_H_
