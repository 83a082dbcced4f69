// A result's README.md, with the metadata that the hub reads.

#ifndef TEMPER_CLI_REPORT_MODEL_CARD_H_
#define TEMPER_CLI_REPORT_MODEL_CARD_H_

#include <filesystem>
#include <string>
#include <string_view>

#include "base/status.h"

namespace temper::cli {

// Describes the weights in `folder`: the result of the run in `run`, or a merge
// of it. `run` may be any other folder, and the card then says less. It names
// files but no paths. Returns a line for the user if another README.md is
// there, which stays. `task` is the hub's name for what the model does.
absl::StatusOr<std::string> WriteModelCard(const std::filesystem::path& run,
                                           const std::filesystem::path& folder,
                                           std::string_view task);

// Removes the folder's README.md, if it is a card that nobody has edited.
absl::Status RemoveModelCard(const std::filesystem::path& folder);

}  // namespace temper::cli

#endif  // TEMPER_CLI_REPORT_MODEL_CARD_H_
