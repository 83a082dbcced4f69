// Settings that are valid, but that a training run will not treat as its user
// probably expects.

#ifndef TEMPER_TRAIN_COMMANDS_DOUBTS_H_
#define TEMPER_TRAIN_COMMANDS_DOUBTS_H_

#include <string>
#include <string_view>

#include "train/config.h"
#include "train/scheduler.h"

namespace temper::train {

// Returns a line of warning for each, in a run of `steps` steps on `ranks`.
std::string Doubts(std::string_view task, const Config& config,
                   const Scheduler& scheduler, int64_t steps, int ranks);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_COMMANDS_DOUBTS_H_
