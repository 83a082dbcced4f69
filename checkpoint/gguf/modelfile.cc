#include "checkpoint/gguf/modelfile.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace temper::checkpoint {
namespace {

// Returns an action that prints `text`. It is printable ASCII with no quote
// inside, since Ollama drops unprintable characters and ends a value at quotes.
std::string Print(std::string_view text) {
  std::string action = "{{- \"";
  for (const char c : text) {
    if (c == '\n') {
      action += "\\n";
    } else if (absl::ascii_isprint(c) && c != '"' && c != '\\') {
      action += c;
    } else {
      absl::StrAppendFormat(&action, "\\x%02x", static_cast<uint8_t>(c));
    }
  }
  return action + "\" }}";
}

// A value ends at the first newline that follows its closing quotes.
absl::StatusOr<std::string> Quoted(std::string_view text) {
  const bool has_quote = absl::StrContains(text, '"');
  const bool could_close = absl::StrContains(text, R"(""")");
  const bool unsafe = std::ranges::any_of(text, [&](char c) {
    return absl::ascii_iscntrl(c) && c != '\t' && (c != '\n' || could_close);
  });
  if (unsafe) {
    return Refuse("a Modelfile cannot hold the text \"%s\". Choose another.",
                  absl::CHexEscape(text));
  }
  const std::string_view quotes =
      has_quote || absl::StrContains(text, '\n') ? R"(""")" : "\"";
  return absl::StrCat(quotes, text, quotes);
}

constexpr char kTemplate[] = R"(TEMPLATE """
{{- $last := "" }}
{{- range .Messages }}
  {{- if eq $last "" }}
    {{- if eq .Role "system" }}%s
    {{- else }}%s
    {{- end }}
  {{- else if eq $last "system" }}%s
  {{- else if eq .Role "assistant" }}%s
  {{- else }}%s
  {{- end }}
  {{- .Content }}
  {{- $last = .Role }}
{{- end }}
{{- if ne $last "assistant" }}%s{{ end }}"""
)";

}  // namespace

absl::StatusOr<std::string> MakeModelfile(const ModelfileSpec& spec) {
  const tokenizer::ChatFrame& frame = spec.frame;
  ABSL_ASSIGN_OR_RETURN(const std::string path, Quoted("./" + spec.gguf_name));
  const bool plain = std::ranges::all_of(spec.gguf_name, [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("._-", c);
  });
  std::string text = absl::StrCat(
      "# Written by Temper. To use it: ollama create NAME -f THIS_FILE\nFROM ",
      plain ? "./" + spec.gguf_name : path, "\n");
  absl::StrAppendFormat(
      &text, kTemplate,
      Print(absl::StripPrefix(frame.before_system, spec.added_bos)),
      Print(absl::StripPrefix(frame.start, spec.added_bos)),
      Print(frame.after_system), Print(frame.before_reply),
      Print(frame.after_reply), Print(frame.generation_prompt));
  if (spec.system) {
    ABSL_ASSIGN_OR_RETURN(const std::string quoted, Quoted(*spec.system));
    absl::StrAppend(&text, "SYSTEM ", quoted, "\n");
  }
  for (const std::string& stop : spec.stops) {
    ABSL_ASSIGN_OR_RETURN(const std::string quoted, Quoted(stop));
    absl::StrAppend(&text, "PARAMETER stop ", quoted, "\n");
  }
  for (const auto& [name, value] : spec.parameters) {
    absl::StrAppend(&text, "PARAMETER ", name, " ", value, "\n");
  }
  return text;
}

}  // namespace temper::checkpoint
