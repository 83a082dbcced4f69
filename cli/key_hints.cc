#include "cli/key_hints.h"

#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cli/convert/detect.h"
#include "registry/overrides.h"

namespace temper::cli {
namespace {

constexpr std::pair<std::string_view, std::string_view> kOurNames[] = {
    {"model_name_or_path", "model"},
    {"dataset", "train_dataset"},
    {"val_size", "eval_size"},
    {"max_length", "cutoff_len"},
    {"max_seq_length", "cutoff_len"},
    {"lr", "learning_rate"},
    {"epochs", "num_train_epochs"},
    {"batch_size", "global_batch_size"},
    {"per_device_train_batch_size", "micro_batch_size"},
    {"gradient_accumulation_steps",
     "global_batch_size, the rows of a step over all ranks"},
    {"gradient_checkpointing", "enable_activation_checkpointing"},
    {"finetuning_type", "peft_config.name"},
    {"r", "peft_config.r"},
    {"lora_r", "peft_config.r"},
    {"lora_rank", "peft_config.r"},
    {"lora_alpha", "peft_config.lora_alpha"},
    {"lora_dropout", "peft_config.lora_dropout"},
    {"lora_target", "peft_config.target_modules"},
    {"target_modules", "peft_config.target_modules"},
    {"adapter_name_or_path", "peft_config.adapter_name_or_path"},
    {"export_dir", "peft_config.export_dir"},
    {"quantization_bit", "quant_config.quantization_bit"},
    {"load_in_4bit", "quant_config=bnb"},
    {"optim", "optim_config.name"},
    {"weight_decay", "optim_config.weight_decay"},
    {"lr_scheduler_type", "lr_scheduler_config.name"},
    {"warmup_steps", "lr_scheduler_config.warmup_steps"},
    {"warmup_ratio", "lr_scheduler_config.warmup_ratio"},
    {"deepspeed", "dist_config"},
};

// Returns the advice to convert the config file, if it is another trainer's.
std::optional<std::string> ConversionHint(const registry::Value& given) {
  registry::Value in_file = given;
  std::string_view origin;
  for (const auto& [key, value] : given.entries()) {
    if (value.origin() == registry::kCommandLineOrigin) {
      in_file.Erase(key);
    } else {
      origin = value.origin();
    }
  }
  const std::optional<Project> project = DetectProject(in_file);
  if (!project.has_value()) return std::nullopt;
  // An origin is "FILE:LINE".
  return absl::StrCat("\n  This looks like a config of ", ProjectName(*project),
                      ". Convert it with `temper init from=",
                      origin.substr(0, origin.rfind(':')), "`.");
}

}  // namespace

std::string KeyHints(const registry::Value& given) {
  if (const auto hint = ConversionHint(given)) return *hint;
  std::string hints;
  for (const auto& [theirs, ours] : kOurNames) {
    if (given.Find(theirs) == nullptr) continue;
    absl::StrAppend(&hints, "\n  For ", theirs, ", use ", ours, ".");
  }
  return hints;
}

}  // namespace temper::cli
