#include "cli/command_table.h"

#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/earlier_runs.h"

namespace temper::cli {
namespace {

constexpr std::string_view kTrainExample =
    "model=HuggingFaceTB/SmolLM2-135M-Instruct train_dataset=chats.jsonl "
    "peft_config=lora output_dir=run";
constexpr std::string_view kTrainDetails =
    "Rows may be in JSONL, JSON, CSV, Parquet or plain text. The result, its\n"
    "metrics and run.yaml go to output_dir. The defaults tune the whole model "
    "on\n"
    "one row a step, which is rarely best: `init` writes a better config.";
constexpr std::string_view kTrainKeys =
    "model adapter train_dataset columns eval_dataset eval_size peft_config "
    "quant_config output_dir learning_rate lr_scheduler_config "
    "micro_batch_size "
    "global_batch_size cutoff_len num_train_epochs max_steps eval_steps "
    "eval_metrics load_best_model_at_end save_steps resume_from_checkpoint "
    "nproc_per_node";

constexpr JobCommand Trains(std::string_view task) {
  return {.task = task, .distributed = true};
}

constexpr Command kCommands[] = {
    {"init", "Prints a config with settings for a model and its data.",
     "It reads the data, plans this machine's memory, and gives a reason for\n"
     "each setting. Any key that you give is kept.\n\n"
     "With from=FILE, it converts a config of LlamaFactory, Axolotl or TRL.\n"
     "world_size=N then says on how many devices that ran, and stage=NAME\n"
     "which of TRL's trainers it is for: sft, dpo, orpo, simpo or rm.",
     "model=HuggingFaceTB/SmolLM2-135M-Instruct train_dataset=tickets.csv > "
     "job.yaml",
     "model train_dataset columns eval_dataset output_dir model_class "
     "nproc_per_node",
     JobCommand{.run = &InitCommand, .prepare = &PrepareInitConfig}},
    {"train", "Fine-tunes a model on chats, text, labels or speech.",
     kTrainDetails, kTrainExample, kTrainKeys, Trains("sft")},
    {"sft", "Another name for train.", kTrainDetails, kTrainExample, kTrainKeys,
     Trains("sft")},
    {"dpo", "Tunes a model on pairs of a chosen and a rejected answer.",
     "Rows have `chosen` and `rejected`, with or without a `prompt`. The "
     "reference\nis the model before step 1. To go on from a supervised run, "
     "name it as adapter.",
     "run/run.yaml adapter=run train_dataset=pairs.jsonl output_dir=dpo",
     "model adapter train_dataset peft_config output_dir pref_loss pref_beta "
     "pref_ftx "
     "simpo_gamma dpo_label_smoothing ld_alpha",
     Trains("dpo")},
    {"rm", "Trains a reward model on preference pairs.",
     "Rows have `chosen` and `rejected`. `generate` prints the result's "
     "scores, and\n`grpo` can use it as the scorer {name: model, model: "
     "FOLDER}.",
     "run.yaml train_dataset=pairs.jsonl",
     "model train_dataset peft_config output_dir learning_rate", Trains("rm")},
    {"grpo", "Tunes a model by online RL, on rewards for its own answers.",
     "Each step samples num_generations answers to each of global_batch_size "
     "prompts,\n"
     "scores them with `rewards`, and trains on micro_batch_size answers at a "
     "time.\n"
     "Here temperature defaults to 1, and learning_rate to 1e-6.",
     "model=M train_dataset=prompts.jsonl rewards=[number] peft_config=lora "
     "learning_rate=1e-4 global_batch_size=8 micro_batch_size=8",
     "model adapter train_dataset rewards peft_config output_dir "
     "num_generations max_completion_length loss_type beta epsilon "
     "epsilon_high num_iterations scale_rewards eval_size eval_metrics",
     Trains("grpo")},
    {"distill", "Tunes a model to follow a teacher model's distribution.",
     "The model answers the rows' prompts, and learns the teacher's "
     "probabilities at\n"
     "each token. The two must share a vocabulary. Here temperature defaults "
     "to 1,\n"
     "and learning_rate to 1e-6.",
     "model=SMALL teacher_model=LARGE train_dataset=prompts.jsonl "
     "peft_config=lora learning_rate=3e-4",
     "model teacher_model teacher_quant_config train_dataset peft_config "
     "output_dir global_batch_size beta lmbda max_completion_length eval_size",
     Trains("distill")},
    {"eval", "Prints the loss and task metrics on held-out rows.",
     "It uses a run's result if given its run.yaml, and the untuned model "
     "with\n"
     "adapter=none. Each of eval_metrics scores a greedy answer to every row, "
     "and\n"
     "comes with a 95% confidence interval. The scorers are exact_match, "
     "number,\n"
     "regex, json, length, model and command. The output is a line of JSON.",
     "run/run.yaml eval_dataset=held_out.jsonl eval_metrics=[exact_match]",
     "model adapter output_dir eval_dataset eval_size eval_metrics predictions "
     "max_new_tokens cutoff_len",
     JobCommand{
         .run = &EvalCommand, .distributed = true, .prepare = &UseFinishedRun}},
    {"generate", "Answers or scores prompts, with a line of JSON for each.",
     "Give one of message, prompt and prompts. It uses a run's result if given "
     "its\nrun.yaml. format=text prints only the answers.",
     "run/run.yaml message='Who are you?'",
     "model adapter output_dir message prompt prompts max_new_tokens "
     "temperature top_p top_k min_p repetition_penalty stop seed format "
     "lora_paths lora_target_modules "
     "max_lora_rank",
     JobCommand{.run = &GenerateCommand, .prepare = &UseFinishedRun}},
    {"chat", "Talks with a model.",
     "It uses a run's result if given its run.yaml. Besides messages, it "
     "takes\n/system TEXT, /adapter NAME, /clear and /exit.",
     "run/run.yaml",
     "model adapter output_dir max_new_tokens temperature top_p top_k "
     "min_p repetition_penalty lora_paths",
     JobCommand{.run = &ChatCommand, .prepare = &UseFinishedRun}},
    {"serve", "Serves a model over HTTP, with OpenAI's API.",
     "It has /v1/chat/completions, /v1/completions, /v1/models and /health, "
     "and prints\nits base URL when it is ready. The keys below are the "
     "defaults for requests. If\nTEMPER_API_KEY is set, clients must send it.",
     "run/run.yaml port=8000 max_new_tokens=1024",
     "model adapter output_dir host port max_new_tokens temperature top_p "
     "top_k min_p repetition_penalty stop lora_paths",
     JobCommand{.run = &ServeCommand, .prepare = &UseFinishedRun}},
    {"merge", "Writes a model with its adapter folded in.",
     "The result is an ordinary Hugging Face model in the "
     "folder\npeft_config.export_dir. A fully tuned model is written in 16 "
     "bits.",
     "run/run.yaml peft_config.export_dir=merged",
     "model output_dir peft_config quant_config",
     JobCommand{.run = &MergeCommand,
                .uses_gpus = false,
                .prepare = &PrepareMergeConfig}},
    {"export", "Writes a model as GGUF, for llama.cpp and Ollama.",
     "It uses a run's result if given its run.yaml, and merges any adapter. "
     "The\n"
     "file has the chat template that was trained with, and an Ollama "
     "Modelfile\n"
     "is written beside it.",
     "run/run.yaml gguf=model.gguf gguf_type=q4_k_m",
     "model adapter output_dir gguf gguf_type overwrite_output_dir",
     JobCommand{.run = &ExportCommand,
                .uses_gpus = false,
                .prepare = &PrepareMergeConfig}},
    {"batches", "Prints what training would see.",
     "It reads no weight. With format=text, the tokens that the loss is "
     "computed on\nstand between marks.",
     "run.yaml max_steps=1 format=text",
     "model train_dataset max_steps rank world_size format",
     JobCommand{.run = &BatchesCommand, .uses_gpus = false}},
    {"plan", "Prints the memory that a run needs, and whether it fits.",
     "Give it the config that you would train with. It reads no weight, "
     "and\nworld_size plans for ranks that this machine does not have.",
     "run.yaml world_size=8",
     "model peft_config train_dataset world_size nproc_per_node format",
     JobCommand{.run = &PlanCommand}},
    {"report", "Writes a page of plots for one run or several.",
     "Name each run's output_dir. The page goes to standard output, and loads "
     "nothing.\nx_axis=tokens or x_axis=time plots against those in place of "
     "steps.",
     "run1 run2 > report.html", "", &ReportCommand},
    {"plugins",
     "Lists every plugin and key, as text, markdown or a JSON schema.",
     "Choose with format=text, format=markdown or format=schema. Editors use "
     "the\nschema to complete configs.",
     "format=schema", "", &PluginsCommand},
};

}  // namespace

absl::Span<const Command> Commands() { return kCommands; }

const Command* FindCommand(std::string_view name) {
  const Command* found = std::ranges::find(kCommands, name, &Command::name);
  return found == std::end(kCommands) ? nullptr : found;
}

}  // namespace temper::cli
