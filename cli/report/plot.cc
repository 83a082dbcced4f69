#include "cli/report/plot.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace temper::cli {
namespace {

// The drawing area, inside a view box of 480 by 260.
constexpr double kLeft = 56;
constexpr double kRight = 462;
constexpr double kTop = 12;
constexpr double kBottom = 232;

constexpr int kThinColumns = 400;
constexpr int kMeanColumns = 80;
constexpr int kHoverColumns = 40;
constexpr size_t kMaxDots = 30;
// A longer curve is drawn faintly, under its mean.
constexpr size_t kMaxPlainPoints = 300;

// Values past this are drawn as crosses, so that an axis cannot overflow.
bool Drawable(const Point& point) { return std::abs(point.value) < 1e300; }

int ColumnOf(int64_t step, int64_t last_step, int columns) {
  const double share =
      static_cast<double>(step) / static_cast<double>(last_step);
  return std::min(static_cast<int>(share * columns), columns - 1);
}

// Returns the points of each column, of which some may have none.
std::vector<std::span<const Point>> Split(const std::vector<Point>& points,
                                          int64_t last_step, int columns) {
  std::vector<std::span<const Point>> parts;
  auto begin = points.begin();
  for (int column = 0; column < columns; ++column) {
    const auto end = std::find_if(begin, points.end(), [&](const Point& point) {
      return ColumnOf(point.step, last_step, columns) > column;
    });
    parts.emplace_back(begin, end);
    begin = end;
  }
  return parts;
}

// Returns the mean of the drawable values, or NaN, at the middle step.
Point Mean(std::span<const Point> points) {
  double sum = 0;
  double count = 0;
  for (const Point& point : points) {
    if (!Drawable(point)) continue;
    sum += point.value;
    ++count;
  }
  return {points[points.size() / 2].step, sum / count};
}

// Returns 1, 2 or 5 times a power of ten that cuts `span` into about five.
double TickGap(double span) {
  const double power = std::pow(10, std::floor(std::log10(span / 6)));
  for (const double factor : {1, 2, 5}) {
    if (span / (factor * power) <= 6) return factor * power;
  }
  return 10 * power;
}

// What the x axis shows: so many of a Point's steps make one `name`.
struct Unit {
  std::string_view name;
  double size = 1;
};

Unit UnitOf(XAxis axis, int64_t last_step) {
  if (axis != XAxis::kTime) return {axis == XAxis::kSteps ? "step" : "token"};
  if (last_step > 5 * int64_t{3'600'000}) return {"hour", 3.6e6};
  return last_step > 300'000 ? Unit{"minute", 6e4} : Unit{"second", 1e3};
}

class Axes {
 public:
  Axes(const std::vector<Curve>& curves, int64_t last_step, bool allow_log)
      : last_step_(static_cast<double>(last_step)) {
    for (const Curve& curve : curves) {
      for (const Point& point : curve.points) {
        if (!Drawable(point)) continue;
        low_ = std::min(low_, point.value);
        high_ = std::max(high_, point.value);
      }
    }
    if (low_ > high_) low_ = high_ = 0;
    log_ = allow_log && low_ > 0 && high_ > 100 * low_;
    if (log_) {
      low_ = std::log10(low_);
      high_ = std::log10(high_);
    } else if (high_ - low_ <= 0.01 * std::abs(high_) + 1e-300) {
      const double margin = std::abs(high_) < 1e-200 ? 1 : std::abs(high_) / 20;
      low_ -= margin;
      high_ += margin;
    }
    gap_ = std::max(TickGap(high_ - low_), log_ ? 1.0 : 0.0);
    low_ = std::floor(low_ / gap_) * gap_;
    high_ = std::ceil(high_ / gap_) * gap_;
  }

  bool log() const { return log_; }

  double X(double step) const {
    return kLeft + (kRight - kLeft) * step / last_step_;
  }
  double X(const Point& point) const {
    return X(static_cast<double>(point.step));
  }
  double Y(const Point& point) const {
    return Height(log_ ? std::log10(point.value) : point.value);
  }

