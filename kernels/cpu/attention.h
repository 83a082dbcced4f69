// Softmax attention a block at a time, in fp32.

#ifndef TEMPER_KERNELS_CPU_ATTENTION_H_
#define TEMPER_KERNELS_CPU_ATTENTION_H_

#include "kernels/attention_layout.h"
#include "kernels/cpu/views.h"
#include "kernels/cpu/workers.h"

namespace temper::kernels::cpu {

// The tensors of Kernels::Attention, or their gradients.
struct AttentionGrids {
  Grid query;
  Grid key;
  Grid value;
  Grid output;
};

// Writes `grids.output` and `log_sum`.
void Attention(Workers& workers, const AttentionLayout& layout,
               const AttentionGrids& grids, const Grid& log_sum);

// Reads `gradients.output`, and writes the other three.
void AttentionBackward(Workers& workers, const AttentionLayout& layout,
                       const AttentionGrids& grids, const Grid& log_sum,
                       const AttentionGrids& gradients);

}  // namespace temper::kernels::cpu

#endif  // TEMPER_KERNELS_CPU_ATTENTION_H_
