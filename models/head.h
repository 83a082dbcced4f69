// The output head, fused with its loss. It sees only the positions that are
// asked for, a chunk at a time, and so never holds all the logits.

#ifndef TEMPER_MODELS_HEAD_H_
#define TEMPER_MODELS_HEAD_H_

#include <cstdint>

#include "models/layer.h"
#include "models/readout.h"

namespace temper::models {

// Returns the value at each position of `readout`, as Device::Download does.
at::Tensor ReadHead(const Pass& pass, Layer& head, const at::Tensor& hidden,
                    const Readout& readout);

// Returns the same, and in the same pass adds the gradient of
// -sum(weights * values) to the head's parameters and to `d_hidden`.
at::Tensor TrainHead(const Pass& pass, Layer& head, const at::Tensor& hidden,
                     const Readout& readout, absl::Span<const float> weights,
                     const at::Tensor& d_hidden);

// Returns how many positions of `count` a head with `outputs` takes at a time.
int64_t HeadChunkRows(int64_t count, int64_t outputs, bool on_gpu);

}  // namespace temper::models

#endif  // TEMPER_MODELS_HEAD_H_
