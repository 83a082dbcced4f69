// Attention on a GPU: LibTorch's FlashAttention over the documents' offsets, or
// where that does not apply, ATen's products a block of queries at a time.

#ifndef TEMPER_KERNELS_GPU_ATTENTION_H_
#define TEMPER_KERNELS_GPU_ATTENTION_H_

#include "kernels/device.h"
#include "kernels/kernels.h"

namespace temper::kernels::gpu {

// As in Kernels. Results have the type of the query, and `log_sum` is fp32.
Attended Attention(Device& device, const Qkv& qkv,
                   const AttentionLayout& layout);
Qkv AttentionBackward(Device& device, const at::Tensor& d_output,
                      const Qkv& qkv, const Attended& attended,
                      const AttentionLayout& layout);

}  // namespace temper::kernels::gpu

#endif  // TEMPER_KERNELS_GPU_ATTENTION_H_
