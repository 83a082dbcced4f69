#include "regression/runner.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "io/file.h"
#include "regression/child_process.h"
#include "regression/compare.h"
#include "regression/machine.h"
#include "regression/run_folder.h"

namespace temper::regression {
namespace {

using registry::Value;

// If the loss falls by less than this, a broken run could stay within the 5%
// tolerance.
constexpr double kMinLossDrop = 0.3;
constexpr size_t kShownLogBytes = 2000;

// The metric that shows whether a run learns. GRPO's loss stays near 0.
std::string LossName(const Case& test) {
  if (test.command == "grpo") return "reward";
  const registry::Value* model_class = test.base.args.Find("model_class");
  const bool scores = model_class != nullptr && model_class->text() == "cls";
  return test.command == "train" && !scores ? "lm loss" : "loss";
}

bool IsFinite(const Metric& metric) {
  const auto finite = [](double value) { return std::isfinite(value); };
  return std::ranges::all_of(
             metric.steps,
             [&](const auto& step) { return finite(step.second); }) &&
         std::ranges::all_of(metric.lists, [&](const auto& request) {
           return std::ranges::all_of(request.second, finite);
         });
}

// Takes the mean of the last quarter, since one step may be an easy batch.
Finding CheckLossDrop(const Metric& loss) {
  const size_t count = std::max<size_t>(loss.steps.size() / 4, 1);
  double sum = 0;
  auto step = loss.steps.rbegin();
  for (size_t i = 0; i < count; ++i) sum += (step++)->second;
  const double first = loss.steps.begin()->second;
  const double last = sum / static_cast<double>(count);
  const bool enough = last <= (1 - kMinLossDrop) * first;
  return {"learning", enough ? Verdict::kPassed : Verdict::kFailed,
          absl::StrFormat(
              "the loss goes from %.3g to %.3g over the last %d steps%s", first,
              last, count,
              enough ? ""
                     : ", but must fall by 30% for a tolerance to notice a "
                       "fault. Raise learning_rate or max_steps")};
}

void AddComparison(const Case& test, const std::string& subject,
                   const absl::StatusOr<Run>& run, const Run& base, bool exact,
                   std::optional<double> tolerance, Report& report) {
  if (run.ok()) {
    report.AddSummary(subject, CompareRuns(test, base.results, run->results,
                                           exact, tolerance));
  } else {
    report.findings.push_back(
        {subject, Verdict::kFailed, std::string(run.status().message())});
  }
}

// A resumed run carries the log of the steps before its checkpoint, so a
// different time for step 1 shows that it started over instead.
absl::Status CheckContinues(const std::filesystem::path& first,
                            const std::filesystem::path& second) {
  std::vector<double> times;
  for (const std::filesystem::path& folder : {first, second}) {
    ABSL_ASSIGN_OR_RETURN(Results all, ReadResults(folder, false));
    times.push_back(all.metrics[kIterationTime].steps[1]);
  }
  if (times[0] == times[1]) return absl::OkStatus();
  return absl::InternalError(
      "it started over instead of continuing the checkpoint's log");
}

}  // namespace

absl::StatusOr<Runner> Runner::Create(const Case& test, const RunPaths& paths) {
  Runner runner(test, paths);
  for (const auto& [name, args] : test.preparations) {
    const auto folder = runner.RunTrainer("train", args);
    if (!folder.ok()) return At("PREPARE: " + name, folder.status());
    runner.prepared_.emplace_back("${" + name + "}", folder->string());
  }
  return runner;
}

absl::StatusOr<Run> Runner::RunBase() {
  if (FindCheck(test_.checks, kIterationTime) == nullptr) {
    return RunWith(test_.base.args);
  }
  std::vector<double> samples;
  SampleSpeed(samples);
  ABSL_ASSIGN_OR_RETURN(Run run, RunWith(test_.base.args));
  SampleSpeed(samples);
  const auto time = run.results.metrics.find(kIterationTime);
  if (time != run.results.metrics.end()) {
    time->second.calibration = Calibrate(std::move(samples));
  }
  return run;
}

Report Runner::CheckVariants(const Run& base, bool exact) {
  Report report;
  CheckResumes(test_.base, base, base, exact, report);
  for (const Variant& variant : test_.variants) {
    const absl::StatusOr<Run> run = RunWith(variant.args);
    AddComparison(test_, variant.name, run, base, exact, variant.approximate,
                  report);
    if (run.ok()) CheckResumes(variant, *run, base, exact, report);
  }
  return report;
}

void Runner::CheckResumes(const Variant& variant, const Run& run,
                          const Run& base, bool exact, Report& report) {
  for (const auto& [name, args] : variant.resumes) {
    AddComparison(test_, absl::StrCat(variant.name, ", ", name),
                  Resume(run, args), base, exact, variant.approximate, report);
  }
}

absl::StatusOr<Run> Runner::Resume(const Run& from, Value args) {
  ABSL_ASSIGN_OR_RETURN(const int64_t step, args.Find("save_steps")->AsInt());
  const auto checkpoint = from.folder / absl::StrCat("checkpoint-", step);
  args.Set("resume_from_checkpoint", Value::Text(checkpoint.string()));
  ABSL_ASSIGN_OR_RETURN(Run run, RunWith(args));
  ABSL_RETURN_IF_ERROR(CheckContinues(from.folder, run.folder));
  return run;
}

absl::StatusOr<Run> Runner::RunWith(const Value& args) {
  ABSL_ASSIGN_OR_RETURN(const auto folder, RunTrainer(test_.command, args));
  ABSL_ASSIGN_OR_RETURN(Results results, ReadResults(folder, true));
  return Run{folder, KeepChecked(test_, std::move(results))};
}

absl::StatusOr<std::filesystem::path> Runner::RunTrainer(
    const std::string& command, const Value& args) {
  const auto folder = paths_.scratch / test_.name / absl::StrCat(++runs_);
  ABSL_RETURN_IF_ERROR(io::Remove(folder));
  const bool generates = command == "generate";
  std::filesystem::path output = generates ? folder : folder / "output";
  Value config = Expand(args);
  if (!generates) config.Set("output_dir", Value::Text(output.string()));
  ABSL_RETURN_IF_ERROR(
      io::WriteFile(folder / "config.yaml", registry::ToYaml(config)));
  ABSL_ASSIGN_OR_RETURN(
      ChildProcess child,
      ChildProcess::Start({
          .argv = {paths_.trainer, command, folder / "config.yaml"},
          .working_dir = paths_.root,
          .output = folder / (generates ? kGenerationsFile : "output.txt"),
          .errors = folder / "errors.txt",
      }));
  const int status = child.Wait();
  if (status == 0) return output;
  ABSL_ASSIGN_OR_RETURN(std::string log, io::ReadFile(folder / "errors.txt"));
  log.erase(0, log.size() - std::min(log.size(), kShownLogBytes));
  return absl::InternalError(absl::StrFormat("`trainer %s` exited with %d:\n%s",
                                             command, status, log));
}

Value Runner::Expand(const Value& value) const {
  if (value.is_scalar()) {
    const std::string text = absl::StrReplaceAll(value.text(), prepared_);
    return text == value.text() ? value : Value::Text(text);
  }
  Value expanded = value.is_list() ? Value::List() : value;
  for (const Value& item : value.items()) expanded.Append(Expand(item));
  for (const auto& [key, item] : value.entries()) {
    expanded.Set(key, Expand(item));
  }
  return expanded;
}

Report CompareRuns(const Case& test, const Results& first,
                   const Results& second, bool exact,
                   std::optional<double> tolerance) {
  Checks checks;
  for (Check check : test.checks) {
    if (check.measures_cost()) continue;
    if (tolerance.has_value()) {
      if (check.rule == Rule::kCount || check.rule == Rule::kChecksum) continue;
      if (check.rule != Rule::kTokens) check.tolerance = *tolerance;
    }
    checks.push_back(check);
  }
  if (!test.inference() && FindCheck(checks, LossName(test)) == nullptr) {
    checks.push_back({LossName(test), Rule::kCurve, tolerance.value_or(0.05)});
  }
  return Compare(first, second, checks,
                 {.exact = exact && !tolerance.has_value(),
                  .allow_misses = !tolerance.has_value()});
}

Report CheckSoundness(const Case& test, const Results& results) {
  Report report;
  for (const Check& check : test.checks) {
    const Metric* metric = results.RecordedOn("", check.metric);
    if (metric != nullptr && IsFinite(*metric)) continue;
    report.findings.push_back({check.metric, Verdict::kFailed,
                               metric == nullptr
                                   ? "the run did not record it"
                                   : "the run has a value that is not finite"});
  }
  if (test.inference()) return report;
  const Metric* found = results.RecordedOn("", LossName(test));
  Metric loss = found != nullptr ? *found : Metric();
  if (test.command == "grpo") {
    for (auto& [step, value] : loss.steps) value = 1 - value;
  }
  report.findings.push_back(
      loss.steps.empty()
          ? Finding{"learning", Verdict::kFailed, "the run has no loss"}
          : CheckLossDrop(loss));
  return report;
}

Results KeepChecked(const Case& test, Results results) {
  std::erase_if(results.metrics, [&](const auto& metric) {
    return FindCheck(test.checks, metric.first) == nullptr &&
           metric.first != LossName(test);
  });
  return results;
}

}  // namespace temper::regression
