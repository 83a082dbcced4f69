#include "cli/convert/detect.h"

#include <algorithm>
#include <initializer_list>

namespace temper::cli {

std::optional<Project> DetectProject(const registry::Value& config) {
  const auto has = [&config](std::initializer_list<std::string_view> keys) {
    return std::ranges::any_of(keys, [&config](std::string_view key) {
      return config.Find(key) != nullptr;
    });
  };
  if (has({"model", "train_dataset", "peft_config"})) return std::nullopt;
  if (has({"base_model", "sequence_len"})) return Project::kAxolotl;
  if (has({"stage", "finetuning_type", "template", "dataset", "lora_rank"})) {
    return Project::kLlamaFactory;
  }
  if (has({"model_name_or_path", "dataset_name", "dataset_mixer",
           "dataset_mixture"})) {
    return Project::kTrl;
  }
  return std::nullopt;
}

std::string_view ProjectName(Project project) {
  switch (project) {
    case Project::kLlamaFactory:
      return "LlamaFactory";
    case Project::kAxolotl:
      return "Axolotl";
    case Project::kTrl:
      break;
  }
  return "TRL";
}

}  // namespace temper::cli
