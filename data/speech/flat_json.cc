#include "data/speech/flat_json.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <utility>

#include "absl/strings/ascii.h"

namespace temper::data::speech {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kUsualKeys = 6;
// Each key is compared with those before it.
constexpr size_t kMostKeys = 32;
// Fewer digits than this cannot overflow.
constexpr size_t kMostDigits = 19;

void SkipSpace(std::string_view& text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
}

bool Take(std::string_view& text, char mark) {
  SkipSpace(text);
  if (!text.starts_with(mark)) return false;
  text.remove_prefix(1);
  return true;
}

// Takes the rest of a string whose opening quote has been taken.
std::optional<std::string_view> TakeString(std::string_view& text) {
  const std::string_view inside = text.substr(0, text.find('"'));
  const bool plain = std::ranges::none_of(
      inside, [](uint8_t c) { return c < ' ' || c == '\\'; });
  if (!plain || inside.size() == text.size()) return std::nullopt;
  text.remove_prefix(inside.size() + 1);
  return inside;
}

size_t CountDigits(std::string_view text) {
  return std::ranges::find_if_not(text, absl::ascii_isdigit) - text.begin();
}

template <typename Number>
Json TakeNumber(std::string_view& text, size_t size) {
  Number number = 0;
  const char* first = &text.front();
  std::from_chars(first, first + size, number);
  text.remove_prefix(size);
  return number;
}

std::optional<Json> TakeValue(std::string_view& text) {
  if (Take(text, '"')) {
    const std::optional<std::string_view> string = TakeString(text);
    return string ? std::optional(Json(*string)) : std::nullopt;
  }
  const size_t whole = CountDigits(text);
  if (whole == 0 || whole >= kMostDigits || (whole > 1 && text[0] == '0'))
    return std::nullopt;
  if (!text.substr(whole).starts_with('.'))
    return TakeNumber<uint64_t>(text, whole);
  const size_t fraction = CountDigits(text.substr(whole + 1));
  if (fraction == 0 || fraction >= kMostDigits) return std::nullopt;
  return TakeNumber<double>(text, whole + 1 + fraction);
}

}  // namespace

std::optional<Json> ParseFlatObject(std::string_view text) {
  if (!Take(text, '{')) return std::nullopt;
  Json::object_t object;
  object.reserve(kUsualKeys);
  for (bool more = true; more; more = Take(text, ',')) {
    if (object.size() == kMostKeys || !Take(text, '"')) return std::nullopt;
    const std::optional<std::string_view> key = TakeString(text);
    if (!key || !Take(text, ':') || object.count(*key) > 0) return std::nullopt;
    std::optional<Json> value = TakeValue(text);
    if (!value) return std::nullopt;
    object.emplace_back(*key, *std::move(value));
  }
  if (!Take(text, '}') || !text.empty()) return std::nullopt;
  return Json(std::move(object));
}

}  // namespace temper::data::speech
