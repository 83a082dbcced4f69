// A run's metrics, as metrics.jsonl and as TensorBoard events.

#ifndef TEMPER_TRAIN_METRICS_LOG_H_
#define TEMPER_TRAIN_METRICS_LOG_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/status.h"
#include "io/file.h"
#include "io/tensorboard.h"
#include "train/metric.h"

namespace temper::train {

class MetricsLog {
 public:
  // Starts the log in `folder` afresh with `earlier`, the lines of the steps
  // that a checkpoint has already done.
  static absl::StatusOr<MetricsLog> Create(const std::filesystem::path& folder,
                                           std::string earlier);

  // Adds the next step's line.
  absl::Status AddStep(const std::vector<Metric>& metrics);

  // Adds to the last step's line. Before step 1, it makes a line for step 0.
  absl::Status Amend(const std::vector<Metric>& metrics);
  bool LastStepWasEvaluated() const;

  const std::string& text() const { return text_; }

 private:
  MetricsLog(std::filesystem::path path, std::string text, int64_t steps,
             io::TensorBoardWriter events)
      : path_(std::move(path)),
        text_(std::move(text)),
        steps_(steps),
        events_(std::move(events)) {}

  absl::Status Rewrite();
  absl::Status WriteEvents(const std::vector<Metric>& metrics);

  std::filesystem::path path_;
  std::string text_;
  int64_t steps_;
  std::optional<io::Appender> file_;
  io::TensorBoardWriter events_;
};

}  // namespace temper::train

#endif  // TEMPER_TRAIN_METRICS_LOG_H_
