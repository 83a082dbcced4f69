#include "checkpoint/config.h"

#include <algorithm>

namespace temper::checkpoint {

void ModelConfig::Declare(registry::Fields& f) {
  f.Add("model", &model, "A model's folder, or its name on the hub.");
  f.Add("model_revision", &model_revision,
        "The hub branch, tag or commit. Resolved once and recorded.");
  f.Add("model_class", &model_class,
        "A language model, or a model that scores whole texts: a classifier "
        "for `train`, and the reward model that `rm` implies.")
      .OneOf({"llm", "cls"});
  f.Add("init_config", &init_config, "Where the initial weights come from.")
      .PluginOf("init");
  f.Add("peft_config", &peft_config, "What trains. Null is the whole model.")
      .PluginOf("peft");
  f.Add("quant_config", &quant_config,
        "Holds frozen weights in 4 bits or in int8.")
      .PluginOf("quantization");
  f.Add("adapter", &adapter,
        "A run, a checkpoint or an adapter: training continues from it, and "
        "other commands use it. They also take `none` for the base model, or "
        "a name from `lora_paths`.");
  f.Add("mtp_num_layers", &mtp_num_layers,
        "The number of multi-token prediction layers.")
      .AtLeast(0)
      .AtMost(16);
  f.Add("trust_remote_code", &trust_remote_code,
        "Either value is accepted. No model's code ever runs.");
}

void OutputConfig::Declare(registry::Fields& f) {
  f.Add("output_dir", &output_dir,
        "Where a run writes. By default a new folder under `outputs`.");
  f.Add("overwrite_output_dir", &overwrite_output_dir,
        "Starts afresh in a folder that holds another run.");
  f.Add("resume_from_checkpoint", &resume_from_checkpoint,
        "A checkpoint's folder, or `auto` for the newest whole one in "
        "`output_dir`, if there is any.");
  f.Add("save_steps", &save_steps, "Saves a checkpoint every so many steps.")
      .AtLeast(1);
  f.Add("save_epochs", &save_epochs,
        "The save interval in epochs. Overrides `save_steps`.")
      .Above(0);
  f.Add("save_minutes", &save_minutes,
        "Also saves when the last save is this old. 0 or null turns that off.")
      .AtLeast(0);
  f.Add("save_total_limit", &save_total_limit,
        "Keeps only this many checkpoints: the newest, and the best if that is "
        "tracked.")
      .AtLeast(1);
  f.Add("save_ckpt_as_hf", &save_ckpt_as_hf,
        "Also puts an export in each checkpoint's `hf_model` folder.");
  f.Add("eval_steps", &eval_steps,
        "Evaluates every so many steps, as well as at the end.")
      .AtLeast(1);
  f.Add("logging_steps", &logging_steps,
        "How often the progress line takes a new loss. `metrics.jsonl` always "
        "has every step.")
      .AtLeast(1);
}

std::optional<int64_t> OutputConfig::SaveInterval(
    int64_t steps_per_epoch) const {
  if (!save_epochs) return save_steps;
  return std::max<int64_t>(
      1, static_cast<int64_t>(static_cast<double>(steps_per_epoch) *
                              *save_epochs));
}

}  // namespace temper::checkpoint
