#include "cli/command_table.h"

#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/earlier_runs.h"

namespace temper::cli {
namespace {

constexpr std::string_view kTrainExample =
    "model=HuggingFaceTB/SmolLM2-135M-Instruct train_dataset=chats.jsonl "
    "peft_config=lora output_dir=run";
constexpr std::string_view kTrainKeys =
    "model adapter train_dataset eval_dataset eval_size peft_config "
    "quant_config "
    "output_dir learning_rate micro_batch_size global_batch_size cutoff_len "
    "num_train_epochs max_steps save_steps resume_from_checkpoint "
    "nproc_per_node";

constexpr JobCommand Trains(std::string_view task) {
  return {.task = task, .distributed = true};
}

constexpr Command kCommands[] = {
    {"train", "Fine-tunes a model on chats, text, labels or speech.",
     kTrainExample, kTrainKeys, Trains("sft")},
    {"sft", "Another name for train.", kTrainExample, kTrainKeys,
     Trains("sft")},
    {"dpo", "Tunes a model on pairs of a chosen and a rejected answer.",
     "run/run.yaml adapter=run train_dataset=pairs.jsonl output_dir=dpo",
     "model adapter train_dataset peft_config output_dir pref_loss pref_beta "
     "pref_ftx "
     "simpo_gamma dpo_label_smoothing ld_alpha",
     Trains("dpo")},
    {"rm", "Trains a reward model on preference pairs.",
     "run.yaml train_dataset=pairs.jsonl",
     "model train_dataset peft_config output_dir learning_rate", Trains("rm")},
    {"eval", "Prints the loss, and any accuracy, on eval_dataset.",
     "run/run.yaml eval_dataset=held_out.jsonl",
     "model adapter output_dir eval_dataset cutoff_len",
     JobCommand{
         .run = &EvalCommand, .distributed = true, .prepare = &UseFinishedRun}},
    {"generate", "Answers or scores prompts, with a line of JSON for each.",
     "run/run.yaml message='Who are you?'",
     "model adapter output_dir message prompt prompts max_new_tokens "
     "temperature top_p top_k min_p repetition_penalty stop seed format "
     "lora_paths lora_target_modules "
     "max_lora_rank",
     JobCommand{.run = &GenerateCommand, .prepare = &UseFinishedRun}},
    {"chat", "Talks with a model.", "run/run.yaml",
     "model adapter output_dir max_new_tokens temperature top_p top_k "
     "min_p repetition_penalty lora_paths",
     JobCommand{.run = &ChatCommand, .prepare = &UseFinishedRun}},
    {"serve", "Serves a model over HTTP, with OpenAI's API.",
     "run/run.yaml port=8000 max_new_tokens=1024",
     "model adapter output_dir host port max_new_tokens temperature top_p "
     "top_k min_p repetition_penalty stop lora_paths",
     JobCommand{.run = &ServeCommand, .prepare = &UseFinishedRun}},
    {"merge", "Writes a model with its adapter folded in.",
     "run/run.yaml peft_config.export_dir=merged",
     "model output_dir peft_config quant_config",
     JobCommand{.run = &MergeCommand,
                .uses_gpus = false,
                .prepare = &PrepareMergeConfig}},
    {"export", "Writes a model as GGUF, for llama.cpp and Ollama.",
     "run/run.yaml gguf=model.gguf gguf_type=q4_k_m",
     "model adapter output_dir gguf gguf_type overwrite_output_dir",
     JobCommand{.run = &ExportCommand,
                .uses_gpus = false,
                .prepare = &PrepareMergeConfig}},
    {"batches", "Prints what training would see.",
     "run.yaml max_steps=1 format=text",
     "model train_dataset max_steps rank world_size format",
     JobCommand{.run = &BatchesCommand, .uses_gpus = false}},
    {"plan", "Prints the memory that a run needs, and whether it fits.",
     "run.yaml world_size=8",
     "model peft_config train_dataset world_size nproc_per_node format",
     JobCommand{.run = &PlanCommand}},
    {"report", "Writes a page of plots for one run or several.",
     "run1 run2 > report.html", "", &ReportCommand},
    {"plugins",
     "Lists every plugin and key, as text, markdown or a JSON schema.",
     "format=schema", "", &PluginsCommand},
};

}  // namespace

absl::Span<const Command> Commands() { return kCommands; }

const Command* FindCommand(std::string_view name) {
  const Command* found = std::ranges::find(kCommands, name, &Command::name);
  return found == std::end(kCommands) ? nullptr : found;
}

}  // namespace temper::cli
