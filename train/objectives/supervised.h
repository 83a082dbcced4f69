// Supervised tuning: the mean cross-entropy of a step's targets.

#ifndef TEMPER_TRAIN_OBJECTIVES_SUPERVISED_H_
#define TEMPER_TRAIN_OBJECTIVES_SUPERVISED_H_

#include <memory>

#include "train/objectives/objective.h"

namespace temper::train {

// With `depths` of multi-token prediction, the loss gains `scaling_factor`
// times the mean of their losses, each over its own count of targets. Logs
// `lm loss`, then `mtp_1 loss` and so on.
std::unique_ptr<Objective> MakeSupervised(int depths, double scaling_factor);

// Returns the targets of `document`, for hidden states that look `depth` places
// further ahead than the next token.
models::Readout TargetsOf(const data::MicroBatch& batch,
                          const data::Document& document, int depth = 0);

// The same for every document.
models::Readout TargetsOf(const data::MicroBatch& batch, int depth = 0);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_OBJECTIVES_SUPERVISED_H_
