// A row of the table that says what becomes of another trainer's keys.

#ifndef TEMPER_CLI_CONVERT_RULE_H_
#define TEMPER_CLI_CONVERT_RULE_H_

#include <cstdint>
#include <string_view>

#include "absl/types/span.h"

namespace temper::cli::convert {

enum class Type : uint8_t {
  kAny,
  kBool,
  kInteger,
  kCount,   // An integer from 1.
  kNumber,  // Finite, and not negative.
  kText,
  kTexts,   // A list of texts, or one text.
  kCommas,  // The same, but commas divide a text.
};

struct Rule {
  enum class Action : uint8_t { kCopy, kRead, kNoEffect, kDiffers, kLacks };

  Action action;
  // Their keys, separated by spaces. `a.b` is the entry `b` of the mapping `a`,
  // and a final `*` matches any ending.
  std::string_view keys;
  // Temper's key, or the name of a setting.
  std::string_view target;
  Type type = Type::kAny;
  // In YAML, their default.
  std::string_view fallback;
  std::string_view why;
};

// The first rule that matches a key decides.
using Table = absl::Span<const Rule>;

// The value, or else `fallback`, becomes that of Temper's key `ours`.
constexpr Rule Copy(std::string_view keys, std::string_view ours, Type type,
                    std::string_view fallback = {}) {
  return {Rule::Action::kCopy, keys, ours, type, fallback, {}};
}

// The value, or else `fallback`, is kept for Conversion::Get(setting).
constexpr Rule Read(std::string_view keys, std::string_view setting, Type type,
                    std::string_view fallback = {}) {
  return {Rule::Action::kRead, keys, setting, type, fallback, {}};
}

// The keys do not change what is learnt, whatever their values.
constexpr Rule NoEffect(std::string_view keys) {
  return {Rule::Action::kNoEffect, keys, {}, Type::kAny, {}, {}};
}

// Temper does nearly the same, and `why` says how it differs. A key that is
// false, 0, empty or at `harmless` has no effect.
constexpr Rule Differs(std::string_view keys, std::string_view why,
                       std::string_view harmless = {}) {
  return {Rule::Action::kDiffers, keys, {}, Type::kAny, harmless, why};
}

// As Differs, but Temper has no equivalent, so the file is refused unless the
// command line sets Temper's key `remedy`.
constexpr Rule Lacks(std::string_view keys, std::string_view why,
                     std::string_view remedy = {},
                     std::string_view harmless = {}) {
  return {Rule::Action::kLacks, keys, remedy, Type::kAny, harmless, why};
}

}  // namespace temper::cli::convert

#endif  // TEMPER_CLI_CONVERT_RULE_H_
