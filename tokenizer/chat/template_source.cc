#include "tokenizer/chat/template_source.h"

#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "io/file.h"
#include "io/json.h"
#include "io/text_file.h"
#include "nlohmann/json.hpp"
#include "tokenizer/jinja/context.h"

namespace temper::tokenizer {
namespace {

constexpr std::string_view kBundledName = "chatml-tools";

// Without tools or reasoning it is plain ChatML. It is exported with a model,
// so it also takes what other programs pass: null content, arguments as text.
constexpr std::string_view kBundled = R"({%- set turns = messages %}
{%- if tools %}
  {{- '<|im_start|>system\n' }}
  {%- if messages and messages[0].role == 'system' %}
    {{- messages[0].content ~ '\n\n' }}
    {%- set turns = messages[1:] %}
  {%- endif %}
  {{- 'You can call these tools:\n<tools>\n' }}
  {%- for tool in tools %}
    {{- tool | tojson ~ '\n' }}
  {%- endfor %}
  {{- '</tools>\nTo call one, write:\n<tool_call>\n' }}
  {{- '{"name": NAME, "arguments": OBJECT}\n</tool_call><|im_end|>\n' }}
{%- endif %}
{%- for turn in turns %}
  {{- '<|im_start|>' ~ turn.role ~ '\n' }}
  {%- if turn.reasoning_content %}
    {{- '<think>\n' ~ turn.reasoning_content ~ '\n</think>\n\n' }}
  {%- endif %}
  {{- turn.content or '' }}
  {%- for entry in turn.tool_calls or [] %}
    {%- set call = entry.function or entry %}
    {{- '\n' if turn.content or not loop.first }}
    {{- '<tool_call>\n{"name": ' ~ call.name | tojson ~ ', "arguments": ' }}
    {{- call.arguments if call.arguments is string else call.arguments | tojson }}
    {{- '}\n</tool_call>' }}
  {%- endfor %}
  {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\n' }}
{%- endif %}
)";

TemplateSources Bundled(bool with_bos) {
  return {
      .standard = {absl::StrCat(with_bos ? "{{- bos_token }}\n" : "", kBundled),
                   std::string(kBundledName)}};
}

absl::StatusOr<TemplateSource> ReadSource(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(std::string text,
                        io::ReadText(path, jinja::kMaxSourceBytes));
  return TemplateSource{std::move(text), path.string()};
}

absl::StatusOr<TemplateSources> Custom(const std::string& custom) {
  if (absl::StrContains(custom, "{{") || absl::StrContains(custom, "{%")) {
    return TemplateSources{.standard = {custom, "custom_chat_template"}};
  }
  if (!io::IsFile(custom)) {
    return Refuse(
        "custom_chat_template: '%s' is not a file, Jinja text or '%s'.", custom,
        kBundledName);
  }
  ABSL_ASSIGN_OR_RETURN(TemplateSource source, ReadSource(custom));
  return TemplateSources{.standard = std::move(source)};
}

absl::StatusOr<TemplateSources> FromFiles(const std::filesystem::path& path) {
  TemplateSources sources = {.from_model = true};
  ABSL_ASSIGN_OR_RETURN(sources.standard, ReadSource(path));
  const std::filesystem::path tool_use =
      path.parent_path() / "additional_chat_templates" / "tool_use.jinja";
  if (io::IsFile(tool_use)) {
    ABSL_ASSIGN_OR_RETURN(sources.tool_use, ReadSource(tool_use));
  }
  return sources;
}

// `value` is one template, or a list of named ones.
absl::StatusOr<TemplateSources> FromConfig(const io::Json& value,
                                           const std::string& where) {
  TemplateSources sources = {.from_model = true};
  if (value.is_string()) {
    sources.standard = {value.get<std::string>(), where};
    return sources;
  }
  if (!value.is_array()) {
    return Refuse("expected text or a list of named templates, but found %s.",
                  io::DescribeJson(value));
  }
  for (const io::Json& entry : value) {
    ABSL_ASSIGN_OR_RETURN(const auto name, io::Get<std::string>(entry, "name"));
    TemplateSource source = {.name = absl::StrCat(where, " '", name, "'")};
    ABSL_ASSIGN_OR_RETURN(source.text, io::Get<std::string>(entry, "template"));
    if (name == "default") {
      sources.standard = std::move(source);
    } else if (name == "tool_use") {
      sources.tool_use = std::move(source);
    }
  }
  if (sources.standard.name.empty()) {
    return Refuse(
        "no template is named 'default'. Give one as custom_chat_template.");
  }
  return sources;
}

}  // namespace

absl::StatusOr<TemplateSources> FindTemplates(
    const std::filesystem::path& model_dir, const std::string& custom,
    bool model_uses_bos) {
  if (custom == kBundledName) return Bundled(model_uses_bos);
  if (!custom.empty()) return Custom(custom);
  if (const auto path = model_dir / "chat_template.jinja"; io::IsFile(path)) {
    return FromFiles(path);
  }
  for (const char* name : {"tokenizer_config.json", "chat_template.json"}) {
    const std::filesystem::path path = model_dir / name;
    if (!io::IsFile(path)) continue;
    ABSL_ASSIGN_OR_RETURN(const io::Json config, io::ReadJsonFile(path));
    const io::Json* value = io::Find(config, "chat_template");
    if (value == nullptr) continue;
    const std::string where = absl::StrCat(path.string(), ": chat_template");
    absl::StatusOr<TemplateSources> sources = FromConfig(*value, where);
    ABSL_RETURN_IF_ERROR(At(where, sources.status()));
    return sources;
  }
  return Bundled(model_uses_bos);
}

}  // namespace temper::tokenizer
