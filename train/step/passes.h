// Joins a step's micro-batches into longer passes. On a GPU, a pass of a few
// hundred tokens takes longer to queue than to compute.

#ifndef TEMPER_TRAIN_STEP_PASSES_H_
#define TEMPER_TRAIN_STEP_PASSES_H_

#include <cstdint>
#include <vector>

#include "distributed/collectives.h"
#include "train/data_loader.h"

namespace temper::train {

// Joins neighbours among this rank's `batches` while no rank's pass has more
// than `max_tokens` tokens, so that all get equally many passes. No batch is
// split, and none may have `inputs` unless `max_tokens` is 0. All ranks of
// `data` call it together, with the same `max_tokens`.
absl::StatusOr<std::vector<Batch>> JoinMicroBatches(std::vector<Batch> batches,
                                                    int64_t max_tokens,
                                                    distributed::Group& data);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_STEP_PASSES_H_
