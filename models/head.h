// The output head, fused with its loss. It runs only on the requested
// positions, a chunk at a time, so it never holds all the logits.

#ifndef TEMPER_MODELS_HEAD_H_
#define TEMPER_MODELS_HEAD_H_

#include <cstdint>
#include <memory>

#include "models/layer.h"
#include "models/readout.h"

namespace temper::models {

// Returns the log-probability or the score at each position of `readout`. The
// result is on the CPU, and may be read after Device::Wait.
at::Tensor ReadHead(const Pass& pass, Layer& head, const at::Tensor& hidden,
                    const Readout& readout);

// Like ReadHead, and also adds the gradient of -sum(weights * values) to the
// head's parameters and to `d_hidden`.
at::Tensor TrainHead(const Pass& pass, Layer& head, const at::Tensor& hidden,
                     const Readout& readout, absl::Span<const float> weights,
                     const at::Tensor& d_hidden);

// Divides logits, or their gradient, by `temperature`. Sampling and training
// both use this, so that they round alike.
void ApplyTemperature(const at::Tensor& logits, double temperature);

// Returns `head`, which has `outputs` logits, with each logit x replaced by
// cap * tanh(x / cap).
std::unique_ptr<Layer> WithSoftCap(std::unique_ptr<Layer> head, int64_t outputs,
                                   float cap);

// Returns the rows in one chunk, for `count` positions and a head with
// `outputs` logits.
int64_t HeadChunkRows(int64_t count, int64_t outputs, bool on_gpu);

}  // namespace temper::models

#endif  // TEMPER_MODELS_HEAD_H_
