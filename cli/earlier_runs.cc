#include "cli/earlier_runs.h"

#include <optional>
#include <variant>
#include <vector>

#include "checkpoint/run_folder.h"
#include "io/file.h"
#include "peft/adapter_config.h"
#include "peft/method.h"
#include "registry/overrides.h"

namespace temper::cli {
namespace {

namespace fs = std::filesystem;
using registry::Value;

constexpr char kStartKey[] = "peft_config.adapter_name_or_path";

// Returns the finished run whose run.yaml is `file`, if there is one.
std::optional<fs::path> RunOf(const fs::path& file) {
  fs::path folder = file.has_parent_path() ? file.parent_path() : ".";
  if (file.filename() == checkpoint::kRunConfigFile &&
      io::IsFile(folder / checkpoint::kFinishedFile)) {
    return folder;
  }
  return std::nullopt;
}

// Returns `peft_config.adapter_name_or_path`. Errors are reported elsewhere.
std::vector<std::string> StartingAdapters(const Config& config) {
  const peft::Method method =
      peft::ParseMethod(config.model.peft_config).value_or(peft::Method());
  const auto* lora = std::get_if<peft::LoraParams>(&method);
  return lora ? lora->adapter_name_or_path : std::vector<std::string>();
}

absl::Status SetStartingAdapters(std::vector<Value> folders, Config& config) {
  Value all = Value::Mapping({{"peft_config", config.model.peft_config}});
  ABSL_RETURN_IF_ERROR(
      registry::Override(all, kStartKey, Value::List(std::move(folders))));
  config.model.peft_config = *all.Find("peft_config");
  return absl::OkStatus();
}

}  // namespace

absl::Status UseFinishedRun(const fs::path& file, Config& config) {
  const std::optional<fs::path> run = RunOf(file);
  if (run && !config.overridden.contains("output_dir")) {
    config.output.output_dir = run->string();
  }
  const std::vector<std::string> start = StartingAdapters(config);
  if (start.empty() || config.overridden.contains(kStartKey)) {
    return absl::OkStatus();
  }
  if (!run) {
    // The config may be the original from which the run was trained.
    const fs::path stored = fs::path(config.output.output_dir.value_or("")) /
                            checkpoint::kRunConfigFile;
    if (!config.output.output_dir || !RunOf(stored) ||
        StartingAdapters(ReadConfig({stored.string()}).value_or(Config())) !=
            start) {
      return absl::OkStatus();
    }
  }
  return SetStartingAdapters({}, config);
}

void UseOneAdapter(Config& config) {
  std::optional<std::string>& adapter = config.model.adapter;
  if (adapter) adapter = config.serving.PathOf(*adapter).value_or(*adapter);
  config.serving.lora_paths.clear();
}

std::optional<Config> ConfigBeforeTuning(
    Config config, const std::string& model, const std::string& commit,
    const std::vector<fs::path>& adapters) {
  fs::path run = adapters.empty() ? fs::path(model) : adapters.back();
  if (io::IsFile(run / checkpoint::kManifestFile)) run /= "..";
  const absl::StatusOr<Config> stored =
      ReadConfig({(run / checkpoint::kRunConfigFile).string()});
  std::vector<Value> before;
  if (stored.ok()) {
    config.chat.add_tokens = stored->chat.add_tokens;
    config.chat.add_special_tokens = stored->chat.add_special_tokens;
    config.model.init_config = stored->model.init_config;
    config.seed = stored->seed;
  }
  if (!adapters.empty()) {
    config.model.model = model;
    if (!commit.empty()) config.model.model_revision = commit;
    for (size_t i = 0; i + 1 < adapters.size(); ++i) {
      before.push_back(Value::Text(adapters[i].string()));
    }
    for (const std::string& start :
         StartingAdapters(stored.value_or(Config()))) {
      before.push_back(Value::Text(start));
    }
  } else if (stored.ok()) {
    config.model.model = stored->model.model;
    config.model.model_revision = stored->model.model_revision;
  } else if (config.model.adapter != checkpoint::kNoAdapter &&
             (config.model.model.empty() || config.model.model == model)) {
    return std::nullopt;
  }
  config.model.adapter.reset();
  config.output.output_dir.reset();
  config.model.peft_config = Value::Mapping(
      {{"name", Value::Text("lora")},
       {"adapter_name_or_path", Value::List(std::move(before))}});
  return config;
}

absl::Status ContinueFromAdapter(Config& config) {
  const std::string name =
      config.model.adapter.value_or(std::string(checkpoint::kNoAdapter));
  // Names from `lora_paths` are for generation, which may share this config.
  if (name == checkpoint::kNoAdapter || config.serving.PathOf(name))
    return absl::OkStatus();
  config.model.adapter.reset();
  const fs::path folder = name;
  if (!io::IsFile(folder / peft::kAdapterConfigFile) &&
      io::IsFile(folder / "config.json")) {
    config.model.model = name;
    return StartingAdapters(config).empty() ? absl::OkStatus()
                                            : SetStartingAdapters({}, config);
  }
  ABSL_ASSIGN_OR_RETURN(const peft::Method method,
                        peft::ParseMethod(config.model.peft_config));
  if (std::holds_alternative<peft::FreezeParams>(method)) {
    return Refuse(
        "adapter: %s can only be continued as LoRA, but peft_config is freeze. "
        "Set peft_config=lora, or merge the adapter and name that as model.",
        name);
  }
  if (std::holds_alternative<peft::FullTuning>(method)) {
    config.model.peft_config = Value::Plain("lora");
  }
  // The hub's `main` may have moved on since the adapter was trained.
  if (const auto stored = peft::ReadAdapterConfig(folder); stored.ok()) {
    checkpoint::ModelConfig& model = config.model;
    if (model.model.empty()) model.model = stored->base_model_name_or_path;
    if (model.model == stored->base_model_name_or_path &&
        model.model_revision == "main" && !stored->revision.empty()) {
      model.model_revision = stored->revision;
    }
  }
  return SetStartingAdapters({Value::Text(name)}, config);
}

std::string WarningOfFreshStart(const fs::path& file, std::string_view task,
                                const Config& config) {
  const std::optional<fs::path> run = RunOf(file);
  if (!run || config.output.resume_from_checkpoint) return "";
  for (const char* key : {"adapter", "model", kStartKey}) {
    if (config.overridden.contains(key)) return "";
  }
  if (!config.overridden.contains("train_dataset") &&
      checkpoint::RecordOf(*run).settings["the command"] == task) {
    return "";
  }
  return absl::StrFormat(
      "warning: this run takes the settings of %s, but not what it learnt: it "
      "starts from the same weights as that run did. To continue from its "
      "result, add adapter=%s.\n",
      run->string(), run->string());
}

}  // namespace temper::cli
