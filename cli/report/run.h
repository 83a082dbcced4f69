// What a run's folder says about the run, which may be unfinished.

#ifndef TEMPER_CLI_REPORT_RUN_H_
#define TEMPER_CLI_REPORT_RUN_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "cli/report/plot.h"
#include "io/json.h"
#include "nlohmann/json.hpp"

namespace temper::cli {

// A metric that follows from two others.
inline constexpr char kSpeed[] = "tokens/s";

struct Run {
  // Empty for a metric that the run lacks.
  const std::vector<Point>& Points(const std::string& name) const;
  // Empty for a key that it lacks.
  std::string Setting(const std::string& key) const;

  std::string label;
  int64_t steps = 0;
  std::map<std::string, std::vector<Point>> metrics;
  // By dotted key.
  std::map<std::string, std::string> settings;
  std::vector<std::string> notes;
  // The command that trained it, once it has finished.
  std::string command;
  // What it announced that it would need, such as "1.5 GiB". May be empty.
  std::string memory;
  // The step with the best evaluation, and the one whose weights are the
  // result.
  std::optional<int64_t> best_step;
  int64_t result_step = 0;
  // The lines of its file of sample answers.
  std::vector<io::Json> samples;
};

absl::StatusOr<Run> ReadRun(const std::filesystem::path& folder);

}  // namespace temper::cli

#endif  // TEMPER_CLI_REPORT_RUN_H_
