// Line plots as inline SVG, styled by the page in cli/report/style.h.

#ifndef TEMPER_CLI_REPORT_PLOT_H_
#define TEMPER_CLI_REPORT_PLOT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace temper::cli {

// With another axis, each `step` below is a count of tokens or of milliseconds.
enum class XAxis : uint8_t { kSteps, kTokens, kTime };

struct Point {
  int64_t step = 0;
  double value = 0;
};

struct Curve {
  std::string label;
  // Chooses the colour and the dashes.
  int run = 0;
  // In rising order of steps. A value that is not finite is drawn as a cross.
  std::vector<Point> points;
  // A point to mark.
  std::optional<Point> best;
};

// Returns `text` made safe for an element's content or a quoted attribute.
std::string EscapeHtml(std::string_view text);

// Returns a number in a few digits, such as "0.25", "1e-05" or "12.5k".
std::string BriefNumber(double value);

// Returns the CSS classes that give a run's line its look.
std::string RunClasses(int run);

// Splits steps 0 to `last_step` into `columns`, and keeps of each the lowest
// point, the highest, and the first that is not finite. The ends stay too.
std::vector<Point> Thin(const std::vector<Point>& points, int64_t last_step,
                        int columns);

// Returns a figure over steps 0 to `last_step`. With `allow_log`, positive
// values that span over two decades get a logarithmic axis.
std::string RenderPlot(std::string_view title, const std::vector<Curve>& curves,
                       int64_t last_step, bool allow_log,
                       XAxis axis = XAxis::kSteps);

}  // namespace temper::cli

#endif  // TEMPER_CLI_REPORT_PLOT_H_
