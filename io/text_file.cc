#include "io/text_file.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "io/byte_source.h"
#include "utf8proc.h"

namespace temper::io {
namespace {

using std::string_view_literals::operator""sv;

enum class Encoding : uint8_t { kUtf8, kUtf16Little, kUtf16Big };

// Files that people mistake for text, by their first bytes.
constexpr std::pair<std::string_view, std::string_view> kNotText[] = {
    {"\xff\xfe\0\0"sv, "is UTF-32. Save it as UTF-8"},
    {"\0\0\xfe\xff"sv, "is UTF-32. Save it as UTF-8"},
    {"PAR1\x15", "is a Parquet file, where text was expected"},
    {"PK\x03\x04",
     "is a zip archive or a spreadsheet. Unpack it, or export it as text"},
    {"BZh91AY&SY", "is compressed with bzip2. Decompress it, or use gzip"},
    {"\xfd\x37zXZ", "is compressed with xz. Decompress it, or use gzip"},
    {"version https://git-lfs.github.com/spec/",
     "is a Git LFS pointer, not the content. Run `git lfs pull`"},
};

// UTF-8 text has no zero bytes. UTF-16 has one for each ASCII character, all on
// the same side.
Encoding GuessEncoding(std::string_view start) {
  std::array<size_t, 2> zeros = {};
  for (size_t i = 0; i < start.size(); ++i) zeros[i % 2] += start[i] == '\0';
  const size_t units = start.size() / 2;
  const auto [fewer, more] = std::minmax(zeros[0], zeros[1]);
  if (more <= 4 * fewer || 16 * more < units ||
      more < std::min<size_t>(8, units / 2)) {
    return Encoding::kUtf8;
  }
  return zeros[0] > zeros[1] ? Encoding::kUtf16Big : Encoding::kUtf16Little;
}

struct Character {
  int32_t code = -1;  // Negative if the bytes are invalid.
  int size = 0;
};

Character FirstUtf8(std::string_view bytes) {
  Character first;
  first.size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(bytes.data()),
                                bytes.size(), &first.code);
  return first.size > 0 ? first : Character();
}

Character FirstUtf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t at) -> int32_t {
    if (at + 2 > bytes.size()) return -1;
    const uint8_t high = bytes[big_endian ? at : at + 1];
    const uint8_t low = bytes[big_endian ? at + 1 : at];
    return high << 8 | low;
  };
  const int32_t lead = unit(0);
  if (lead < 0xd800 || lead > 0xdfff) return {lead, 2};
  const int32_t trail = unit(2);
  if (lead > 0xdbff || trail < 0xdc00 || trail > 0xdfff) return {};
  return {0x10000 + ((lead - 0xd800) << 10) + (trail - 0xdc00), 4};
}

// Returns how many leading bytes are ASCII that needs no attention.
size_t PlainPrefix(std::string_view bytes) {
  const auto special = [](uint8_t c) {
    return c == 0 || c == '\r' || c > 0x7f;
  };
  return std::ranges::find_if(bytes, special) - bytes.begin();
}

// Turns a file into the text that text_file.h promises, a block at a time.
class TextDecoder {
 public:
  static absl::StatusOr<TextDecoder> Open(const std::filesystem::path& path) {
    TextDecoder decoder;
    decoder.path_ = path.string();
    ABSL_ASSIGN_OR_RETURN(decoder.source_, ByteSource::Open(path));
    ABSL_ASSIGN_OR_RETURN(decoder.more_,
                          decoder.source_->AppendBlock(decoder.raw_));
    ABSL_RETURN_IF_ERROR(decoder.DetectEncoding());
    return decoder;
  }

  const std::string& path() const { return path_; }
  bool done() const { return !more_ && raw_.empty(); }

