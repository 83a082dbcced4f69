// The scorer that asks a reward model.

#ifndef TEMPER_INFERENCE_SCORERS_REWARD_MODEL_H_
#define TEMPER_INFERENCE_SCORERS_REWARD_MODEL_H_

#include "inference/config.h"
#include "inference/scorers/scorer.h"
#include "runtime/rank.h"

namespace temper::inference {

// Returns the settings that open `model` by itself, with the compute settings
// of `config`.
Config ConfigOfOtherModel(const Config& config, const std::string& model);

// All ranks must call the opener together. `rank` must outlive its scorers.
RewardModelOpener RewardModelsOn(const runtime::Rank& rank,
                                 const Config& config);

}  // namespace temper::inference

#endif  // TEMPER_INFERENCE_SCORERS_REWARD_MODEL_H_
