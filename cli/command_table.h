// Every command: its name, its help, and how it runs.

#ifndef TEMPER_CLI_COMMAND_TABLE_H_
#define TEMPER_CLI_COMMAND_TABLE_H_

#include <string>
#include <string_view>
#include <variant>

#include "absl/types/span.h"
#include "base/status.h"
#include "cli/launch.h"

namespace temper::cli {

// A command that reads no config, and returns what to print.
using TextCommand =
    absl::StatusOr<std::string> (*)(absl::Span<const std::string> words);

struct Command {
  std::string_view name;
  std::string_view summary;
  // What the help says beyond that, in lines of at most 80 characters.
  std::string_view details;
  // What follows the name in the help's example.
  std::string_view example;
  // The keys that matter most, with spaces between.
  std::string_view keys;
  std::variant<JobCommand, TextCommand> action;
};

// In the order of the help.
absl::Span<const Command> Commands();

// Returns null if there is none.
const Command* FindCommand(std::string_view name);

}  // namespace temper::cli

#endif  // TEMPER_CLI_COMMAND_TABLE_H_
