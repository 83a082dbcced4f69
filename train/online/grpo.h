// Online RL with group-relative advantages.

#ifndef TEMPER_TRAIN_ONLINE_GRPO_H_
#define TEMPER_TRAIN_ONLINE_GRPO_H_

#include "train/objectives/task.h"

namespace temper::train {

absl::StatusOr<Task> MakeGrpo(const Config& config);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_ONLINE_GRPO_H_
