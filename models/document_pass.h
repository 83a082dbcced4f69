// Runs a text model over whole documents, when no backward will follow.

#ifndef TEMPER_MODELS_DOCUMENT_PASS_H_
#define TEMPER_MODELS_DOCUMENT_PASS_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "models/stage.h"

namespace temper::models {

// Returns the stages without those of multi-token prediction.
Stages NextTokenStages(const Model& model);

// Returns the hidden states that the head reads. `tokens` are documents of
// `lengths`, one after another. `pass` has the kernels, and any adapters.
at::Tensor HiddenStates(const Model& model, Pass pass,
                        absl::Span<const int32_t> tokens,
                        const std::vector<int64_t>& lengths);

}  // namespace temper::models

#endif  // TEMPER_MODELS_DOCUMENT_PASS_H_
