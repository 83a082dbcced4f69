#include "io/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/text.h"
#include "io/environment.h"

namespace temper::io {
namespace {

constexpr std::chrono::milliseconds kTerminalInterval(100);
constexpr std::chrono::seconds kPlainInterval(10);
constexpr int kMinBarColumns = 8;
constexpr int kMaxBarColumns = 30;
constexpr std::string_view kClearLine = "\r\x1b[K";

ProgressStyle TerminalStyle() {
  winsize size = {};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  return {.columns = size.ws_col > 0 ? size.ws_col : 80,
          .color = FirstVariable({"NO_COLOR"}).empty()};
}

void Show(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stderr);
}

// Returns a time such as "0:42" or "3:07:15".
std::string Duration(double seconds) {
  const int64_t whole = std::llround(std::min(seconds, 1e9));
  if (whole < 3600) return absl::StrFormat("%d:%02d", whole / 60, whole % 60);
  return absl::StrFormat("%d:%02d:%02d", whole / 3600, whole / 60 % 60,
                         whole % 60);
}

std::string Figures(const ProgressOptions& options, int64_t done,
                    std::string_view text, double seconds) {
  const auto amount = options.bytes ? HumanBytes : WithCommas;
  std::string figures = amount(done);
  if (options.total > 0) absl::StrAppend(&figures, "/", amount(options.total));
  if (!text.empty()) absl::StrAppend(&figures, "  ", text);
  if (seconds <= 0 || done <= options.done) return figures;
  const double rate = static_cast<double>(done - options.done) / seconds;
  if (options.bytes) {
    absl::StrAppend(&figures, "  ", amount(static_cast<int64_t>(rate)), "/s");
  }
  if (done >= options.total) {
    return absl::StrCat(figures, "  in ", Duration(seconds));
  }
  const double left = static_cast<double>(options.total - done) / rate;
  return absl::StrCat(figures, "  ", Duration(left), " left");
}

std::string Bar(double share, int columns, bool color) {
  const int filled = static_cast<int>(std::clamp(share, 0.0, 1.0) * columns);
  std::string bar = color ? "\x1b[36m" : "";
  for (int i = 0; i < filled; ++i) bar += "━";
  if (color) bar += "\x1b[0;2m";
  for (int i = filled; i < columns; ++i) bar += "─";
  return color ? bar + "\x1b[0m" : bar;
}

}  // namespace

std::string ProgressLine(const ProgressOptions& options, int64_t done,
                         std::string_view text, double seconds,
                         ProgressStyle style) {
  const std::string figures = Figures(options, done, text, seconds);
  std::string line = absl::StrCat(options.label, "  ", figures);
  if (style.columns == 0) return line;
  // A line that reaches the last column wraps, and then cannot be redrawn.
  const size_t width = style.columns - 1;
  const int room = static_cast<int>(width - line.size()) - 1;
  if (options.total > 0 && room >= kMinBarColumns) {
    const double share =
        static_cast<double>(done) / static_cast<double>(options.total);
    return absl::StrCat(options.label, " ",
                        Bar(share, std::min(room, kMaxBarColumns), style.color),
                        "  ", figures);
  }
  return Shortened(line, width, /*mark=*/"");
}

Progress::Progress(ProgressOptions options)
    : options_(std::move(options)),
      terminal_(isatty(STDERR_FILENO) == 1 &&
                FirstVariable({"TERM"}) != "dumb"),
      done_(options_.done) {
  if (options_.enabled && terminal_) Draw();
}

void Progress::Update(int64_t done, std::string_view text) {
  done_ = done;
  text_ = text;
  changed_ = true;
  if (options_.enabled && Clock::now() >= next_draw_) Draw();
}

void Progress::Print(std::string_view line) {
  const bool has_bar = options_.enabled && terminal_;
  Show(absl::StrCat(has_bar ? kClearLine : "", line, "\n"));
  if (has_bar) Draw();
}

void Progress::Finish() {
  if (!std::exchange(options_.enabled, false)) return;
  if (changed_) Draw();
  if (terminal_) Show("\n");
}

void Progress::Draw() {
  const Clock::time_point now = Clock::now();
  const double seconds = std::chrono::duration<double>(now - start_).count();
  const std::string line =
      ProgressLine(options_, done_, text_, seconds,
                   terminal_ ? TerminalStyle() : ProgressStyle());
  Show(terminal_ ? absl::StrCat(kClearLine, line) : line + '\n');
  next_draw_ = terminal_ ? now + kTerminalInterval : now + kPlainInterval;
  changed_ = false;
}

}  // namespace temper::io