  absl::Status AppendBlock(std::string& text) {
    std::string_view rest = raw_;
    // The last three bytes may start a character that the next block ends.
    while (rest.size() > (more_ ? 3 : 0)) {
      // After "\r", a "\n" is part of the same line end.
      const bool may_copy = encoding_ == Encoding::kUtf8 && previous_ != '\r';
      const auto plain = rest.substr(0, may_copy ? PlainPrefix(rest) : 0);
      if (!plain.empty()) {
        text.append(plain);
        line_ += std::ranges::count(plain, '\n');
        rest.remove_prefix(plain.size());
        previous_ = static_cast<uint8_t>(text.back());
        continue;
      }
      const Character next =
          encoding_ == Encoding::kUtf8
              ? FirstUtf8(rest)
              : FirstUtf16(rest, encoding_ == Encoding::kUtf16Big);
      if (next.code <= 0) return Invalid(next, rest);
      Append(next.code, text);
      rest.remove_prefix(next.size);
    }
    raw_.erase(0, raw_.size() - rest.size());
    if (more_) {
      ABSL_ASSIGN_OR_RETURN(more_, source_->AppendBlock(raw_));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status DetectEncoding() {
    for (const auto& [magic, problem] : kNotText) {
      if (raw_.starts_with(magic)) return Refuse("%s: %s.", path_, problem);
    }
    constexpr std::pair<std::string_view, Encoding> kMarks[] = {
        {"\xef\xbb\xbf", Encoding::kUtf8},
        {"\xff\xfe", Encoding::kUtf16Little},
        {"\xfe\xff", Encoding::kUtf16Big},
    };
    for (const auto& [mark, encoding] : kMarks) {
      if (raw_.starts_with(mark)) {
        encoding_ = encoding;
        raw_.erase(0, mark.size());
        return absl::OkStatus();
      }
    }
    encoding_ = GuessEncoding(std::string_view(raw_).substr(0, 4096));
    return absl::OkStatus();
  }

  void Append(int32_t code, std::string& text) {
    // Files that were joined end to end each keep their byte order mark.
    if (code == 0xfeff &&
        (previous_ == 0 || previous_ == '\n' || previous_ == '\r')) {
      return;
    }
    if (code == '\r' || (code == '\n' && previous_ != '\r')) {
      text += '\n';
      ++line_;
    } else if (code != '\n') {
      std::array<uint8_t, 4> bytes = {};
      const size_t size = utf8proc_encode_char(code, bytes.data());
      text.append(reinterpret_cast<const char*>(bytes.data()), size);
    }
    previous_ = code;
  }

  absl::Status Invalid(Character found, std::string_view rest) const {
    if (found.code == 0) {
      return Refuse(
          "%s:%d: holds a zero byte, so it is binary, damaged or in an unusual "
          "encoding. Save it as UTF-8 text.",
          path_, line_);
    }
    if (encoding_ != Encoding::kUtf8) {
      return Refuse(
          "%s:%d: starts as UTF-16 but is not valid UTF-16 here. It may be cut "
          "short, or joined from several files. Save it as UTF-8.",
          path_, line_);
    }
    return Refuse(
        "%s:%d: byte 0x%02X is not valid UTF-8. The file was probably saved in "
        "a Windows code page such as Windows-1252, or cut short. Save it as "
        "UTF-8.",
        path_, line_, static_cast<uint8_t>(rest.front()));
  }

  std::string path_;
  std::unique_ptr<ByteSource> source_;
  std::string raw_;   // Read, and not yet decoded.
  bool more_ = true;  // Whether source_ has more.
  Encoding encoding_ = Encoding::kUtf8;
  int32_t previous_ = 0;
  int64_t line_ = 1;
};

}  // namespace

absl::StatusOr<std::string> ReadText(const std::filesystem::path& path,
                                     int64_t max_bytes) {
  ABSL_ASSIGN_OR_RETURN(TextDecoder decoder, TextDecoder::Open(path));
  std::string text;
  for (std::string block; !decoder.done(); block.clear()) {
    ABSL_RETURN_IF_ERROR(decoder.AppendBlock(block));
    if (std::cmp_greater(text.size() + block.size(), max_bytes)) {
      return Refuse("%s: is larger than the limit of %s for this kind of file.",
                    path.string(), HumanBytes(max_bytes));
    }
    text += block;
  }
  return text;
}

struct LineReader::State {
  TextDecoder decoder;
  int64_t max_line_bytes = 0;
  std::string block;
  std::string_view unread;  // The end of `block`.
  int64_t line_number = 0;
  absl::Status status;
};

absl::StatusOr<LineReader> LineReader::Open(const std::filesystem::path& path,
                                            int64_t max_line_bytes) {
  ABSL_ASSIGN_OR_RETURN(TextDecoder decoder, TextDecoder::Open(path));
  return LineReader(
      std::make_unique<State>(State{std::move(decoder), max_line_bytes}));
}

LineReader::LineReader(std::unique_ptr<State> state)
    : state_(std::move(state)) {}
LineReader::LineReader(LineReader&&) noexcept = default;
LineReader& LineReader::operator=(LineReader&&) noexcept = default;
LineReader::~LineReader() = default;

bool LineReader::Next(std::string& line) {
  State& state = *state_;
  line.clear();
  while (state.status.ok()) {
    const size_t end = state.unread.find('\n');
    line.append(state.unread.substr(0, end));
    if (std::cmp_greater(line.size(), state.max_line_bytes)) {
      ++state.line_number;
      state.status =
          Refuse("%s: the line is longer than the limit of %s. Split it.",
                 Where(), HumanBytes(state.max_line_bytes));
    } else if (end != std::string_view::npos) {
      state.unread.remove_prefix(end + 1);
      ++state.line_number;
      return true;
    } else if (state.decoder.done()) {
      state.unread = {};
      if (!line.empty()) ++state.line_number;
      return !line.empty();
    } else {
      state.block.clear();
      state.status = state.decoder.AppendBlock(state.block);
      state.unread = state.block;
    }
  }
  return false;
}

void LineReader::Extend(std::string& line, char stop) {
  std::string_view& unread = state_->unread;
  const size_t end = unread.substr(0, unread.find(stop)).rfind('\n');
  if (end == std::string_view::npos) return;
  const std::string_view lines = unread.substr(0, end);
  absl::StrAppend(&line, "\n", lines);
  state_->line_number += 1 + std::ranges::count(lines, '\n');
  unread.remove_prefix(end + 1);
}

const absl::Status& LineReader::status() const { return state_->status; }

int64_t LineReader::line_number() const { return state_->line_number; }

std::string LineReader::Where() const {
  return absl::StrCat(state_->decoder.path(), ":", state_->line_number);
}

}  // namespace temper::io
