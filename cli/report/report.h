// `trainer report`: runs as one page of plots.

#ifndef TEMPER_CLI_REPORT_REPORT_H_
#define TEMPER_CLI_REPORT_REPORT_H_

#include <filesystem>
#include <string>

#include "absl/types/span.h"
#include "base/status.h"
#include "cli/report/plot.h"

namespace temper::cli {

inline constexpr int kMaxReportRuns = 24;

// Returns an HTML page that overlays the runs' metrics.jsonl and sets their
// run.yaml side by side. It has no script and loads nothing, and its size does
// not grow with the number of steps. A run may be unfinished.
absl::StatusOr<std::string> RenderReport(
    absl::Span<const std::filesystem::path> run_dirs,
    XAxis axis = XAxis::kSteps);

}  // namespace temper::cli

#endif  // TEMPER_CLI_REPORT_REPORT_H_
