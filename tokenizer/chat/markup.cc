#include "tokenizer/chat/markup.h"

#include <algorithm>

#include "absl/strings/ascii.h"

namespace temper::tokenizer {
namespace {

bool IsInWord(char c) {
  return absl::ascii_isalnum(c) || !absl::ascii_isascii(c);
}

}  // namespace

size_t SharedMarkup(std::string_view a, std::string_view b) {
  size_t size = std::ranges::mismatch(a, b).in1 - a.begin();
  if (size == a.size() || size == b.size()) return size;
  const size_t mark = a.substr(0, size).find_last_of("<>[] \n");
  if (mark != std::string_view::npos && (a[mark] == '<' || a[mark] == '[')) {
    return mark;
  }
  if (!IsInWord(a[size]) && !IsInWord(b[size])) return size;
  while (size > 0 && IsInWord(a[size - 1])) --size;
  return size;
}

}  // namespace temper::tokenizer
