// Writes a model with its adapters folded in, or a fully tuned model in 16
// bits, a tensor at a time.

#ifndef TEMPER_CHECKPOINT_MERGE_H_
#define TEMPER_CHECKPOINT_MERGE_H_

#include <string_view>

#include "checkpoint/merge_check.h"
#include "checkpoint/processor.h"
#include "checkpoint/weight_choice.h"
#include "peft/method.h"

namespace temper::checkpoint {

struct MergedWeights {
  BaseWeights base;
  // The model before merging.
  peft::BuildSpec unmerged;
  // None is quantised. Each is computed when it is read.
  models::Sources merged;
};

// Folds the chosen adapters, if any, into the weights that `params.merge_base`
// names. Requires a job of one rank with fp32 kernels.
absl::StatusOr<MergedWeights> OpenMergedWeights(const runtime::Rank& rank,
                                                const Config& config,
                                                const peft::LoraParams& params,
                                                const WeightChoice& choice);

struct MergeResult {
  // Such as "bfloat16".
  std::string_view dtype;
  // Whether the base's weights were in 4 bits.
  bool dequantized = false;
  // Whether the embedding and the head were tied, and no longer are.
  bool untied = false;
  // Whether the untuned model was available to measure the update against.
  bool knows_untuned = false;
  MergeQuality quality;
};

// Publishes `params.export_dir`, which must be set, once it has passed the
// checks of merge_check.h. Requires a job of one rank with fp32 kernels.
absl::StatusOr<MergeResult> Merge(const runtime::Rank& rank,
                                  const Config& config,
                                  const peft::LoraParams& params,
                                  const WeightChoice& choice,
                                  const Processor& processor);

}  // namespace temper::checkpoint

#endif  // TEMPER_CHECKPOINT_MERGE_H_
