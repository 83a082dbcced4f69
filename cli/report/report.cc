#include "cli/report/report.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "base/text.h"
#include "cli/report/plot.h"
#include "cli/report/run.h"
#include "cli/report/samples.h"
#include "cli/report/style.h"

namespace temper::cli {
namespace {

constexpr char kPeakMemory[] = "mem-max-allocated-bytes";

struct Panel {
  std::string metric;
  // Empty for a metric that gets no plot of its own.
  std::string title;
  bool allow_log = false;
  bool bytes = false;
};

// The known metrics in the page's order, then any others that a run has.
std::vector<Panel> Panels(const std::vector<Run>& runs) {
  std::vector<Panel> panels = {
      {"reward", "Reward"},
      {"lm loss", "Training loss", true},
      {"loss", "Objective's loss", true},
      {"eval loss", "Evaluation loss", true},
      {"grad-norm", "Gradient norm", true},
      {"learning-rate", "Learning rate"},
      {kSpeed, "Tokens a second"},
      {kPeakMemory, "Peak tensor memory", false, true},
      {"mem-allocated-bytes", "Tensor memory between steps", false, true},
      {"iteration-time", "Seconds a step"},
      {"tokens"},
      {"targets"},
      {"num-zeros"},
  };
  for (const Run& run : runs) {
    for (const auto& [name, points] : run.metrics) {
      if (std::ranges::count(panels, name, &Panel::metric) > 0) continue;
      // Task metrics are what a reader looks for first.
      const auto place =
          name.starts_with("eval ")
              ? std::ranges::find(panels, "grad-norm", &Panel::metric)
              : panels.end();
      panels.insert(place, {name, name});
    }
  }
  return panels;
}

// Labels runs by their folders' names, or by their paths if names repeat.
void Label(absl::Span<const std::filesystem::path> folders,
           std::vector<Run>& runs) {
  std::set<std::string> names;
  for (size_t i = 0; i < runs.size(); ++i) {
    runs[i].label = (folders[i] / "").parent_path().filename();
    names.insert(runs[i].label);
  }
  if (names.size() == runs.size()) return;
  for (size_t i = 0; i < runs.size(); ++i) runs[i].label = folders[i];
}

double Sum(const std::vector<Point>& points) {
  double sum = 0;
  for (const Point& point : points) sum += point.value;
  return sum;
}

double Highest(const std::vector<Point>& points) {
  double highest = 0;
  for (const Point& point : points) highest = std::max(highest, point.value);
  return highest;
}

std::string FirstToLast(const std::vector<Point>& points) {
  if (points.empty()) return "";
  std::string last = BriefNumber(points.back().value);
  if (points.size() == 1) return last;
  return absl::StrCat(BriefNumber(points.front().value), " → ", last);
}

// From the first evaluation to that of the step which is the result.
std::string FirstToResult(const Run& run, const std::string& metric) {
  std::vector<Point> points = run.Points(metric);
  std::erase_if(
      points, [&](const Point& point) { return point.step > run.result_step; });
  return FirstToLast(points);
}

std::string TaskScores(const Run& run) {
  std::vector<std::string> lines;
  for (const auto& [name, points] : run.metrics) {
    if (!name.starts_with("eval ") || name == "eval loss") continue;
    lines.push_back(EscapeHtml(name.substr(name.find(' ') + 1)) + " " +
                    FirstToResult(run, name));
  }
  return absl::StrJoin(lines, "<br>");
}

std::string SummaryRow(const Run& run, int index) {
  const double seconds = Sum(run.Points("iteration-time"));
  const double tokens = Sum(run.Points("tokens"));
  const double peak = std::min(Highest(run.Points(kPeakMemory)), 1e18);
  const absl::Duration unit = absl::Milliseconds(seconds < 10 ? 10 : 1000);
  std::string row = absl::StrFormat(
      R"(<tr><th><label><input type="checkbox" id="show%d" checked>)"
      R"(<svg class="%s"><path class="line" d="M0 5H26"/></svg>%s</label></th>)",
      index, RunClasses(index), EscapeHtml(run.label));
  for (const std::string& cell : {
           WithCommas(run.steps),
           FirstToLast(
               run.Points(run.metrics.contains("loss") ? "loss" : "lm loss")),
           FirstToResult(run, "eval loss"),
           TaskScores(run),
           run.best_step ? WithCommas(*run.best_step) : "",
           seconds > 0 && tokens > 0 ? BriefNumber(tokens / seconds) : "",
           seconds > 0
               ? absl::FormatDuration(absl::Ceil(absl::Seconds(seconds), unit))
               : "",
           EscapeHtml(run.memory),
           peak > 0 ? HumanBytes(static_cast<int64_t>(peak)) : "",
       }) {
    absl::StrAppend(&row, "<td>", cell.empty() ? "–" : cell, "</td>");
  }
  return row + "</tr>\n";
}

std::string Summary(const std::vector<Run>& runs) {
  std::string html =
      R"(<div class="table"><table class="runs"><tr><th>Run</th><th>Steps</th>)"
      "<th>Loss</th><th>Evaluation loss</th><th>Task metrics</th><th>Best "
      "step</th><th>Tokens a second</th>"
      "<th>Time in steps</th><th>Memory</th><th>Of it, tensors</th></tr>\n";
  std::string notes;
  int index = 0;
  for (const Run& run : runs) {
    html += SummaryRow(run, index++);
    for (const std::string& note : run.notes) {
      absl::StrAppend(&notes, "<p>", EscapeHtml(run.label), ": ", note,
                      ".</p>");
    }
  }
  return absl::StrCat(html, "</table></div>\n", notes);
}

// Rescales bytes, and returns the unit.
std::string_view ToMemoryUnit(std::vector<Curve>& curves) {
  const bool large = std::ranges::any_of(curves, [](const Curve& curve) {
    return Highest(curve.points) >= 0x1p31;
  });
  for (Curve& curve : curves) {
    for (Point& point : curve.points) point.value /= large ? 0x1p30 : 0x1p20;
  }
  return large ? "GiB" : "MiB";
}

// Returns where a step lies on `axis`: the step itself, or a running sum.
std::function<int64_t(int64_t)> Placement(const Run& run, XAxis axis) {
  if (axis == XAxis::kSteps) return [](int64_t step) { return step; };
  const bool timed = axis == XAxis::kTime;
  std::vector<Point> sums = run.Points(timed ? "iteration-time" : "tokens");
  double sum = 0;
  for (Point& point : sums) {
    if (point.value > 0)
      sum = std::min(sum + point.value * (timed ? 1e3 : 1), 1e18);
    point.value = sum;
  }
  return [sums = std::move(sums)](int64_t step) {
    const auto after = std::ranges::upper_bound(sums, step, {}, &Point::step);
    return after == sums.begin()
               ? 0
               : static_cast<int64_t>(std::prev(after)->value);
  };
}

std::string Plots(const std::vector<Run>& runs, XAxis axis) {
  std::vector<std::function<int64_t(int64_t)>> places;
  int64_t end = 1;
  for (const Run& run : runs) {
    end = std::max(end, places.emplace_back(Placement(run, axis))(run.steps));
  }
  std::string html = "<div class=\"plots\">\n";
  for (Panel& panel : Panels(runs)) {
    std::vector<Curve> curves;
    for (size_t i = 0; i < runs.size(); ++i) {
      const std::vector<Point>& points = runs[i].Points(panel.metric);
      if (points.empty()) continue;
      Curve& curve = curves.emplace_back(
          Curve{runs[i].label, static_cast<int>(i), points});
      for (Point& point : curve.points) {
        const bool best = point.step == runs[i].best_step &&
                          panel.metric.starts_with("eval ");
        point.step = places[i](point.step);
        if (best) curve.best = point;
      }
    }
    if (curves.empty() || panel.title.empty()) continue;
    if (panel.bytes) absl::StrAppend(&panel.title, ", ", ToMemoryUnit(curves));
    html += RenderPlot(panel.title, curves, end, panel.allow_log, axis);
  }
  return html +
         "</div>\n<p>A long curve shows its mean over a faint line that keeps "
         "every spike. A ring marks the best step. Point at a plot for values, "
         "and untick a run to hide "
         "it.</p>\n";
}

std::string SettingsRow(const std::string& key,
                        absl::Span<const std::string> values) {
  std::string row = absl::StrCat("<tr><th>", EscapeHtml(key), "</th>");
  for (const std::string& value : values) {
    absl::StrAppend(&row, "<td><div>", EscapeHtml(value), "</div></td>");
  }
  return row + "</tr>\n";
}

std::string Settings(const std::vector<Run>& runs) {
  std::vector<const Run*> known;
  std::set<std::string> keys;
  std::string head = "<tr><th>Key</th>";
  for (const Run& run : runs) {
    if (run.settings.empty()) continue;
    known.push_back(&run);
    absl::StrAppend(&head, "<th>", EscapeHtml(run.label), "</th>");
    for (const auto& setting : run.settings) keys.insert(setting.first);
  }
  std::string differing;
  std::string shared;
  for (const std::string& key : keys) {
    std::vector<std::string> values;
    for (const Run* run : known) {
      const auto found = run->settings.find(key);
      values.push_back(found == run->settings.end() ? "–" : found->second);
    }
    if (std::ranges::count(values, values[0]) == std::ssize(values)) {
      shared += SettingsRow(key, {values[0]});
    } else {
      differing += SettingsRow(key, values);
    }
  }
  constexpr char kTable[] = R"(<div class="table"><table class="settings">)";
  std::string html;
  if (!differing.empty()) {
    absl::StrAppend(&html, "<h2>Settings that differ</h2>", kTable, head,
                    "</tr>\n", differing, "</table></div>\n");
  }
  if (!shared.empty()) {
    absl::StrAppend(&html, "<details><summary>",
                    known.size() > 1 ? "Shared settings" : "Settings",
                    "</summary>", kTable, shared, "</table></div></details>\n");
  }
  return html;
}

}  // namespace

absl::StatusOr<std::string> RenderReport(
    absl::Span<const std::filesystem::path> run_dirs, XAxis axis) {
  if (run_dirs.empty() || std::ssize(run_dirs) > kMaxReportRuns) {
    return Refuse("a report takes 1 to %d run folders, but got %d.",
                  kMaxReportRuns, run_dirs.size());
  }
  std::vector<Run> runs;
  std::string toggles;
  for (const std::filesystem::path& folder : run_dirs) {
    absl::StrAppendFormat(&toggles,
                          "body:has(#show%1$d:not(:checked)) figure .run%1$d { "
                          "display: none; }\n",
                          runs.size());
    ABSL_ASSIGN_OR_RETURN(runs.emplace_back(), ReadRun(folder));
  }
  Label(run_dirs, runs);
  return absl::StrCat(
      R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'">
<title>Temper report</title>
<style>)",
      kReportStyle, toggles, "</style></head>\n<body><h1>Temper report</h1>\n",
      Summary(runs), Plots(runs, axis), RenderSamples(runs), Settings(runs),
      "</body></html>\n");
}

}  // namespace temper::cli
