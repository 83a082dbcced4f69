#include "cli/report/model_card.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/text.h"
#include "checkpoint/card_mark.h"
#include "cli/report/run.h"
#include "io/file.h"
#include "registry/value.h"

namespace temper::cli {
namespace {

namespace fs = std::filesystem;
using registry::Value;

constexpr size_t kLongestValue = 300;

// Returns `text` as a code span that is safe in a table.
std::string Code(std::string_view text) {
  return absl::StrCat(
      "`",
      absl::StrReplaceAll(Shortened(text, kLongestValue),
                          {{"`", "'"}, {"|", "\\|"}, {"\n", " "}, {"\r", " "}}),
      "`");
}

std::string NameOf(const fs::path& path) {
  return (path / "").parent_path().filename();
}

// A run records a commit only for a model from the hub.
std::string HubName(const Run& run) {
  const std::string revision = run.Setting("model_revision");
  const bool is_commit = revision.size() == 40 &&
                         std::ranges::all_of(revision, absl::ascii_isxdigit);
  return is_commit ? run.Setting("model") : "";
}

std::string DataNames(const Run& run, const std::string& key) {
  const std::string given = run.Setting(key);
  if (given.empty() || given == "null") return "";
  if (!given.starts_with('[')) return Code(NameOf(given));
  std::vector<std::string> names;
  for (const Value list =
           registry::ParseInlineYaml(given, "").value_or(Value());
       const Value& item : list.items()) {
    if (item.is_scalar()) names.push_back(Code(NameOf(item.text())));
  }
  return absl::StrJoin(names, ", ");
}

std::optional<double> ValueAt(const std::vector<Point>& points, int64_t step) {
  const auto found = std::ranges::find(points, step, &Point::step);
  if (found == points.end() || !std::isfinite(found->value))
    return std::nullopt;
  return found->value;
}

std::string Metadata(const Run& run, std::string_view task, bool adapter) {
  const std::string base = HubName(run);
  Value data = Value::Mapping(
      {{"library_name", Value::Text(adapter ? "peft" : "transformers")}});
  if (!base.empty()) {
    data.Set("base_model", Value::Text(base));
    data.Set("base_model_relation",
             Value::Text(adapter ? "adapter" : "finetune"));
  }
  data.Set("pipeline_tag", Value::Text(task));
  Value& tags = data.Set("tags", Value::List({Value::Text("temper")}));
  if (!run.command.empty()) tags.Append(Value::Text(run.command));
  if (adapter) tags.Append(Value::Text("lora"));
  return absl::StrCat("---\n", registry::ToYaml(data), "---\n");
}

std::string Scores(const Run& run) {
  const auto cell = [](std::optional<double> value) {
    return value ? absl::StrFormat("%.4f", *value) : "not measured";
  };
  std::string rows;
  for (const auto& [name, points] : run.metrics) {
    if (!name.starts_with("eval ")) continue;
    absl::StrAppend(&rows, "| ", Code(name.substr(name.find(' ') + 1)), " | ",
                    cell(ValueAt(points, 0)), " | ",
                    cell(ValueAt(points, run.result_step)), " |\n");
  }
  if (rows.empty())
    return "## Scores\n\nIt was not evaluated on held-out rows.\n\n";
  std::string data = DataNames(run, "eval_dataset");
  if (data.empty()) data = "rows that were held out of the training data";
  return absl::StrCat(
      "## Scores\n\nMeasured during training, on ", data,
      ".\n\n| Metric | Before tuning | After |\n|---|---|---|\n", rows, "\n");
}

std::string Settings(const Run& run) {
  std::vector<std::string> keys = {"peft_config.name",
                                   "peft_config.r",
                                   "peft_config.lora_alpha",
                                   "peft_config.target_modules",
                                   "quant_config.name",
                                   "learning_rate",
                                   "lr_scheduler_config.name",
                                   "optim_config.name",
                                   "global_batch_size",
                                   "cutoff_len",
                                   "eval_size",
                                   "bf16",
                                   "seed"};
  if (run.command == "dpo") keys.insert(keys.end(), {"pref_loss", "pref_beta"});
  if (run.command == "grpo")
    keys.insert(keys.end(), {"loss_type", "num_generations"});
  if (run.command == "grpo" || run.command == "distill") {
    keys.insert(keys.end(), {"beta", "temperature", "max_completion_length"});
  }
  std::string text = "## Settings\n\n| Key | Value |\n|---|---|\n";
  for (const std::string& key : keys) {
    const std::string value = run.Setting(key);
    if (value.empty() || value == "null") continue;
    absl::StrAppend(&text, "| `", key, "` | ", Code(value), " |\n");
  }
  return text + "\n";
}

std::string Card(const Run& run, const fs::path& folder, std::string_view task,
                 bool merged) {
  const bool adapter = io::IsFile(folder / "adapter_config.json");
  std::string text = absl::StrCat(
      Metadata(run, task, adapter), "\n# ",
      Code(NameOf(fs::absolute(folder).lexically_normal())), "\n\n");
  if (run.command.empty())
    return text + "Temper merged tuned weights into this model.\n\n";
  const std::string hub = HubName(run);
  absl::StrAppend(
      &text, adapter ? "A LoRA adapter for " : "A tuned version of ",
      hub.empty()
          ? Code(NameOf(run.Setting("model")))
          : Code(hub) + " at revision " + Code(run.Setting("model_revision")),
      ". It was trained with `temper ", run.command, "` for ",
      WithCommas(run.result_step), " steps");
  if (const std::string data = DataNames(run, "train_dataset"); !data.empty()) {
    absl::StrAppend(&text, " on ", data);
  }
  if (run.command == "distill") {
    absl::StrAppend(&text, ", with ",
                    Code(NameOf(run.Setting("teacher_model"))),
                    " as the teacher");
  }
  absl::StrAppend(
      &text,
      merged ? ", and then merged. The scores are from before the merge" : "",
      ". The licences of the base model and of the data still apply.\n\n");
  return absl::StrCat(text, Scores(run), Settings(run));
}

}  // namespace

absl::StatusOr<std::string> WriteModelCard(const fs::path& run,
                                           const fs::path& folder,
                                           std::string_view task) {
  const fs::path file = folder / checkpoint::kModelCardFile;
  std::error_code absent;
  if (fs::exists(fs::symlink_status(file, absent)) &&
      !checkpoint::IsOwnModelCard(file)) {
    return absl::StrCat(file.string(),
                        " is not Temper's, so no model card was written.");
  }
  const std::string card =
      Card(ReadRun(run).value_or(Run()), folder, task, run != folder);
  ABSL_RETURN_IF_ERROR(io::WriteFile(file, checkpoint::WithCardMark(card)));
  return "";
}

absl::Status RemoveModelCard(const fs::path& folder) {
  const fs::path file = folder / checkpoint::kModelCardFile;
  return checkpoint::IsOwnModelCard(file) ? io::Remove(file) : absl::OkStatus();
}

}  // namespace temper::cli
