#include "cli/convert/transformers.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace temper::cli::convert {
namespace {

using enum Type;

constexpr Rule kTrainingArguments[] = {
    Copy("output_dir", "output_dir", kText),
    Copy("overwrite_output_dir", "overwrite_output_dir", kBool),
    Copy("num_train_epochs", "num_train_epochs", kNumber, "3"),
    Copy("learning_rate", "learning_rate", kNumber, "5e-5"),
    Copy("max_grad_norm", "max_grad_norm", kNumber, "1"),
    Copy("seed", "seed", kInteger, "42"),
    Copy("full_determinism", "full_determinism", kBool),
    Copy("save_total_limit", "save_total_limit", kCount),
    Copy("per_device_train_batch_size", "micro_batch_size", kCount, "8"),
    Read("gradient_accumulation_steps", "accumulation", kCount, "1"),
    Read("max_steps", "max_steps", kInteger),
    Read("lr_scheduler_type", "scheduler", kText, "linear"),
    Read("lr_scheduler_kwargs.min_lr_rate", "min_lr_ratio", kNumber),
    Read("lr_scheduler_kwargs.min_lr", "min_lr", kNumber),
    Read("warmup_steps", "warmup_steps", kNumber),
    Read("warmup_ratio", "warmup_ratio", kNumber),
    Read("optim", "optimizer", kText, "adamw_torch"),
    Read("weight_decay", "weight_decay", kNumber, "0"),
    Read("adam_beta1", "beta1", kNumber, "0.9"),
    Read("adam_beta2", "beta2", kNumber, "0.999"),
    Read("adam_epsilon", "epsilon", kNumber, "1e-8"),
    Read("bf16", "bf16", kText, "false"),
    Read("fp16", "fp16", kBool),
    Read("logging_steps", "logging_steps", kNumber, "500"),
    Read("save_strategy", "save_strategy", kText, "steps"),
    Read("save_steps", "save_steps", kNumber, "500"),
    Read("eval_strategy evaluation_strategy", "eval_strategy", kText, "no"),
    Read("eval_steps", "eval_steps", kNumber),
    Read("eval_on_start", "eval_on_start", kBool),
    Read("load_best_model_at_end", "load_best", kBool),
    Read("metric_for_best_model", "best_metric", kText),
    Differs("group_by_length", "rows are shuffled whatever their length."),
    Differs("train_sampling_strategy", "rows are shuffled.", "random"),
    Differs("dataloader_drop_last", "an epoch's last, short step is kept."),
    Differs("auto_find_batch_size", "the batch size is never reduced."),
    Differs("data_seed", "`seed` decides the order of the rows."),
    Differs("average_tokens_across_devices",
            "the loss is always the mean over all of a step's targets.",
            "true"),
    Differs("deepspeed",
            "its file is not read, since Temper shards by itself. If that file "
            "sets a batch size, an optimiser or a schedule, set them here."),
    Lacks("resume_from_checkpoint",
          "Temper cannot resume another trainer's checkpoint, but can start "
          "from its weights.",
          "adapter"),
    Lacks("greater_is_better", "The metric decides which way is better.",
          "metric_for_best_model"),
    Lacks("neftune_noise_alpha label_smoothing_factor optim_target_modules "
          "fp8",
          kNoSuchMethod),
    Lacks("optim_args", "Temper's optimisers take other settings.",
          "optim_config.name"),
    // Speed and memory.
    NoEffect("gradient_checkpointing* activation_checkpointing* "
             "activation_offloading attn_implementation tf32 torch_compile* "
             "torch_empty_cache_steps use_liger_kernel use_liger liger_* "
             "use_cache low_cpu_mem_usage device_map use_cpu no_cuda fp8_* "
             "bf16_full_eval fp16_full_eval pad_to_multiple_of dataloader_* "
             "dataset_num_proc preprocessing_num_workers overwrite_cache "
             "cache_dir remove_unused_columns length_column_name label_names "
             "precompute_ref_* trust_remote_code"),
    // Ranks.
    NoEffect("fsdp* ddp* local_rank accelerator_config parallelism_config"),
    // Evaluation and saving.
    NoEffect(
        "do_eval do_train per_device_eval_batch_size eval_delay "
        "eval_accumulation_steps eval_do_concat_batches batch_eval_metrics "
        "eval_use_gather_object prediction_loss_only include_* "
        "save_only_model save_safetensors save_on_each_node "
        "ignore_data_skip restore_callback_states_from_checkpoint "
        "enable_jit_checkpoint"),
    // Logging and uploading.
    NoEffect("report_to run_name project logging_* log_* disable_tqdm debug "
             "skip_memory_metrics trackio_* wandb_* swanlab_* use_swanlab "
             "push_to_hub* push_dataset_to_hub hub_*"),
};

Value Integer(double number) {
  return Value::Int(static_cast<int64_t>(number));
}

void ConvertBatch(Conversion& c, double devices) {
  constexpr double kMaxRows = 1 << 24;
  const Value world = c.TakeOverride("world_size");
  const Value* ranks =
      world.is_null() ? c.Overridden("nproc_per_node") : &world;
  if (ranks != nullptr && !ranks->is_null()) {
    devices = static_cast<double>(ranks->AsInt().value_or(0));
    if (devices < 1) {
      return c.Reject({.key = "the number of ranks", .value = *ranks},
                      "It must be an integer of at least 1.");
    }
  }
  const Setting& micro = c.Get("micro_batch_size");
  const Setting& total = c.Get("batch_size");
  const Setting& steps = c.Get("accumulation");
  const double accumulation =
      total && !steps.given
          ? std::max(std::floor(total.number() / micro.number()), 1.0)
          : steps.number();
  const double rows = micro.number() * accumulation * std::max(devices, 1.0);
  if (rows > kMaxRows) {
    return c.Reject(micro, "A step would have over 16,777,216 rows.");
  }
  c.Set("global_batch_size", Integer(rows),
        absl::StrFormat("%.0f a device x %.0f accumulated x %.0f device%s",
                        micro.number(), accumulation, std::max(devices, 1.0),
                        devices > 1 ? "s" : ""));
  if (devices == 0 && c.Overridden("global_batch_size") == nullptr) {
    c.Note(absl::StrCat(
        "global_batch_size is for one device. ", c.project(),
        " multiplies its batch by the number of devices, and Temper does not. "
        "To match a run on N devices, convert with world_size=N."));
  }
}

void ConvertWarmup(Conversion& c) {
  const Setting& steps = c.Get("warmup_steps");
  if (steps.number() >= 1) {
    c.Set("lr_scheduler_config.warmup_steps", Integer(steps.number()), steps);
  } else if (steps.number() > 0) {
    c.CopyTo("lr_scheduler_config.warmup_ratio", steps);
  } else {
    c.CopyTo("lr_scheduler_config.warmup_ratio", c.Get("warmup_ratio"));
  }
}

void ConvertSchedule(Conversion& c) {
  const Setting& steps = c.Get("max_steps");
  if (steps.number() > 0) c.CopyTo("max_steps", steps);
  const Setting& kind = c.Get("scheduler");
  const std::string_view name = kind.text();
  if (OneOf(name,
            "linear cosine cosine_with_min_lr constant "
            "constant_with_warmup")) {
    c.Set("lr_scheduler_config.name",
          Value::Text(name.substr(0, name.find('_'))), kind);
  } else {
    c.Reject(kind, "Temper's schedules are constant, linear and cosine.",
             "lr_scheduler_config.name");
  }
  // Transformers' `constant` ignores the warm-up.
  if (name != "constant") ConvertWarmup(c);
  if (name == "cosine") {
    c.CopyTo("lr_scheduler_config.min_lr_ratio", c.Get("cosine_min_lr_ratio"));
  } else if (name == "cosine_with_min_lr") {
    c.CopyTo("lr_scheduler_config.min_lr_ratio", c.Get("min_lr_ratio"));
    const Setting& least = c.Get("min_lr");
    const double peak = c.Get("learning_rate").number();
    if (least && peak > 0) {
      c.Set("lr_scheduler_config.min_lr_ratio",
            Value::Double(least.number() / peak), least);
    }
  }
}

void ConvertOptimizer(Conversion& c) {
  const Value* chosen = c.Overridden("optim_config.name");
  const bool muon =
      chosen != nullptr ? chosen->text() == "muon" : c.Get("use_muon").flag();
  if (muon) {
    c.Set("optim_config.name", Value::Text("muon"), "use_muon");
    c.Note("Muon leaves LoRA's matrices to AdamW.");
  } else {
    const Setting& kind = c.Get("optimizer");
    c.Set("optim_config.name", Value::Text("adamw"), kind);
    if (OneOf(kind.text(),
              "adamw_8bit adamw_bnb_8bit paged_adamw_8bit "
              "adamw_torch_8bit adamw_torch_4bit ao_adamw_*")) {
      c.Note(kind, "AdamW's moments are in fp32, and so take more memory.");
    } else if (!OneOf(kind.text(),
                      "adamw_torch adamw_torch_fused adamw_torch_xla adamw_hf "
                      "adamw_torch_npu_fused adamw_apex_fused adamw_bnb "
                      "paged_adamw_32bit")) {
      c.Reject(kind, "Temper has its own AdamW and Muon, and no other.",
               "optim_config.name");
    }
  }
  c.CopyTo(muon ? "optim_config.wd" : "optim_config.weight_decay",
           c.Get("weight_decay"));
  const Setting& first = c.Get("beta1");
  const Setting& second = c.Get("beta2");
  if (muon || first.given || second.given) {
    c.Set(muon ? "optim_config.adamw_betas" : "optim_config.betas",
          Value::List({first.value, second.value}), "adam_beta1, adam_beta2");
  }
  if (const Setting& epsilon = c.Get("epsilon"); epsilon.given) {
    c.CopyTo(muon ? "optim_config.adamw_eps" : "optim_config.eps", epsilon);
  }
}

void ConvertPrecision(Conversion& c) {
  const Setting& bf16 = c.Get("bf16");
  const Setting& fp16 = c.Get("fp16");
  const Setting& pure = c.Get("pure_bf16");
  const bool half = fp16.flag() && !(bf16.given && bf16.flag());
  if (half) c.Note(fp16, "Temper multiplies in bf16 instead.");
  if (pure.flag()) c.Note(pure, "trained weights and moments stay in fp32.");
  // Axolotl also takes `auto` and `full`.
  c.Set("bf16",
        Value::Bool(half || pure.flag() || bf16.value.AsBool().value_or(true)),
        half          ? fp16
        : pure.flag() ? pure
                      : bf16);
}

// Sets `ours` to an interval that is a count of steps or a share of the run.
// Returns false for a share of a run whose length in steps is not known.
bool SetSteps(Conversion& c, std::string_view ours, const Setting& interval) {
  const double length = std::min(c.Get("max_steps").number(), 1e12);
  const double steps = interval.number() >= 1
                           ? interval.number()
                           : std::ceil(interval.number() * length);
  if (steps >= 1) c.Set(ours, Integer(steps), interval);
  return steps >= 1;
}

// Sets WHAT_steps, or else WHAT_epochs.
void SetInterval(Conversion& c, const std::string& what,
                 const Setting& interval) {
  const double epochs = interval.number() * c.Get("num_train_epochs").number();
  if (!SetSteps(c, what + "_steps", interval) && epochs > 0) {
    c.Set(what + "_epochs", Value::Double(epochs), interval);
  }
}

void ConvertSaving(Conversion& c) {
  if (const Setting& log = c.Get("logging_steps"); log.given) {
    SetSteps(c, "logging_steps", log);
  }
  const Setting& per_epoch = c.Get("saves_per_epoch");
  if (per_epoch.number() > 0) {
    return c.Set("save_epochs", Value::Double(1 / per_epoch.number()),
                 per_epoch);
  }
  const Setting& strategy = c.Get("save_strategy");
  if (strategy.given && strategy.text() != "steps") {
    if (strategy.text() == "epoch") {
      c.Set("save_epochs", Value::Int(1), strategy);
    }
    return;
  }
  const Setting& steps = c.Get("save_steps");
  if (!steps) return c.Set("save_epochs", Value::Int(1), strategy);
  SetInterval(c, "save", steps);
}

void ConvertBestModel(Conversion& c) {
  const Setting& patience = c.Get("patience");
  const Setting& best = c.Get("load_best");
  if (!patience && !best.flag()) return;
  c.CopyTo("early_stopping_patience", patience);
  c.CopyTo("load_best_model_at_end", best);
  const Setting& metric = c.Get("best_metric");
  if (!metric || OneOf(metric.text(), "loss eval_loss")) {
    c.Set("metric_for_best_model", Value::Text("eval loss"), metric);
  } else {
    c.Reject(metric, "Of the metrics, only the loss is converted.",
             "metric_for_best_model");
  }
}

void ConvertEvaluation(Conversion& c) {
  if (!c.Has("eval_dataset") && !c.Has("eval_size")) return;
  ConvertBestModel(c);
  const Setting& strategy = c.Get("eval_strategy");
  if (strategy && !strategy.value.AsBool().value_or(true)) return;
  c.CopyTo("eval_on_start", c.Get("eval_on_start"));
  if (const Setting& per_epoch = c.Get("evals_per_epoch");
      per_epoch.number() > 0) {
    return c.Set("eval_epochs", Value::Double(1 / per_epoch.number()),
                 per_epoch);
  }
  if (strategy.text() == "epoch") {
    return c.Set("eval_epochs", Value::Int(1), strategy);
  }
  const Setting* steps = &c.Get("eval_steps");
  if (!*steps && strategy) steps = &c.Get("logging_steps");
  SetInterval(c, "eval", *steps);
}

// Goes by the name, since a conversion opens no model.
bool LooksLikeMixture(const std::string& model) {
  const std::string name = absl::AsciiStrToLower(model);
  for (size_t at = name.find("b-a"); at != std::string::npos;
       at = name.find("b-a", at + 1)) {
    if (absl::ascii_isdigit(name[at + 3])) return true;  // As in 30B-A3B.
  }
  return absl::StrContains(name, "moe") || absl::StrContains(name, "mixtral") ||
         absl::StrContains(name, "gpt-oss");
}

}  // namespace

