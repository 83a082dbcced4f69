// A convolution of width 3 over time is a product with unfolded rows.

#ifndef TEMPER_MODELS_WHISPER_CONVOLUTION_H_
#define TEMPER_MODELS_WHISPER_CONVOLUTION_H_

#include <cstdint>

#include "absl/types/span.h"
#include "kernels/kernels.h"

namespace temper::models::whisper {

// `x` is [rows, channels], in runs of `lengths` that each have zeros around
// them. Returns [rows / stride, channels * 3], whose element (t, 3 c + k) is
// element (stride t + k - 1, c) of the run. Requires lengths that `stride`
// divides.
at::Tensor Unfold(const at::Tensor& x, absl::Span<const int64_t> lengths,
                  int stride);

// Returns the gradient of Unfold's `x`.
at::Tensor UnfoldBackward(const at::Tensor& d_unfolded,
                          absl::Span<const int64_t> lengths, int stride);

}  // namespace temper::models::whisper

#endif  // TEMPER_MODELS_WHISPER_CONVOLUTION_H_
