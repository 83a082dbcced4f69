#include "cli/config.h"

#include "checkpoint/file_names.h"
#include "cli/key_hints.h"
#include "io/environment.h"
#include "io/file.h"
#include "io/format_version.h"
#include "registry/family.h"
#include "registry/overrides.h"

namespace temper::cli {
namespace {

void FindOverrides(const registry::Value& mapping, const std::string& prefix,
                   std::set<std::string>& keys) {
  for (const auto& [key, value] : mapping.entries()) {
    if (value.origin() == registry::kCommandLineOrigin)
      keys.insert(prefix + key);
    FindOverrides(value, prefix + key + ".", keys);
  }
}

// The two keys exclude each other, so one on the command line replaces the
// other in the file.
void ChooseEvaluation(Config& config) {
  data::DataConfig& data = config.data;
  const bool dataset = config.overridden.contains("eval_dataset");
  const bool size = config.overridden.contains("eval_size");
  if (dataset && !size && !data.eval_dataset.is_null()) data.eval_size = 0;
  if (size && !dataset && data.eval_size > 0) data.eval_dataset = {};
}

}  // namespace

void ViewConfig::Declare(registry::Fields& f) {
  f.Add("rank", &rank, "For `batches`: prints only this rank's batches.")
      .AtLeast(0);
  f.Add("world_size", &world_size,
        "For `batches` and `plan`: the ranks to assume.")
      .AtLeast(1);
  f.Add("format", &format,
        "For `generate`, `batches` and `plan`: how to print.")
      .OneOf({"json", "text"});
}

void ServerConfig::Declare(registry::Fields& f) {
  f.Add("host", &host,
        "For `serve`: the address to listen on. For any but this machine's "
        "own, set TEMPER_API_KEY in the environment.");
  f.Add("port", &port, "For `serve`: the port. 0 picks a free one.")
      .AtLeast(0)
      .AtMost(65535);
}

void GgufConfig::Declare(registry::Fields& f) {
  f.Add("gguf", &gguf, "For `export`: the GGUF file to write.");
  f.Add("gguf_type", &gguf_type, "For `export`: how the matrices are stored.")
      .OneOf({"bf16", "f16", "q8_0", "q4_k_m"});
}

void Config::Declare(registry::Fields& f) {
  f.Add("config_version", &config_version,
        "The version of this format, which `run.yaml` records.")
      .AtLeast(1)
      .AtMost(kVersion);
  f.Add("seed", &seed, "Seeds all randomness.").AtLeast(0);
  model.Declare(f);
  chat.Declare(f);
  speech.Declare(f);
  data.Declare(f);
  schedule.Declare(f);
  optimization.Declare(f);
  objective.Declare(f);
  online.Declare(f);
  evaluation.Declare(f);
  compute.Declare(f);
  mesh.Declare(f);
  output.Declare(f);
  generation.Declare(f);
  serving.Declare(f);
  server.Declare(f);
  gguf.Declare(f);
  view.Declare(f);
}

absl::Status Config::Validate() const {
  ABSL_RETURN_IF_ERROR(data.Validate());
  ABSL_RETURN_IF_ERROR(online.Validate());
  // Where one size counts prompts and the other answers, any two go together.
  data::ScheduleConfig steps = schedule;
  if (online.samples()) steps.micro_batch_size = 1;
  ABSL_RETURN_IF_ERROR(steps.Validate());
  ABSL_RETURN_IF_ERROR(generation.Validate());
  ABSL_RETURN_IF_ERROR(registry::Validate(mesh));
  ABSL_RETURN_IF_ERROR(compute.Recomputation().status());
  const registry::Value& variables = chat.chat_template_kwargs;
  if (!variables.is_null() && !variables.is_mapping()) {
    return variables.Expected("chat_template_kwargs", "a mapping");
  }
  return absl::OkStatus();
}

absl::StatusOr<Config> ReadConfig(absl::Span<const std::string> args) {
  if (!args.empty() && io::IsFolder(args.front())) {
    return Refuse(
        "%s is a folder. Name a config, such as the %s in a run's folder.",
        args.front(), checkpoint::kRunConfigFile);
  }
  Config config;
  registry::Fields fields;
  config.Declare(fields);
  ABSL_ASSIGN_OR_RETURN(const registry::Value given,
                        registry::ReadCommandLine(args, fields.Keys()));
  return ParseConfig(given);
}

absl::StatusOr<Config> ParseConfig(const registry::Value& given) {
  Config config;
  registry::Fields fields;
  config.Declare(fields);
  // Checked first, or a later version's keys would be reported as typos.
  if (const registry::Value* version = given.Find("config_version")) {
    ABSL_RETURN_IF_ERROR(
        io::CheckVersion("config_version", version->text(), Config::kVersion));
  }
  if (const absl::Status parsed = fields.Parse(given); !parsed.ok()) {
    return Refuse("%s%s", parsed.message(), KeyHints(given));
  }
  FindOverrides(given, "", config.overridden);
  config.given = given;
  ChooseEvaluation(config);
  ABSL_RETURN_IF_ERROR(config.Validate());
  config.model.model = io::ExpandHome(config.model.model);
  for (std::optional<std::string>* path :
       {&config.model.adapter, &config.chat.custom_chat_template,
        &config.output.output_dir, &config.output.resume_from_checkpoint}) {
    if (path->has_value()) *path = io::ExpandHome(**path);
  }
  return config;
}

std::string_view OnlineTaskOf(const Config& config) {
  if (!config.online.rewards.empty()) return "grpo";
  return config.online.teacher_model ? "distill" : "";
}

void UseOnlineDefaults(Config& config) {
  // A supervised run's run.yaml records the 0 that is the default elsewhere.
  if (config.generation.temperature == 0 &&
      !config.overridden.contains("temperature")) {
    config.generation.temperature = 1;
  }
  if (config.given.Find("learning_rate") == nullptr) {
    config.optimization.learning_rate = 1e-6;
  }
}

}  // namespace temper::cli
