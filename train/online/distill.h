// Distillation: the model learns a frozen teacher's whole distribution.

#ifndef TEMPER_TRAIN_ONLINE_DISTILL_H_
#define TEMPER_TRAIN_ONLINE_DISTILL_H_

#include "train/objectives/task.h"

namespace temper::train {

absl::StatusOr<Task> MakeDistillation(const Config& config);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_ONLINE_DISTILL_H_
