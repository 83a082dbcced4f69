// The input is a config in YAML, and command-line arguments, one a line.

#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "base/fuzz/fuzz.h"
#include "registry/overrides.h"
#include "registry/value.h"

namespace temper {

bool Fuzz(std::string_view input) {
  const auto [yaml, lines] = SplitInput(input);
  std::vector<std::string> args =
      absl::StrSplit(lines, '\n', absl::SkipEmpty());
  args.insert(args.begin(), WriteFuzzFile("config.yaml", yaml));
  const auto config = registry::ReadCommandLine(args, {"seed"});
  if (!config.ok()) return false;
  for (const auto& [key, value] : config->entries()) {
    value.AsBool().IgnoreError();
    value.AsInt().IgnoreError();
    value.AsDouble().IgnoreError();
  }
  for (const std::string& text : {ToYaml(*config), ToInlineYaml(*config)}) {
    const auto again = registry::ParseYaml(text, "written");
    CHECK(again.ok() && *again == *config) << again.status() << '\n' << text;
  }
  ToJson(*config);
  return true;
}

}  // namespace temper
