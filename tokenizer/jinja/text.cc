#include "tokenizer/jinja/text.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "utf8proc.h"

namespace temper::tokenizer::jinja {
namespace {

void CheckSize(size_t size) {
  if (size > kMaxTextBytes) {
    Fail("a string grows past %d MiB", kMaxTextBytes >> 20);
  }
}

bool IsContinuation(char byte) { return (byte & 0xC0) == 0x80; }

// Returns where the code point that ends at `end` begins. Requires end > 0.
size_t StepBack(std::string_view text, size_t end) {
  size_t at = end - 1;
  while (at > 0 && IsContinuation(text[at])) --at;
  return at;
}

bool Strips(std::string_view character, std::optional<std::string_view> set) {
  return set ? set->find(character) != std::string_view::npos
             : IsSpace(CodePointAt(character, 0).value);
}

bool HasAt(Context& context, std::string_view text, size_t at,
           std::string_view part) {
  context.SpendOnBytes(part.size());
  return text.substr(at).starts_with(part);
}

utf8proc_category_t Category(char32_t c) {
  return utf8proc_category(static_cast<int32_t>(c));
}

bool IsCased(char32_t c) {
  return Category(c) == UTF8PROC_CATEGORY_LU ||
         Category(c) == UTF8PROC_CATEGORY_LL ||
         Category(c) == UTF8PROC_CATEGORY_LT;
}

bool IsCaseIgnorable(char32_t c) {
  switch (Category(c)) {
    case UTF8PROC_CATEGORY_MN:
    case UTF8PROC_CATEGORY_ME:
    case UTF8PROC_CATEGORY_CF:
    case UTF8PROC_CATEGORY_LM:
    case UTF8PROC_CATEGORY_SK:
      return true;
    default:
      return std::u32string_view(U"'.:·‘’").find(c) != std::string_view::npos;
  }
}

// Whether the letter at [begin, end) is the last of a word of several.
bool EndsWord(std::string_view text, size_t begin, size_t end) {
  while (end < text.size() && IsCaseIgnorable(CodePointAt(text, end).value)) {
    end += CodePointAt(text, end).size;
  }
  if (end < text.size() && IsCased(CodePointAt(text, end).value)) return false;
  while (begin > 0) {
    begin = StepBack(text, begin);
    const char32_t before = CodePointAt(text, begin).value;
    if (!IsCaseIgnorable(before)) return IsCased(before);
  }
  return false;
}

std::string Lower(std::string_view text, size_t at) {
  const CodePoint c = CodePointAt(text, at);
  if (c.value == U'İ') return "i\u0307";
  if (c.value == U'Σ' && EndsWord(text, at, at + c.size)) return "ς";
  return ToUtf8(utf8proc_tolower(static_cast<int32_t>(c.value)));
}

std::string Upper(char32_t c, bool title) {
  // Letters such as ß and ﬁ become several.
  std::array<int32_t, 4> parts = {static_cast<int32_t>(c)};
  utf8proc_ssize_t count = 1;
  if (IsCased(c) && Category(c) != UTF8PROC_CATEGORY_LU) {
    count = utf8proc_decompose_char(parts[0], parts.data(), parts.size(),
                                    UTF8PROC_CASEFOLD, nullptr);
  }
  if (count == 1) {
    const auto letter = static_cast<int32_t>(c);
    return ToUtf8(title ? utf8proc_totitle(letter) : utf8proc_toupper(letter));
  }
  if (title) Fail("the title case of '%s' is not supported", ToUtf8(c));
  std::string upper;
  for (int i = 0; i < count; ++i) upper += ToUtf8(utf8proc_toupper(parts[i]));
  return upper;
}

}  // namespace

Text::Text(std::string_view bytes, Origin first)
    : data_(bytes.data()),
      size_(static_cast<uint32_t>(bytes.size())),
      first_(first) {
  CheckSize(bytes.size());
}

Text Text::Slice(size_t begin, size_t end) const {
  Text slice = *this;
  slice.data_ += begin;
  slice.size_ = static_cast<uint32_t>(end - begin);
  if (origins_ != nullptr) slice.origins_ += begin;
  if (first_ != kFromTemplate) slice.first_ += static_cast<Origin>(begin);
  return slice;
}

TextBuilder::TextBuilder(Context& context, size_t capacity)
    : context_(context) {
  Reserve(capacity);
}

void TextBuilder::Append(Text text) {
  Reserve(size_ + text.size());
  std::copy_n(text.data_, text.size(), data_ + size_);
  Origin* origins = origins_ + size_;
  if (text.origins_ != nullptr) {
    std::copy_n(text.origins_, text.size(), origins);
  } else if (text.first_ == kFromTemplate) {
    std::fill_n(origins, text.size(), kFromTemplate);
  } else {
    std::iota(origins, origins + text.size(), text.first_);
  }
  size_ += text.size();
}

void TextBuilder::Append(std::string_view bytes, Origin origin) {
  Reserve(size_ + bytes.size());
  std::ranges::copy(bytes, data_ + size_);
  std::fill_n(origins_ + size_, bytes.size(), origin);
  size_ += bytes.size();
}

Text TextBuilder::text() const {
  if (size_ == 0) return {};
  Text text({data_, size_});
  text.origins_ = origins_;
  return text;
}

void TextBuilder::Reserve(size_t size) {
  if (size <= capacity_) return;
  CheckSize(size);
  capacity_ =
      std::min(std::max({size, 2 * capacity_, size_t{32}}), kMaxTextBytes);
  auto* origins = static_cast<Origin*>(
      context_.allocate(capacity_ * (sizeof(Origin) + 1), alignof(Origin)));
  auto* data = reinterpret_cast<char*>(origins + capacity_);
  std::copy_n(origins_, size_, origins);
  std::copy_n(data_, size_, data);
  origins_ = origins;
  data_ = data;
}

Text CopyText(Context& context, std::string_view bytes) {
  auto* copy = static_cast<char*>(context.allocate(bytes.size() + 1, 1));
  std::ranges::copy(bytes, copy);
  return Text({copy, bytes.size()});
}

CodePoint CodePointAt(std::string_view text, size_t at) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data() + at);
  if (*bytes < 0x80) return {*bytes, 1};
  int32_t value = 0;
  const utf8proc_ssize_t size = utf8proc_iterate(
      bytes, static_cast<utf8proc_ssize_t>(text.size() - at), &value);
  if (size <= 0) return {U'\uFFFD', 1};
  return {static_cast<char32_t>(value), static_cast<size_t>(size)};
}

