// The trainer's commands. Each writes its results to `out`, and all else to
// standard error.

#ifndef TEMPER_CLI_COMMANDS_COMMANDS_H_
#define TEMPER_CLI_COMMANDS_COMMANDS_H_

#include <ostream>
#include <string>
#include <string_view>

#include "absl/types/span.h"
#include "base/status.h"
#include "cli/config.h"
#include "runtime/rank.h"

namespace temper::cli {

// All ranks of the job call these two. `task` names an `objective` plugin.
absl::Status TrainCommand(std::string_view task, const runtime::Rank& rank,
                          const Config& config);
absl::Status EvalCommand(const runtime::Rank& rank, const Config& given,
                         std::ostream& out);

// These require a job of one rank.
absl::Status GenerateCommand(const runtime::Rank& rank, const Config& config,
                             std::ostream& out);
absl::Status ChatCommand(const runtime::Rank& rank, const Config& config,
                         std::ostream& out);
absl::Status ServeCommand(const runtime::Rank& rank, const Config& config,
                          std::ostream& out);
absl::Status MergeCommand(const runtime::Rank& rank, const Config& given,
                          std::ostream& out);
absl::Status ExportCommand(const runtime::Rank& rank, const Config& given,
                           std::ostream& out);
absl::Status BatchesCommand(const runtime::Rank& rank, const Config& given,
                            std::ostream& out);
absl::Status PlanCommand(const runtime::Rank& rank, const Config& given,
                         std::ostream& out);
absl::Status PrepareInitConfig(const std::filesystem::path& file,
                               Config& config);
absl::Status InitCommand(const runtime::Rank& rank, const Config& config,
                         std::ostream& out);
absl::Status QuickStartCommand(const runtime::Rank& rank, const Config& config,
                               std::ostream& out);

// These read no config, and return what to print.
absl::StatusOr<std::string> PluginsCommand(absl::Span<const std::string> words);
absl::StatusOr<std::string> ReportCommand(absl::Span<const std::string> words);

// Adjusts a config for `merge`, before its plugins are resolved: matmuls run in
// fp32, and peft_config accepts the merge keys of `lora` whatever the run's
// method was. Then calls UseFinishedRun.
absl::Status PrepareMergeConfig(const std::filesystem::path& file,
                                Config& config);

// `init` runs this instead if one of its words starts with kConvertPrefix.
inline constexpr std::string_view kConvertPrefix = "from=";
absl::StatusOr<std::string> ConvertCommand(absl::Span<const std::string> words);

}  // namespace temper::cli

#endif  // TEMPER_CLI_COMMANDS_COMMANDS_H_
