// The lines with which a run ends.

#ifndef TEMPER_TRAIN_COMMANDS_NEXT_STEPS_H_
#define TEMPER_TRAIN_COMMANDS_NEXT_STEPS_H_

#include <filesystem>
#include <string>

#include "train/base_model.h"
#include "train/tuning.h"

namespace temper::train {

// Says what was written to `folder`, and which commands to try.
std::string NextSteps(const std::filesystem::path& folder,
                      const BaseModel& base, const Tuning& tuning);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_COMMANDS_NEXT_STEPS_H_
