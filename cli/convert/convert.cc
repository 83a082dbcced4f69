#include "cli/convert/convert.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "cli/convert/conversion.h"
#include "cli/convert/detect.h"
#include "cli/convert/projects.h"
#include "registry/overrides.h"

namespace temper::cli {
namespace {

using registry::Value;

// Keys that take free text. On the command line it need not be valid YAML, or
// may be YAML by accident, as in `default_system=Rule: be brief`.
constexpr std::string_view kTextKeys =
    "model model_revision adapter output_dir custom_chat_template "
    "default_system resume_from_checkpoint message prompt prompts";

absl::StatusOr<Value::Entry> ParseOverride(const std::string& word) {
  const size_t equals = word.find('=');
  const std::string key = word.substr(0, equals);
  const bool is_key = !key.empty() && std::ranges::all_of(key, [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '.';
  });
  if (equals == std::string::npos || !is_key) {
    return Refuse("%s: expected key=value, but found %s.",
                  registry::kCommandLineOrigin,
                  convert::Shown(Value::Text(word)));
  }
  ABSL_ASSIGN_OR_RETURN(
      const Value parsed,
      registry::ReadCommandLine({"value" + word.substr(equals)}));
  const Value& value = parsed.entries()[0].value;
  if (value.as_typed().has_value() && convert::OneOf(key, kTextKeys)) {
    return Value::Entry{key, Value::Text(*value.as_typed())};
  }
  return Value::Entry{key, value};
}

}  // namespace

absl::StatusOr<std::string> ConvertConfig(
    const std::filesystem::path& file,
    absl::Span<const std::string> overrides) {
  std::vector<Value::Entry> entries;
  for (const std::string& word : overrides) {
    ABSL_ASSIGN_OR_RETURN(entries.emplace_back(), ParseOverride(word));
  }
  ABSL_ASSIGN_OR_RETURN(Value config, registry::ReadYamlFile(file));
  const std::optional<Project> project = DetectProject(config);
  if (!project.has_value()) {
    return Refuse(
        "%s is not a config of classic LlamaFactory, Axolotl or TRL, which "
        "name "
        "the model in model_name_or_path or base_model. A config of Temper or "
        "of LlamaFactory v1 has `model`, and runs as it is.",
        file.string());
  }
  convert::Conversion conversion(ProjectName(*project), std::move(config),
                                 std::move(entries));
  switch (*project) {
    case Project::kLlamaFactory:
      ConvertLlamaFactory(conversion);
      break;
    case Project::kAxolotl:
      ConvertAxolotl(conversion);
      break;
    case Project::kTrl:
      ConvertTrl(conversion);
      break;
  }
  const absl::StatusOr<convert::Draft> draft = conversion.Finish();
  if (!draft.ok()) return At(file.string(), draft.status());
  return ToText(*draft);
}

}  // namespace temper::cli
