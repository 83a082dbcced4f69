// The message printed at the end of a run.

#ifndef TEMPER_CLI_NEXT_STEPS_H_
#define TEMPER_CLI_NEXT_STEPS_H_

#include <filesystem>
#include <string>

#include "checkpoint/base_model.h"
#include "checkpoint/tuning.h"

namespace temper::cli {

// Says what was written to `folder`, and which commands to try.
std::string NextSteps(const std::filesystem::path& folder,
                      const checkpoint::BaseModel& base,
                      const checkpoint::Tuning& tuning);

// Returns the hub's `pipeline_tag` for `base`.
std::string_view HubTaskOf(const checkpoint::BaseModel& base);

}  // namespace temper::cli

#endif  // TEMPER_CLI_NEXT_STEPS_H_
