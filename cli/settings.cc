#include "cli/settings.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "checkpoint/init.h"
#include "data/batching.h"
#include "data/converters.h"
#include "inference/scorers/scorers.h"
#include "kernels/plugins.h"
#include "peft/method.h"
#include "peft/quantization.h"
#include "sharding/backends.h"
#include "train/objectives/tasks.h"
#include "train/optimizers/optimizers.h"
#include "train/scheduler.h"

namespace temper::cli {
namespace {

using registry::Value;

// Keys that are not compared on resume. Any other key must match, so that
// forgetting to list one causes a needless refusal and not a wrong result.
constexpr std::string_view kFreeKeys[] = {"config_version",
                                          "model",
                                          "model_revision",
                                          "init_config",
                                          "adapter",
                                          "trust_remote_code",
                                          "train_dataset",
                                          "eval_dataset",
                                          "eval_size",
                                          "columns",
                                          "teacher_model",
                                          "custom_chat_template",
                                          "template_date",
                                          "max_steps",
                                          "num_train_epochs",
                                          "device",
                                          "nproc_per_node",
                                          "threads",
                                          "cpu_isa",
                                          "dist_config",
                                          "enable_activation_checkpointing",
                                          "max_tokens_per_pass",
                                          "batching_workers",
                                          "flash_attn",
                                          "full_determinism",
                                          "peft_config.adapter_name_or_path",
                                          "peft_config.fold_scales",
                                          "peft_config.export_dir",
                                          "peft_config.export_size",
                                          "peft_config.infer_dtype",
                                          "peft_config.merge_base",
                                          "peft_config.merge_rounding"};

// Returns the keys of the config structs that never affect a run's result.
std::vector<std::string> FreeGroups() {
  Config config;
  registry::Fields fields;
  config.mesh.Declare(fields);
  config.output.Declare(fields);
  config.evaluation.Declare(fields);
  config.generation.Declare(fields);
  config.serving.Declare(fields);
  config.server.Declare(fields);
  config.gguf.Declare(fields);
  config.view.Declare(fields);
  return fields.Keys();
}

void Flatten(const std::string& key, const Value& value,
             absl::Span<const std::string_view> left_out,
             checkpoint::RunRecord::Facts& facts) {
  if (std::ranges::count(left_out, key) > 0) return;
  // Only plugin configs have a fixed set of keys. Other mappings are compared
  // whole, so that an added key is noticed.
  if (value.Find("name") == nullptr) {
    facts[key] = registry::ToInlineYaml(value);
    return;
  }
  for (const auto& [name, item] : value.entries()) {
    Flatten(absl::StrCat(key, ".", name), item, left_out, facts);
  }
}

}  // namespace

const std::vector<const registry::FamilyBase*>& PluginFamilies() {
  static const auto* const kFamilies =
      new std::vector<const registry::FamilyBase*>{
          &peft::Methods(),      &peft::Quantizations(),
          &checkpoint::Inits(),  &kernels::KernelPlugins(),
          &sharding::Backends(), &data::BatchingStrategies(),
          &data::Converters(),   &train::Optimizers(),
          &train::Schedulers(),  &train::Tasks(),
          &inference::Scorers()};
  return *kFamilies;
}

std::vector<registry::FieldInfo> ConfigKeys() {
  Config config;
  registry::Fields fields;
  config.Declare(fields);
  return fields.Describe();
}

absl::StatusOr<Value> ResolveSettings(Config config) {
  ABSL_ASSIGN_OR_RETURN(
      config.compute.kernel_config,
      kernels::ResolveKernelConfig(config.compute.kernel_config, "cpu"));
  Value settings = registry::ToValue(config);
  for (const registry::FamilyBase* family : PluginFamilies()) {
    Value* plugin = settings.Find(family->options().key);
    if (plugin == nullptr ||
        (plugin->is_null() && family->options().default_plugin.empty())) {
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(*plugin, family->Resolve(*plugin));
  }
  for (const char* key : {"eval_metrics", "rewards"}) {
    for (const Value& scorer : settings.Find(key)->items()) {
      ABSL_RETURN_IF_ERROR(inference::Scorers().Resolve(scorer).status());
    }
  }
  return settings;
}

checkpoint::RunRecord::Facts DecidingSettings(const Value& settings) {
  const std::vector<std::string> free = FreeGroups();
  checkpoint::RunRecord::Facts facts;
  for (const auto& [key, value] : settings.entries()) {
    if (std::ranges::count(free, key) == 0)
      Flatten(key, value, kFreeKeys, facts);
  }
  return facts;
}

checkpoint::RunRecord::Facts SharedSettings(const Value& settings) {
  checkpoint::RunRecord::Facts facts = DecidingSettings(settings);
  for (const char* key :
       {"max_steps", "num_train_epochs", "dp_size", "cp_size",
        "mp_replicate_size", "mp_shard_size", "dist_config", "eval_steps",
        "save_steps", "save_epochs", "save_ckpt_as_hf", "overwrite_output_dir",
        "eval_metrics", "eval_epochs", "eval_on_start",
        "load_best_model_at_end", "metric_for_best_model", "greater_is_better",
        "early_stopping_patience"}) {
    Flatten(key, *settings.Find(key), {"dist_config.config_file"}, facts);
  }
  return facts;
}

}  // namespace temper::cli
