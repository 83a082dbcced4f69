#include "train/commands/help.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "data/speech/config.h"
#include "registry/reference.h"
#include "train/commands/program.h"
#include "train/settings.h"

namespace temper::train {
namespace {

struct Topic {
  std::string_view command;
  std::string_view summary;
  std::string_view example;
  // The keys that matter most.
  std::string_view keys;
};

constexpr std::string_view kTrainExample =
    "model=HuggingFaceTB/SmolLM2-135M-Instruct train_dataset=chats.jsonl "
    "peft_config=lora output_dir=run";
constexpr std::string_view kTrainKeys =
    "model train_dataset eval_dataset eval_size peft_config quant_config "
    "output_dir "
    "learning_rate micro_batch_size global_batch_size cutoff_len "
    "num_train_epochs "
    "max_steps save_steps resume_from_checkpoint nproc_per_node";

constexpr Topic kTopics[] = {
    {"train", "Fine-tunes a model on chats, text or speech.", kTrainExample,
     kTrainKeys},
    {"sft", "Another name for train.", kTrainExample, kTrainKeys},
    {"dpo", "Tunes a model on pairs of a chosen and a rejected answer.",
     "run.yaml train_dataset=pairs.jsonl pref_beta=0.1",
     "model train_dataset peft_config output_dir pref_loss pref_beta pref_ftx "
     "simpo_gamma "
     "dpo_label_smoothing ld_alpha"},
    {"rm", "Trains a reward model on such pairs.",
     "run.yaml train_dataset=pairs.jsonl",
     "model train_dataset peft_config output_dir learning_rate"},
    {"eval", "Prints the loss on eval_dataset.",
     "run/run.yaml eval_dataset=held_out.jsonl",
     "model adapter output_dir eval_dataset cutoff_len"},
    {"generate", "Answers prompts, with a line of JSON for each.",
     "run/run.yaml message='Who are you?'",
     "model adapter output_dir message prompt prompts max_new_tokens "
     "temperature top_p top_k "
     "seed lora_paths lora_target_modules max_lora_rank"},
    {"chat", "Talks with a model.", "run/run.yaml",
     "model adapter output_dir max_new_tokens temperature top_p top_k "
     "lora_paths"},
    {"merge", "Writes a model with its adapter folded in.",
     "run/run.yaml peft_config.export_dir=merged",
     "model output_dir peft_config quant_config"},
    {"batches", "Prints what training would see.",
     "run.yaml max_steps=1 format=text",
     "model train_dataset max_steps rank world_size format"},
    {"plan", "Prints the memory that a run needs, and whether it fits.",
     "run.yaml world_size=8",
     "model peft_config train_dataset world_size nproc_per_node format"},
    {"report", "Writes a page of plots for one run or several.",
     "run1 run2 > report.html", ""},
    {"plugins",
     "Lists every plugin and key, as text, markdown or a JSON schema.",
     "format=schema", ""},
};

std::string Overview() {
  std::string text = absl::StrCat(
      "Temper fine-tunes Hugging Face models.\n\nUsage: ", ProgramName(),
      " COMMAND [CONFIG.yaml] [key=value ...]\n\n");
  for (const Topic& topic : kTopics) {
    absl::StrAppendFormat(&text, "  %-10s%s\n", topic.command, topic.summary);
  }
  return text +
         "\nWith no command, it fine-tunes a small model on a bundled "
         "example.\n"
         "COMMAND --help shows an example, and --version the version.\n";
}

}  // namespace

std::vector<std::string> CommandNames() {
  std::vector<std::string> names;
  for (const Topic& topic : kTopics) names.emplace_back(topic.command);
  return names;
}

std::string Help(std::string_view command) {
  const auto* topic = std::ranges::find(kTopics, command, &Topic::command);
  if (topic == std::end(kTopics)) return Overview();
  std::string text =
      absl::StrCat(topic->summary, "\n\nExample:\n  ", ProgramName(), " ",
                   command, " ", topic->example, "\n");
  const std::vector<registry::FieldInfo> all = ConfigKeys();
  std::vector<registry::FieldInfo> keys;
  for (const std::string_view key : absl::StrSplit(topic->keys, ' ')) {
    std::ranges::copy_if(
        all, std::back_inserter(keys),
        [&](const registry::FieldInfo& info) { return info.name == key; });
  }
  if (keys.empty()) return text;
  return absl::StrCat(text, "\nMain keys (`plugins` lists all):\n",
                      registry::KeysText(keys));
}

std::string Reference(std::string_view format) {
  const std::vector<registry::FieldInfo> keys = ConfigKeys();
  if (format == "schema") return registry::JsonSchema(keys, PluginFamilies());
  if (format == "markdown") {
    return absl::StrCat(
        "# Keys and plugins\n\nWritten by `trainer plugins "
        "format=markdown`.\n\n## Keys\n\n",
        registry::KeysMarkdown(keys), "\n",
        registry::PluginsMarkdown(PluginFamilies()),
        "\n## Keys of a speech data set\n\n",
        registry::KeysMarkdown(data::speech::ConfigKeys()));
  }
  return absl::StrCat(registry::PluginsText(PluginFamilies()),
                      "\nTop-level keys\n", registry::KeysText(keys),
                      "\nKeys of a speech data set\n",
                      registry::KeysText(data::speech::ConfigKeys()));
}

}  // namespace temper::train