Table TrainingArguments() { return kTrainingArguments; }

void ConvertTraining(Conversion& c, double devices) {
  c.Require("model", "model");
  c.Set("special_tokens_in_messages", Value::Text("tokens"),
        "as in Transformers");
  ConvertBatch(c, devices);
  ConvertSchedule(c);
  ConvertOptimizer(c);
  ConvertPrecision(c);
  ConvertSaving(c);
  ConvertEvaluation(c);
}

void ConvertLora(Conversion& c, bool no_dropout) {
  c.Set("peft_config.name", Value::Text("lora"));
  c.CopyGroup("lora", "peft_config.");
  if (no_dropout) {
    c.Set("peft_config.lora_dropout", Value::Int(0),
          c.project() + " turns dropout off for this loss");
  }
}

void AdaptAllLinear(Conversion& c, const Setting& source) {
  c.Set("peft_config.target_modules", Value::Text("all"), source);
  const Value* model = c.Overridden("model");
  if (LooksLikeMixture(model ? model->text() : c.Get("model").text())) {
    c.Note(source,
           "in a mixture of experts, `all` may take the experts, and never "
           "takes a router. The run lists the modules that train.");
  }
}

void ContinueAdapter(Conversion& c, const Value& path, const Setting& source) {
  c.Set("peft_config.adapter_name_or_path", path, source);
  if (c.command() == "dpo") {
    c.Note(source, "DPO's reference includes this adapter.");
  }
}