  std::string Grid(const Unit& unit) const {
    std::string svg;
    for (int i = 0; i <= std::lround((high_ - low_) / gap_); ++i) {
      const double level = (std::round(low_ / gap_) + i) * gap_;
      absl::StrAppendFormat(&svg,
                            R"(<path class="grid" d="M%g %.1fH%g"/>)"
                            R"(<text class="y" x="%g" y="%.1f">%s</text>)",
                            kLeft, Height(level), kRight, kLeft - 6,
                            Height(level) + 4,
                            BriefNumber(log_ ? std::pow(10, level) : level));
    }
    const double gap = std::max(TickGap(last_step_ / unit.size), 1 / unit.size);
    for (int i = 0; i * gap * unit.size <= last_step_; ++i) {
      absl::StrAppendFormat(&svg,
                            R"(<text class="x" x="%.1f" y="%g">%s</text>)",
                            X(i * gap * unit.size), kBottom + 18,
                            gap >= 1e3 && i > 0 && i * gap < 1e4
                                ? absl::StrCat(i * gap / 1e3, "k")
                                : BriefNumber(i * gap));
    }
    return svg;
  }

 private:
  double Height(double level) const {
    return kBottom - (kBottom - kTop) * (level - low_) / (high_ - low_);
  }

  double last_step_;
  bool log_ = false;
  double low_ = std::numeric_limits<double>::infinity();
  double high_ = -std::numeric_limits<double>::infinity();
  double gap_ = 1;
};

// The line breaks at a point that cannot be drawn.
std::string Line(const std::vector<Point>& points, const Axes& axes,
                 std::string_view kind) {
  std::string path;
  bool joined = false;
  for (const Point& point : points) {
    if (Drawable(point)) {
      absl::StrAppendFormat(&path, "%s%.1f %.1f", joined ? "L" : "M",
                            axes.X(point), axes.Y(point));
    }
    joined = Drawable(point);
  }
  return absl::StrFormat(R"(<path class="%s" d="%s"/>)", kind, path);
}

std::string Group(const Curve& curve, std::string_view content) {
  return absl::StrCat("<g class=\"", RunClasses(curve.run), "\">", content,
                      "</g>");
}

// The faint lines go to `behind`, so that none covers another run's mean.
std::string Draw(const Curve& curve, const Axes& axes, int64_t last_step,
                 std::string& behind) {
  const std::vector<Point> kept = Thin(curve.points, last_step, kThinColumns);
  std::string svg;
  if (curve.points.size() <= kMaxPlainPoints) {
    svg = Line(kept, axes, "line");
  } else {
    behind += Group(curve, Line(kept, axes, "raw"));
    std::vector<Point> means;
    for (const auto part :
         Split(curve.points, std::max<int64_t>(curve.points.back().step, 1),
               kMeanColumns)) {
      if (!part.empty()) means.push_back(Mean(part));
    }
    svg += Line(means, axes, "line");
  }
  for (const Point& point : kept) {
    if (!Drawable(point)) {
      absl::StrAppendFormat(
          &svg, R"(<path class="cross" d="M%.1f %gl8 8m0-8l-8 8"/>)",
          axes.X(point) - 4, kTop - 4);
    } else if (curve.points.size() <= kMaxDots) {
      absl::StrAppendFormat(&svg, R"(<circle cx="%.1f" cy="%.1f" r="2.5"/>)",
                            axes.X(point), axes.Y(point));
    }
  }
  if (const std::optional<Point>& best = curve.best; best && Drawable(*best)) {
    absl::StrAppendFormat(&svg,
                          R"(<circle class="best" cx="%.1f" cy="%.1f" r="6"/>)",
                          axes.X(*best), axes.Y(*best));
  }
  return Group(curve, svg);
}

// Strips whose tooltips give each run's value there.
std::string HoverStrips(const std::vector<Curve>& curves, int64_t last_step,
                        const Unit& unit) {
  const auto place = [&](int64_t step) {
    return unit.size == 1 ? absl::StrCat(step)
                          : BriefNumber(static_cast<double>(step) / unit.size);
  };
  std::vector<std::string> tips(kHoverColumns);
  for (const Curve& curve : curves) {
    const auto parts = Split(curve.points, last_step, kHoverColumns);
    for (size_t i = 0; i < parts.size(); ++i) {
      if (parts[i].empty()) continue;
      const int64_t first = parts[i].front().step;
      const int64_t last = parts[i].back().step;
      absl::StrAppend(
          &tips[i], tips[i].empty() ? "" : "\n", EscapeHtml(curve.label), ": ",
          BriefNumber(Mean(parts[i]).value),
          first == last ? absl::StrCat(" at ", unit.name, " ", place(first))
                        : absl::StrCat(", mean of ", unit.name, "s ",
                                       place(first), " to ", place(last)));
    }
  }
  constexpr double kWidth = (kRight - kLeft) / kHoverColumns;
  std::string svg;
  for (int i = 0; i < kHoverColumns; ++i) {
    if (tips[i].empty()) continue;
    absl::StrAppendFormat(
        &svg,
        R"(<rect x="%.1f" y="%g" width="%.1f" height="%g"><title>%s</title></rect>)",
        kLeft + i * kWidth, kTop, kWidth, kBottom - kTop, tips[i]);
  }
  return svg;
}

}  // namespace

