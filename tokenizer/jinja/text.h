// UTF-8 strings that know where each byte came from, with Python's notions of
// white space and letter case.

#ifndef TEMPER_TOKENIZER_JINJA_TEXT_H_
#define TEMPER_TOKENIZER_JINJA_TEXT_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tokenizer/jinja/context.h"

namespace temper::tokenizer::jinja {

// A view: the bytes belong to a context, a template or the caller's input.
class Text {
 public:
  Text() = default;

  // Byte i has the origin `first` + i, unless `first` is kFromTemplate.
  explicit Text(std::string_view bytes, Origin first = kFromTemplate);

  std::string_view view() const { return {data_, size_}; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  Origin origin(size_t i) const {
    if (origins_ != nullptr) return origins_[i];
    return first_ == kFromTemplate ? first_ : first_ + static_cast<Origin>(i);
  }

  // Returns the bytes [begin, end).
  Text Slice(size_t begin, size_t end) const;
  Text From(size_t begin) const { return Slice(begin, size_); }

 private:
  friend class TextBuilder;

  const char* data_ = "";
  const Origin* origins_ = nullptr;
  uint32_t size_ = 0;
  Origin first_ = kFromTemplate;
};

class TextBuilder {
 public:
  explicit TextBuilder(Context& context, size_t capacity = 0);

  void Append(Text text);
  // All of `bytes` get the one origin.
  void Append(std::string_view bytes, Origin origin = kFromTemplate);

  Text text() const;

 private:
  void Reserve(size_t size);

  Context& context_;
  char* data_ = nullptr;
  Origin* origins_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

// Returns a copy of `bytes` that lives as long as `context`.
Text CopyText(Context& context, std::string_view bytes);

struct CodePoint {
  char32_t value;
  size_t size;  // In bytes.
};

// Decodes the code point at byte `at`. A stray byte reads as U+FFFD.
CodePoint CodePointAt(std::string_view text, size_t at);
std::string ToUtf8(char32_t code_point);
size_t CountCodePoints(std::string_view text);

bool IsSpace(char32_t code_point);
bool IsPrintable(char32_t code_point);

// Return where `part` first or last starts in `text`, or npos.
size_t FindFirst(Context& context, std::string_view text,
                 std::string_view part);
size_t FindLast(Context& context, std::string_view text, std::string_view part);

// Drop the code points that are in `set`, or white space, from an end.
Text StripLeft(Text text, std::optional<std::string_view> set = std::nullopt);
Text StripRight(Text text, std::optional<std::string_view> set = std::nullopt);

// As the Python methods lower, upper, capitalize and title.
enum class Case : uint8_t { kLower, kUpper, kCapitalized, kTitle };
Text ChangeCase(Context& context, Text text, Case to);

}  // namespace temper::tokenizer::jinja

#endif  // TEMPER_TOKENIZER_JINJA_TEXT_H_
