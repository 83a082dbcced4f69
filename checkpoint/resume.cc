#include "checkpoint/resume.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace temper::checkpoint {
namespace {

// Each Allow function removes a permitted difference from `earlier`, so that
// CheckContinues ignores it, and returns a warning about it.

std::string AllowOtherPrecision(RunRecord& earlier, RunRecord& run) {
  const bool bf16 = run.settings["bf16"] == "true";
  if (bf16 ? earlier.resolved["lacked"] != "bf16"
           : earlier.settings["bf16"] != "true") {
    return "";
  }
  earlier.settings.erase("bf16");
  return bf16 ? "warning: the run used fp32, since its machine lacked bf16. It "
                "goes on in bf16, which bf16=false would prevent.\n"
              : "warning: the run used bf16, which this machine lacks. It goes "
                "on in fp32.\n";
}

std::string AllowChange(const std::string& key, std::string_view effect,
                        RunRecord& earlier, RunRecord& run) {
  const auto before = earlier.settings.extract(key);
  if (!before || before.mapped() == run.settings[key]) return "";
  return absl::StrFormat("warning: %s was %s, and is %s from step %d on. %s\n",
                         key, before.mapped(), run.settings[key],
                         earlier.step + 1, effect);
}

std::string AllowCorrectedRows(const std::vector<std::string>& corrections,
                               RunRecord& earlier, RunRecord& run) {
  if (corrections.empty() || earlier.resolved.contains(kDataRevisionKey) ||
      earlier.settings["train_dataset"] == run.settings["train_dataset"]) {
    return "";
  }
  earlier.settings.erase("train_dataset");
  earlier.fixed_length = false;
  run.steps = std::max(run.steps, earlier.step);
  return absl::StrFormat(
      "warning: Temper 0.1.0 began this run, and its rows have changed since: "
      "%s. Steps after %d use the corrected rows, and the run has %d steps. "
      "That train_dataset is otherwise the same cannot be checked.\n",
      absl::StrJoin(corrections, "; "), earlier.step, run.steps);
}

}  // namespace

absl::StatusOr<std::string> CheckResume(RunRecord earlier, RunRecord& run,
                                        const ResumeOptions& options) {
  std::string warnings = AllowCorrectedRows(options.corrections, earlier, run);
  if (options.asks_bf16) warnings += AllowOtherPrecision(earlier, run);
  // If no step remains, the changed settings could not affect the result.
  if (earlier.step < run.steps) {
    warnings += AllowChange(
        "learning_rate",
        "run.yaml holds only the new rate, so it will not repeat this run.",
        earlier, run);
    // A scorer that failed may need another timeout or another program.
    warnings += AllowChange(
        "rewards",
        "run.yaml holds only the new ones, so it will not repeat this run.",
        earlier, run);
    if (options.fixed_rows_per_step) {
      warnings += AllowChange(
          "micro_batch_size",
          "Each step keeps its rows, and only the rounding differs.", earlier,
          run);
    }
  }
  absl::Status same = run.CheckContinues(earlier);
  if (same.ok()) return warnings;
  const auto size = earlier.settings.find("micro_batch_size");
  if (options.fixed_rows_per_step || size == earlier.settings.end() ||
      size->second == run.settings["micro_batch_size"]) {
    return same;
  }
  return Refuse(
      "%s With this way of batching, micro_batch_size decides the rows of each "
      "step. To save memory, set enable_activation_checkpointing=true.",
      same.message());
}

}  // namespace temper::checkpoint
