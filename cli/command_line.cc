#include "cli/command_line.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/text.h"
#include "cli/command_table.h"
#include "cli/commands/commands.h"
#include "cli/exceptions.h"
#include "cli/help.h"
#include "cli/program.h"
#include "io/mapped_file.h"

namespace temper::cli {
namespace {

int Print(const absl::StatusOr<std::string>& text) {
  if (!text.ok()) return Fail(text.status());
  std::cout << absl::StripSuffix(*text, "\n") << '\n';
  return 0;
}

bool AsksHelp(const std::string& word) {
  return word == "--help" || word == "-h";
}

bool NamesConfigToConvert(const std::string& word) {
  return word.starts_with(kConvertPrefix);
}

absl::Status RefuseUnknown(const std::string& name) {
  std::vector<std::string> names;
  for (const Command& command : Commands()) names.emplace_back(command.name);
  return Refuse("'%s' is not a command.%s The commands are %s.", name,
                DidYouMean(name, names), absl::StrJoin(names, ", "));
}

}  // namespace

int RunCommandLine(const std::vector<std::string>& argv) {
  ExplainUncaughtExceptions();
  io::SurviveTruncatedMappings();
  if (argv.size() < 2) return Launch({.run = &QuickStartCommand}, argv);
  const std::string& name = argv[1];
  const auto words = absl::MakeConstSpan(argv).subspan(2);
  if (name == "--version") return Print(absl::StrFormat("Temper %s", kVersion));
  if (name == "help" || AsksHelp(name)) {
    const Command* topic = words.empty() ? nullptr : FindCommand(words[0]);
    return Print(topic == nullptr ? Overview() : Help(*topic));
  }
  const Command* command = FindCommand(name);
  if (command == nullptr) return Fail(RefuseUnknown(name));
  if (std::ranges::any_of(words, AsksHelp)) return Print(Help(*command));
  if (name == "init" && std::ranges::any_of(words, NamesConfigToConvert)) {
    return Print(ConvertCommand(words));
  }
  if (const auto* text = std::get_if<TextCommand>(&command->action)) {
    return Print((*text)(words));
  }
  return Launch(std::get<JobCommand>(command->action), argv);
}

}  // namespace temper::cli
