#include "tokenizer/regex.h"

#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include "pcre2.h"

namespace temper::tokenizer {
namespace {

std::string ErrorText(int error) {
  std::array<PCRE2_UCHAR, 256> buffer{};
  pcre2_get_error_message(error, buffer.data(), buffer.size());
  return reinterpret_cast<const char*>(buffer.data());
}

// Returns the escape that starts `pattern`: "\n", "\p{Lu}".
std::string_view LeadingEscape(std::string_view pattern) {
  const bool property = absl::StartsWithIgnoreCase(pattern, "\\p{");
  const size_t close = pattern.find('}');
  return pattern.substr(0, property && close != pattern.npos ? close + 1 : 2);
}

// Returns PCRE2's spelling of an escape, or nothing if we know of none.
std::optional<std::string_view> TranslateEscape(std::string_view escape) {
  // PCRE2's \s also matches U+180E.
  if (escape == "\\s") return "\\p{White_Space}";
  if (escape == "\\S") return "\\P{White_Space}";
  const bool same = escape.size() == 2
                        ? !absl::ascii_isalnum(escape[1]) ||
                              absl::StrContains("dDfnrt", escape[1])
                        : escape.size() <= std::string_view("\\p{Lu}").size();
  return same ? std::optional(escape) : std::nullopt;
}

absl::StatusOr<std::string> Translate(std::string_view pattern) {
  const auto unsupported = [pattern](std::string_view syntax) {
    return Refuse("'%s' in the regular expression '%s' is not supported",
                  syntax, pattern);
  };
  std::string translated;
  bool in_brackets = false;
  for (std::string_view rest = pattern; !rest.empty();) {
    if (rest[0] == '\\') {
      const std::string_view escape = LeadingEscape(rest);
      const std::optional<std::string_view> ours = TranslateEscape(escape);
      if (!ours) return unsupported(escape);
      translated += *ours;
      rest.remove_prefix(escape.size());
      continue;
    }
    // Nested sets and intersections; a repeat of a repeat, not a possessive
    // one.
    if (in_brackets ? rest[0] == '[' || rest.starts_with("&&")
                    : rest.starts_with("}+")) {
      return unsupported(rest.substr(0, 2));
    }
    if (rest[0] == '[' || rest[0] == ']') in_brackets = rest[0] == '[';
    translated += rest[0];
    rest.remove_prefix(1);
  }
  return translated;
}

}  // namespace

absl::StatusOr<Regex> Regex::Compile(std::string_view pattern) {
  ABSL_ASSIGN_OR_RETURN(const std::string translated, Translate(pattern));
  int error = 0;
  PCRE2_SIZE error_offset = 0;
  Code code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()),
                    translated.size(), PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE,
                    &error, &error_offset, nullptr),
      pcre2_code_free);
  if (code == nullptr) {
    return Refuse("bad regular expression '%s': %s", pattern, ErrorText(error));
  }
  // Where the system forbids generated code, the interpreter runs instead.
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  return Regex(std::move(code));
}

std::string Regex::Escape(std::string_view text) {
  std::string pattern;
  for (const char c : text) {
    if (absl::ascii_ispunct(c)) pattern += '\\';
    pattern += c;
  }
  return pattern;
}

absl::StatusOr<std::optional<ByteRange>> Regex::Find(std::string_view text,
                                                     size_t from) const {
  thread_local const std::unique_ptr<pcre2_match_data,
                                     void (*)(pcre2_match_data*)>
      match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const int result =
      pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                  text.size(), from, PCRE2_NO_UTF_CHECK, match.get(), nullptr);
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) {
    return Refuse("the tokenizer cannot split this text (%s). Shorten it.",
                  ErrorText(result));
  }
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
  return ByteRange{bounds[0], bounds[1]};
}

}  // namespace temper::tokenizer