std::string EscapeHtml(std::string_view text) {
  return absl::StrReplaceAll(text, {{"&", "&amp;"},
                                    {"<", "&lt;"},
                                    {">", "&gt;"},
                                    {"\"", "&quot;"},
                                    {"'", "&#39;"}});
}

std::string BriefNumber(double value) {
  if (!std::isfinite(value)) return "not finite";
  const double size = std::abs(value);
  if (size >= 1e6 && size < 1e9) return absl::StrFormat("%.4gM", value / 1e6);
  if (size >= 1e4 && size < 1e6) return absl::StrFormat("%.4gk", value / 1e3);
  if (size > 0 && size < 1e-2) {
    return absl::StrReplaceAll(absl::StrFormat("%.2e", value),
                               {{".00e", "e"}, {"0e", "e"}, {"-0", "-"}});
  }
  return absl::StrFormat("%.4g", value + 0.0);
}

std::string RunClasses(int run) {
  return absl::StrFormat("run%d colour%d dashes%d", run, run % 8, run / 8);
}

std::vector<Point> Thin(const std::vector<Point>& points, int64_t last_step,
                        int columns) {
  std::vector<Point> kept;
  for (const std::span<const Point> part : Split(points, last_step, columns)) {
    const Point* lowest = nullptr;
    const Point* highest = nullptr;
    const Point* broken = nullptr;
    for (const Point& point : part) {
      if (!Drawable(point)) {
        if (broken == nullptr) broken = &point;
        continue;
      }
      if (lowest == nullptr || point.value < lowest->value) lowest = &point;
      if (highest == nullptr || point.value > highest->value) highest = &point;
    }
    for (const Point& point : part) {
      if (&point == lowest || &point == highest || &point == broken ||
          &point == &points.front() || &point == &points.back()) {
        kept.push_back(point);
      }
    }
  }
  return kept;
}

std::string RenderPlot(std::string_view title, const std::vector<Curve>& curves,
                       int64_t last_step, bool allow_log, XAxis axis) {
  const Unit unit = UnitOf(axis, last_step);
  const Axes axes(curves, last_step, allow_log);
  std::string behind;
  std::string lines;
  int64_t broken = 0;
  for (const Curve& curve : curves) {
    lines += Draw(curve, axes, last_step, behind);
    broken += std::ranges::count_if(
        curve.points, [](const Point& point) { return !Drawable(point); });
  }
  std::string note =
      absl::StrCat("by ", unit.name, axes.log() ? ", log scale" : "");
  if (broken > 0) absl::StrAppend(&note, "; × marks ", broken, " not finite");
  return absl::StrCat(
      "<figure><figcaption>", EscapeHtml(title), " <small>", note,
      R"(</small></figcaption><svg viewBox="0 0 480 260" role="img" aria-label=")",
      EscapeHtml(title), "\">", axes.Grid(unit), behind, lines,
      HoverStrips(curves, last_step, unit), "</svg></figure>\n");
}

}  // namespace temper::cli
