// Objectives on pairs of a chosen and a rejected answer. Each is a mean over
// the step's pairs, and logs `loss` and the rewards.

#ifndef TEMPER_TRAIN_OBJECTIVES_PREFERENCE_H_
#define TEMPER_TRAIN_OBJECTIVES_PREFERENCE_H_

#include <memory>

#include "train/config.h"
#include "train/objectives/objective.h"

namespace temper::train {

// DPO, ORPO or SimPO, by `pref_loss`.
std::unique_ptr<Objective> MakePreference(const ObjectiveConfig& config);

// Trains a `score` head, read at the last token, to rank the chosen side first.
std::unique_ptr<Objective> MakeRewardModelling();

}  // namespace temper::train

#endif  // TEMPER_TRAIN_OBJECTIVES_PREFERENCE_H_