std::string ToUtf8(char32_t code_point) {
  std::array<uint8_t, 4> bytes = {};
  const utf8proc_ssize_t size =
      utf8proc_encode_char(static_cast<int32_t>(code_point), bytes.data());
  return {bytes.begin(), bytes.begin() + size};
}

size_t CountCodePoints(std::string_view text) {
  return text.size() - std::ranges::count_if(text, IsContinuation);
}

bool IsSpace(char32_t c) {
  if (c < 0x80) return (c >= '\t' && c <= '\r') || (c >= 0x1C && c <= ' ');
  return c == 0x85 || c == 0x2028 || c == 0x2029 ||
         Category(c) == UTF8PROC_CATEGORY_ZS;
}

bool IsPrintable(char32_t c) {
  switch (Category(c)) {
    case UTF8PROC_CATEGORY_CC:
    case UTF8PROC_CATEGORY_CF:
    case UTF8PROC_CATEGORY_CN:
    case UTF8PROC_CATEGORY_CO:
    case UTF8PROC_CATEGORY_CS:
      return false;
    default:
      return c == ' ' || !IsSpace(c);
  }
}

size_t FindFirst(Context& context, std::string_view text,
                 std::string_view part) {
  size_t at = text.find(part.substr(0, 1));
  while (at != std::string_view::npos && !HasAt(context, text, at, part)) {
    at = text.find(part[0], at + 1);
  }
  return at;
}

size_t FindLast(Context& context, std::string_view text,
                std::string_view part) {
  size_t at = text.rfind(part.substr(0, 1));
  while (at != std::string_view::npos && !HasAt(context, text, at, part)) {
    at = text.substr(0, at).rfind(part[0]);
  }
  return at;
}

Text StripLeft(Text text, std::optional<std::string_view> set) {
  size_t begin = 0;
  while (begin < text.size()) {
    const size_t size = CodePointAt(text.view(), begin).size;
    if (!Strips(text.view().substr(begin, size), set)) break;
    begin += size;
  }
  return text.From(begin);
}

Text StripRight(Text text, std::optional<std::string_view> set) {
  size_t end = text.size();
  while (end > 0) {
    const size_t at = StepBack(text.view(), end);
    if (!Strips(text.view().substr(at, end - at), set)) break;
    end = at;
  }
  return text.Slice(0, end);
}

Text ChangeCase(Context& context, Text text, Case to) {
  context.Spend(text.size());
  TextBuilder out(context, text.size());
  bool after_letter = false;
  for (size_t at = 0; at < text.size();) {
    const CodePoint c = CodePointAt(text.view(), at);
    const bool title = (to == Case::kCapitalized && at == 0) ||
                       (to == Case::kTitle && !after_letter);
    out.Append(title || to == Case::kUpper ? Upper(c.value, title)
                                           : Lower(text.view(), at),
               text.origin(at));
    after_letter = IsCased(c.value);
    at += c.size;
  }
  return out.text();
}

}  // namespace temper::tokenizer::jinja
