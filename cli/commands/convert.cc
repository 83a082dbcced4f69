// `init from=FILE`: prints another project's config as one of Temper's.

#include "cli/convert/convert.h"

#include "cli/commands/commands.h"
#include "io/environment.h"

namespace temper::cli {

absl::StatusOr<std::string> ConvertCommand(
    absl::Span<const std::string> words) {
  std::string file;
  std::vector<std::string> overrides;
  for (const std::string& word : words) {
    if (word.starts_with(kConvertPrefix)) {
      file = io::ExpandHome(word.substr(kConvertPrefix.size()));
    } else {
      overrides.push_back(word);
    }
  }
  ABSL_ASSIGN_OR_RETURN(std::string text, ConvertConfig(file, overrides));
  // A misspelt override or a value out of range should show now, not in
  // `train`.
  ABSL_ASSIGN_OR_RETURN(const registry::Value converted,
                        registry::ParseYaml(text, "the converted config"));
  ABSL_RETURN_IF_ERROR(ParseConfig(converted).status());
  return text;
}

}  // namespace temper::cli
