// The input is another trainer's config, and overrides, one a line.

#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "base/fuzz/fuzz.h"
#include "cli/convert/convert.h"
#include "registry/value.h"

namespace temper {

bool Fuzz(std::string_view input) {
  const auto [yaml, lines] = SplitInput(input);
  const std::vector<std::string> overrides =
      absl::StrSplit(lines, '\n', absl::SkipEmpty());
  const auto text =
      cli::ConvertConfig(WriteFuzzFile("config.yaml", yaml), overrides);
  if (!text.ok()) return false;
  const auto config = registry::ParseYaml(*text, "converted");
  CHECK(config.ok() && config->is_mapping()) << config.status() << '\n'
                                             << *text;
  // Text that escaped from a comment would show up as a line that the parsed
  // config does not account for.
  const auto count_lines = [](std::string_view document) {
    int count = 0;
    for (const std::string_view line :
         absl::StrSplit(document, '\n', absl::SkipEmpty())) {
      count += line.starts_with('#') ? 0 : 1;
    }
    return count;
  };
  CHECK_EQ(count_lines(*text), count_lines(ToYaml(*config))) << *text;
  return true;
}

}  // namespace temper
