#include "regression/command_line.h"

#include <algorithm>
#include <cstdio>

#include "absl/strings/str_format.h"
#include "base/text.h"
#include "io/environment.h"

namespace temper::regression {
namespace {

bool Has(const std::vector<std::string>& words, std::string_view word) {
  return std::ranges::find(words, word) != words.end();
}

}  // namespace

std::optional<std::filesystem::path> Arguments::Path(
    std::string_view option) const {
  const auto found = options.find(option);
  if (found == options.end()) return std::nullopt;
  return UsersPath(found->second);
}

absl::StatusOr<Arguments> ParseArguments(const Syntax& syntax,
                                         const std::vector<std::string>& args) {
  Arguments parsed;
  for (size_t i = 0; i < args.size(); ++i) {
    const std::string& arg = args[i];
    if (!arg.starts_with("--")) {
      parsed.words.push_back(arg);
      continue;
    }
    const std::string name = arg.substr(0, arg.find('='));
    std::string value;
    if (Has(syntax.valued, name)) {
      if (name != arg) {
        value = arg.substr(name.size() + 1);
      } else if (i + 1 < args.size() && !args[i + 1].starts_with("--")) {
        value = args[++i];
      }
      if (value.empty()) return Refuse("%s needs a value.", name);
    } else if (!Has(syntax.switches, arg)) {
      std::vector<std::string> all = syntax.switches;
      all.insert(all.end(), syntax.valued.begin(), syntax.valued.end());
      return Refuse("unknown option %s.%s See --help.", arg,
                    DidYouMean(name, all));
    }
    if (!parsed.options.emplace(name, value).second) {
      return Refuse("%s is given twice.", name);
    }
  }
  return parsed;
}

std::filesystem::path UsersPath(std::string_view word) {
  return std::filesystem::path(io::FirstVariable({"BUILD_WORKING_DIRECTORY"})) /
         word;
}

int RunProgram(int argc, char** argv, const Syntax& syntax,
               absl::FunctionRef<absl::StatusOr<bool>(const Arguments&)> run) {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (Has(args, "--help") || Has(args, "-h")) {
    absl::PrintF("%s", syntax.usage);
    return 0;
  }
  const absl::StatusOr<Arguments> arguments = ParseArguments(syntax, args);
  const absl::StatusOr<bool> passed =
      arguments.ok() ? run(*arguments) : arguments.status();
  if (passed.ok()) return *passed ? 0 : 1;
  absl::FPrintF(stderr, "error: %s\n", passed.status().message());
  return ExitCode(passed.status());
}

}  // namespace temper::regression
