#include "train/metrics_log.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "checkpoint/file_names.h"

namespace temper::train {
namespace {

// Returns the metrics as the tail of a JSON object, and the line's end.
std::string LineEnd(const std::vector<Metric>& metrics) {
  std::string text;
  for (const auto& [name, value, count] : metrics) {
    std::string number = ShortestDecimal(value);
    if (!std::isfinite(value)) {
      number = "null";
    } else if (count) {
      number = absl::StrCat(static_cast<int64_t>(value));
    } else if (number.find_first_of(".e") == std::string::npos) {
      number += ".0";
    }
    absl::StrAppend(&text, ", \"", name, "\": ", number);
  }
  return text + "}\n";
}

}  // namespace

absl::StatusOr<MetricsLog> MetricsLog::Create(
    const std::filesystem::path& folder, std::string earlier) {
  const int64_t steps = checkpoint::StepsIn(earlier);
  ABSL_ASSIGN_OR_RETURN(
      auto events,
      io::TensorBoardWriter::Create(folder / checkpoint::kTensorBoardFolder,
                                    steps > 0 ? steps + 1 : 0));
  MetricsLog log(folder / checkpoint::kMetricsFile, std::move(earlier), steps,
                 std::move(events));
  ABSL_RETURN_IF_ERROR(log.Rewrite());
  return log;
}

absl::Status MetricsLog::AddStep(const std::vector<Metric>& metrics) {
  const std::string line =
      absl::StrCat("{\"step\": ", ++steps_, LineEnd(metrics));
  text_ += line;
  ABSL_RETURN_IF_ERROR(file_->Append(line));
  return WriteEvents(metrics);
}

absl::Status MetricsLog::Amend(const std::vector<Metric>& metrics) {
  if (text_.empty()) text_ = absl::StrCat(checkpoint::kStepZero, "}");
  text_.replace(text_.rfind('}'), std::string::npos, LineEnd(metrics));
  ABSL_RETURN_IF_ERROR(Rewrite());
  return WriteEvents(metrics);
}

bool MetricsLog::LastStepWasEvaluated() const {
  return text_.find("\"eval ", text_.rfind('{')) != std::string::npos;
}

absl::Status MetricsLog::Rewrite() {
  ABSL_RETURN_IF_ERROR(io::WriteFile(path_, text_));
  ABSL_ASSIGN_OR_RETURN(io::Appender file, io::Appender::Open(path_));
  file_.emplace(std::move(file));
  return absl::OkStatus();
}

absl::Status MetricsLog::WriteEvents(const std::vector<Metric>& metrics) {
  std::vector<io::TensorBoardWriter::Scalar> scalars;
  scalars.reserve(metrics.size());
  for (const Metric& metric : metrics) {
    scalars.push_back({metric.name, metric.value});
  }
  return events_.Write(steps_, scalars);
}

}  // namespace temper::train