void ConvertFourBits(Conversion& c, const Setting& source,
                     std::string_view compute_dtype) {
  c.Set("quant_config.name", Value::Text("bnb"), source);
  c.Set("quant_config.compute_dtype", Value::Text(compute_dtype));
  c.CopyGroup("bnb", "quant_config.");
}

void ConvertPacking(Conversion& c, const Setting& source) {
  c.Set("batching_strategy", Value::Text("dynamic_padding_free"), source);
  c.Note(source,
         "a micro-batch takes whole rows in their shuffled order, up to "
         "micro_batch_size x cutoff_len tokens, and no row attends to another. "
         "Steps may be less full, and so an epoch may have more of them.");
}

void ConvertTrlPreference(Conversion& c, std::string_view method) {
  c.set_command("dpo");
  c.Set("pref_loss", Value::Text(method == "dpo" ? "sigmoid" : method));
  c.CopyGroup("pref", "");
  if (method == "orpo") {
    c.Note("ORPO's supervised term covers the chosen answer, not its prompt.");
  } else if (method == "simpo") {
    c.CopyGroup("simpo", "");
    c.Note("pref_ftx weighs a mean over answers, and cpo_alpha over tokens.");
  }
}

void SetSplit(Conversion& c, const Setting& split, std::string_view ours,
              Value& entry) {
  std::string_view slice = split.text();
  const std::string_view name = slice.substr(0, slice.find_first_of("[+"));
  slice.remove_prefix(name.size());
  if (!name.empty()) entry.Set("split", Value::Text(name));
  if (slice.empty()) return;
  const bool from_start =
      absl::ConsumePrefix(&slice, "[:") || absl::ConsumePrefix(&slice, "[0:");
  const bool percent = absl::ConsumeSuffix(&slice, "%]");
  uint32_t count = 0;
  if (!from_start || !(percent || absl::ConsumeSuffix(&slice, "]")) ||
      !absl::SimpleAtoi(slice, &count) || (percent && count > 100)) {
    return c.Reject(split, "Only a slice from a split's start is converted.",
                    ours);
  }
  entry.Set(percent ? "weight" : "size",
            percent ? Value::Double(count / 100.0) : Value::Int(count));
  if (c.Overridden(ours) == nullptr) {
    c.Note(split, "the slice has as many rows, but `seed` chooses them.");
  }
}

