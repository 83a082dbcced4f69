#include "inference/scorers/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <string>

namespace temper::inference {
namespace {

std::string ErrorText(int error) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

}  // namespace

absl::StatusOr<Pattern> Pattern::Compile(std::string_view pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  Code code(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()),
                          pattern.size(),
                          PCRE2_UTF | PCRE2_UCP | PCRE2_MATCH_INVALID_UTF,
                          &error, &offset, nullptr),
            pcre2_code_free);
  if (code != nullptr) return Pattern(std::move(code));
  return Refuse("pattern: '%s' is no regular expression: %s, at byte %d.",
                pattern, ErrorText(error), offset);
}

absl::StatusOr<std::optional<std::string_view>> Pattern::Find(
    std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)>
      match(pcre2_match_data_create_from_pattern(code_.get(), nullptr),
            pcre2_match_data_free);
  const int groups =
      pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                  text.size(), 0, 0, match.get(), nullptr);
  if (groups == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (groups < 0) {
    return Refuse("the search for `pattern` failed: %s. Simplify it.",
                  ErrorText(groups));
  }
  const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(match.get());
  // Of alternatives that each have a group, only one took part.
  for (int group = 1; group < groups; ++group) {
    if (const PCRE2_SIZE* own = ends + 2 * ptrdiff_t{group};
        *own != PCRE2_UNSET) {
      return text.substr(own[0], own[1] - own[0]);
    }
  }
  return text.substr(ends[0], ends[1] - ends[0]);
}

}  // namespace temper::inference
