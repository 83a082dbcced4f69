#include "cli/report/run.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/text.h"
#include "checkpoint/file_names.h"
#include "checkpoint/record.h"
#include "cli/config.h"
#include "io/file.h"
#include "io/format_version.h"
#include "registry/value.h"
#include "regression/run_folder.h"

namespace temper::cli {
namespace {

constexpr size_t kMaxMetrics = 64;
constexpr int64_t kMaxSampleBytes = 32 << 20;

void Flatten(const registry::Value& value, const std::string& key, Run& run) {
  if (value.entries().empty()) {
    run.settings[key] =
        value.is_scalar() ? value.text() : registry::ToInlineYaml(value);
  }
  for (const auto& [name, item] : value.entries()) {
    Flatten(item, key.empty() ? name : absl::StrCat(key, ".", name), run);
  }
}

void AddSpeed(Run& run) {
  const std::vector<Point>& times = run.Points("iteration-time");
  std::vector<Point> speed;
  for (const Point& tokens : run.Points("tokens")) {
    const auto time =
        std::ranges::lower_bound(times, tokens.step, {}, &Point::step);
    if (time == times.end() || time->step != tokens.step) continue;
    speed.push_back({tokens.step, tokens.value / time->value});
  }
  if (!speed.empty()) run.metrics[kSpeed] = std::move(speed);
}

void ReadRecord(const std::filesystem::path& folder, Run& run) {
  checkpoint::RunRecord record =
      checkpoint::RunRecord::FromJson(
          io::ReadJsonFile(folder / checkpoint::kFinishedFile)
              .value_or(nullptr))
          .value_or(checkpoint::RunRecord());
  run.command = record.settings["the command"];
  if (!absl::SimpleAtoi(record.resolved[checkpoint::kResultStepKey],
                        &run.result_step)) {
    run.result_step = run.steps;
  }
  if (int64_t best = 0;
      absl::SimpleAtoi(record.resolved[checkpoint::kBestStepKey], &best)) {
    if (best > 0) run.best_step = best;
    return;
  }
  double lowest = INFINITY;
  for (const auto& [step, loss] : run.Points("eval loss")) {
    if (step == 0 || !(loss < lowest)) continue;
    lowest = loss;
    run.best_step = step;
  }
}

void ReadSamples(const std::filesystem::path& folder, Run& run) {
  const std::string text =
      io::ReadFile(folder / checkpoint::kSamplesFile, kMaxSampleBytes)
          .value_or("");
  for (const std::string_view line :
       absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    io::Json sample = io::ParseJson(line, "").value_or(nullptr);
    if (io::Get<int>(sample, "format_version").value_or(0) != 1 ||
        !io::Get<int64_t>(sample, "step").ok()) {
      run.notes.emplace_back(
          "its sample answers are in a form that is not known");
      return;
    }
    run.samples.push_back(std::move(sample));
  }
}

}  // namespace

const std::vector<Point>& Run::Points(const std::string& name) const {
  static const std::vector<Point> none;
  const auto found = metrics.find(name);
  return found == metrics.end() ? none : found->second;
}

std::string Run::Setting(const std::string& key) const {
  const auto found = settings.find(key);
  return found == settings.end() ? "" : found->second;
}

absl::StatusOr<Run> ReadRun(const std::filesystem::path& folder) {
  if (!io::IsFile(folder / "metrics.jsonl")) {
    return Refuse("%s: found no metrics.jsonl. Name a run's output_dir.",
                  folder.string());
  }
  Run run;
  ABSL_ASSIGN_OR_RETURN(
      const bool cut_short,
      regression::ForEachMetric(
          folder, [&](int64_t step, const std::string& name, double value) {
            run.steps = step;
            run.metrics[name].push_back({step, value});
          }));
  if (run.metrics.size() > kMaxMetrics) {
    return Refuse("%s: metrics.jsonl has %d metrics, but the limit is %d.",
                  folder.string(), run.metrics.size(), kMaxMetrics);
  }
  AddSpeed(run);
  ReadRecord(folder, run);
  ReadSamples(folder, run);
  if (cut_short) run.notes.emplace_back("its last line was cut short");
  if (run.steps == 0) run.notes.emplace_back("it has finished no step");
  if (!io::IsFile(folder / "run.yaml")) {
    run.notes.emplace_back("it has no run.yaml, so its settings are unknown");
    return run;
  }
  ABSL_ASSIGN_OR_RETURN(const registry::Value settings,
                        registry::ReadYamlFile(folder / "run.yaml"));
  if (!settings.is_mapping()) {
    return Refuse("%s: run.yaml is not a mapping.", folder.string());
  }
  // `config_version` covers the whole folder, including the metrics.
  if (const registry::Value* version = settings.Find("config_version")) {
    ABSL_RETURN_IF_ERROR(At(
        (folder / "run.yaml").string(),
        io::CheckVersion("config_version", version->text(), Config::kVersion)));
  }
  Flatten(settings, "", run);
  const std::string text = io::ReadFile(folder / "run.yaml").value_or("");
  std::string_view second = std::string_view(text).substr(text.find('\n') + 1);
  if (absl::ConsumePrefix(&second, checkpoint::kMemoryComment))
    run.memory = FirstLine(second);
  return run;
}

}  // namespace temper::cli
