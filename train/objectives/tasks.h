// The `objective` plugins. The command chooses one.

#ifndef TEMPER_TRAIN_OBJECTIVES_TASKS_H_
#define TEMPER_TRAIN_OBJECTIVES_TASKS_H_

#include "registry/family.h"
#include "train/config.h"
#include "train/objectives/task.h"

namespace temper::train {

// Their settings are top-level keys, as they are in LlamaFactory and TRL.
using TaskFamily = registry::Family<Task, const Config&>;

const TaskFamily& Tasks();

}  // namespace temper::train

#endif  // TEMPER_TRAIN_OBJECTIVES_TASKS_H_