std::vector<Value> DatasetEntries(Conversion& c, Settings& dataset,
                                  std::string_view ours) {
  const Setting& path = dataset.Get("path");
  if (!path) c.Reject(path, "A data set needs one.", ours);
  Value entry = Value::Mapping({{"path", path.value}});
  const Setting& subset = dataset.Get("subset");
  if (subset && subset.text() != "default") entry.Set("subset", subset.value);
  if (const Setting& revision = dataset.Get("revision")) {
    entry.Set("revision", revision.value);
  }
  SetSplit(c, dataset.Get("split"), ours, entry);
  if (const Setting& share = dataset.Get("share")) {
    const Value* sliced = entry.Find("weight");
    const double weight =
        share.number() * (sliced != nullptr ? *sliced->AsDouble() : 1);
    if (weight != 1) entry.Set("weight", Value::Double(weight));
  }
  const Setting& files = dataset.Get("data_files");
  if (!files) return {std::move(entry)};
  if (!OneOf(path.text(), "json csv parquet arrow text")) {
    c.Reject(files, "Temper chooses a repository's files by split and subset.",
             ours);
  }
  entry.Erase("split");
  std::vector<Value> entries;
  for (const Value& file : files.value.items()) {
    entries.emplace_back(entry).Set("path", file);
  }
  return entries;
}

}  // namespace temper::cli::convert
