#include "inference/scorers/final_number.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

namespace temper::inference {
namespace {

size_t Digits(std::string_view text) {
  return std::ranges::find_if_not(text, absl::ascii_isdigit) - text.begin();
}

// The Take functions remove what they return from the start of `text`.

std::optional<double> TakeDecimal(std::string_view& text) {
  std::string digits;
  const auto take = [&](size_t count) {
    digits += text.substr(0, count);
    text.remove_prefix(count);
  };
  take(Digits(text));
  while (!digits.empty() && text.starts_with(',') &&
         Digits(text.substr(1)) == 3) {
    text.remove_prefix(1);
    take(3);
  }
  if (text.starts_with('.') && Digits(text.substr(1)) > 0) {
    take(1 + Digits(text.substr(1)));
  }
  if (!digits.empty() && text.size() > 1 &&
      absl::ascii_tolower(text[0]) == 'e') {
    const size_t start = text[1] == '-' || text[1] == '+' ? 2 : 1;
    if (const size_t count = Digits(text.substr(start))) take(start + count);
  }
  double value = 0;
  if (!absl::SimpleAtod(digits, &value)) return std::nullopt;
  return value;
}

std::optional<double> TakeNumber(std::string_view& text) {
  const bool latex = absl::ConsumePrefix(&text, "\\frac{") ||
                     absl::ConsumePrefix(&text, "\\dfrac{");
  const std::optional<double> top = TakeDecimal(text);
  std::string_view rest = text;
  if (!top || !absl::ConsumePrefix(&rest, latex ? "}{" : "/")) return top;
  const std::optional<double> bottom = TakeDecimal(rest);
  if (!bottom) return top;
  text = rest;
  return *top / *bottom;
}

bool EndsWithAny(std::string_view text,
                 std::initializer_list<std::string_view> ends) {
  return std::ranges::any_of(
      ends, [&](std::string_view end) { return text.ends_with(end); });
}

bool EndsWithSign(std::string_view text) {
  for (const std::string_view currency : {"\\$", "$", "€", "£"})
    absl::ConsumeSuffix(&text, currency);
  // In "3-4" and "B-52" the dash is no sign.
  return (absl::ConsumeSuffix(&text, "-") ||
          absl::ConsumeSuffix(&text, "\u2212")) &&
         (text.empty() || !absl::ascii_isalnum(text.back()));
}

std::string_view LastBox(std::string_view text) {
  constexpr std::string_view kBox = "\\boxed{";
  const size_t at = text.rfind(kBox);
  if (at == std::string_view::npos) return text;
  text.remove_prefix(at + kBox.size());
  size_t end = 0;
  for (int depth = 0; end < text.size(); ++end) {
    if (text[end] == '{') ++depth;
    if (text[end] == '}' && depth-- == 0) break;
  }
  return text.substr(0, end);
}

}  // namespace

std::optional<double> FinalNumber(std::string_view text) {
  const std::string_view all = LastBox(text);
  std::optional<double> last;
  for (std::string_view rest = all; !rest.empty();) {
    const std::string_view before = all.substr(0, all.size() - rest.size());
    const size_t size = rest.size();
    if (const std::optional<double> number = TakeNumber(rest)) {
      last = EndsWithSign(before) ? -*number : *number;
      // Such a number is only a part of an expression's value.
      if (EndsWithAny(before,
                      {"^", "^{", "^-", "^{-", "\\sqrt{", "\\sqrt", "√"}) ||
          rest.starts_with("\\pi")) {
        last.reset();
      }
    } else if (rest.size() == size) {
      rest.remove_prefix(1);
    }
  }
  return last && std::isfinite(*last) ? last : std::nullopt;
}

}  // namespace temper::inference
