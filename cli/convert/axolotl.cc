#include <algorithm>

#include "absl/strings/str_cat.h"
#include "cli/convert/axolotl_datasets.h"
#include "cli/convert/projects.h"
#include "cli/convert/transformers.h"

namespace temper::cli::convert {
namespace {

using enum Type;

constexpr Rule kKeys[] = {
    Read("rl", "rl", kText),
    Read("reward_model", "reward_model", kBool),
    Read("rl_beta dpo_beta orpo_alpha trl.beta", "pref.pref_beta", kNumber,
         "0.1"),
    Read("dpo_ld_alpha", "pref.ld_alpha", kNumber),
    Read("simpo_gamma", "simpo.simpo_gamma", kNumber, "0.5"),
    Read("cpo_alpha", "simpo.pref_ftx", kNumber, "1"),
    Lacks("dpo_loss_type", "Of DPO's losses, Temper has sigmoid.", "pref_loss",
          "[sigmoid]"),
    Lacks("dpo_label_smoothing",
          "TRL's versions disagree on whether it applies.",
          "dpo_label_smoothing"),
    Lacks("num_labels", "A reward model has one score.", "", "1"),

    Copy("base_model", "model", kText),
    Copy("revision_of_model", "model_revision", kText),
    Read("reinit_weights", "from_scratch", kBool),
    Read("bf16", "bf16", kText, "auto"),
    Lacks("model_config.output_router_logits",
          "Temper needs the weight of the balancing loss.",
          "router_aux_loss_coef"),
    Lacks("model_config.* overrides_of_model_config.* tokenizer_config "
          "added_tokens_overrides",
          "Temper takes the model's config and tokenizer as they are."),

    Read("adapter", "adapter", kText),
    Read("lora_r", "lora.r", kCount),
    Read("lora_alpha", "lora.lora_alpha", kNumber),
    Read("lora_dropout", "lora.lora_dropout", kNumber, "0"),
    Read("lora_target_modules", "targets", kTexts),
    Read("lora_target_linear", "all_linear", kBool),
    Read("lora_target_parameters", "lora.target_parameters", kTexts),
    Read("lora_exclude_modules", "lora.exclude_modules", kTexts),
    Read("lora_modules_to_save", "lora.modules_to_save", kTexts),
    Read("lora_rank_pattern", "lora.rank_pattern", kAny),
    Read("lora_alpha_pattern", "lora.alpha_pattern", kAny),
    Read("peft_layers_to_transform", "lora.layers_to_transform", kAny),
    Read("peft_layers_pattern", "lora.layers_pattern", kTexts),
    Read("peft_trainable_token_indices", "lora.trainable_token_indices", kAny),
    Read("peft_use_dora", "lora.use_dora", kBool),
    Read("peft_use_rslora", "lora.use_rslora", kBool),
    Read("lora_model_dir", "continued", kText),
    Lacks("peft_init_lora_weights", "Temper lacks most initialisations.",
          "peft_config.init_lora_weights", "true"),
    Lacks("unfrozen_parameters",
          "Temper chooses what trains by layer and module, with `freeze`.",
          "peft_config"),

    Read("load_in_4bit", "four_bits", kBool),
    Read("bnb_config_kwargs.bnb_4bit_quant_type", "bnb.quantization_type",
         kText, "nf4"),
    Read("bnb_config_kwargs.bnb_4bit_use_double_quant",
         "bnb.double_quantization", kBool, "true"),
    Differs("load_in_8bit", kNoEightBits),
    Differs("model_quantization_config model_quantization_config_kwargs",
            "stored weights are read as the model's config.json says."),

    Read("datasets", "datasets", kAny),
    Read("test_datasets", "test_datasets", kAny),
    Read("val_set_size", "val_size", kNumber),
    Copy("sequence_len", "cutoff_len", kCount, "512"),
    Read("excess_length_strategy", "long_rows", kText, "drop"),
    Read("sample_packing", "packing", kBool),
    Read("curriculum_sampling", "in_order", kBool),
    Read("train_on_inputs", "train_on_inputs", kBool),
    Read("chat_template", "template", kText, "tokenizer_default"),
    Read("chat_template_jinja", "jinja", kText),
    Copy("chat_template_kwargs", "chat_template_kwargs", kAny),
    Copy("default_system_message", "default_system", kText),
    Copy("tokens", "add_tokens", kTexts),
    Read("special_tokens.bos_token", "bos", kText),
    Read("special_tokens.eos_token", "eos", kText),
    Read("special_tokens.unk_token", "unk", kText),
    Read("special_tokens.additional_special_tokens", "special", kTexts),
    Differs("eot_tokens", "the chat template decides what ends a reply."),
    Differs("tokenizer_use_mistral_common",
            "Temper needs the model's tokenizer.json and chat template."),
    Differs("eval_sequence_len", "cutoff_len applies to evaluation too."),
    Differs("shuffle_merged_datasets", "rows are shuffled.", "true"),
    Lacks("pretraining_dataset streaming", kNoStreaming, "train_dataset"),
    Lacks("dataset_exact_deduplication min_sample_len dataset_shard_num",
          "Temper does not filter rows.", "train_dataset"),

    Copy("output_dir", "output_dir", kText, "./model-out"),
    Copy("micro_batch_size", "micro_batch_size", kCount, "1"),
    Read("batch_size", "batch_size", kCount),
    Copy("num_epochs", "num_train_epochs", kNumber, "1"),
    Copy("learning_rate", "learning_rate", kNumber),
    Read("lr_scheduler", "scheduler", kText, "cosine"),
    Read("cosine_min_lr_ratio", "cosine_min_lr_ratio", kNumber),
    Read("warmup_ratio", "warmup_ratio", kNumber, "0.03"),
    Read("optimizer", "optimizer", kText, "adamw_torch_fused"),
    Read("logging_steps", "logging_steps", kNumber, "10"),
    Read("save_steps", "save_steps", kNumber),
    Read("saves_per_epoch", "saves_per_epoch", kNumber),
    Copy("save_total_limit", "save_total_limit", kCount, "4"),
    Read("auto_resume_from_checkpoints", "auto_resume", kBool),
    Read("eval_strategy evaluation_strategy", "eval_strategy", kText),
    Read("evals_per_epoch", "evals_per_epoch", kNumber),
    Read("early_stopping_patience", "patience", kCount),
    Differs("loss_watchdog_threshold",
            "a run stops only at a loss that is not finite."),
    Lacks("lr_quadratic_warmup cosine_constant_lr_ratio jagged_restart_steps",
          "Temper lacks this schedule.", "lr_scheduler_config.name"),
    Lacks("embedding_lr embedding_lr_scale lr_groups loraplus_lr_ratio",
          "Temper has one rate for all parameters."),

    Read("plugins", "plugins", kTexts),
    Read("use_ray", "use_ray", kBool),
    Read("ray_num_workers", "ray_workers", kCount, "1"),
    Read("dp_shard_size", "dp_shard_size", kCount),
    Read("dp_replicate_size", "dp_replicate_size", kCount),
    Read("expert_parallel_size", "expert_parallel_size", kCount),
    Differs("context_parallel_size sequence_parallel_degree "
            "context_parallel.size tensor_parallel_size",
            "devices that share a micro-batch count as one. To share one "
            "between ranks here, set cp_size.",
            "1"),
    Lacks("process_reward_model center_rewards_coefficient dpo_use_weighting "
          "dpo_loss_weights rpo_alpha gptq qat relora relora_steps "
          "lisa_n_layers peft peft_layer_replication peft_ensure_weight_tying "
          "lora_fan_in_fan_out use_pose use_eaft use_dft scaling_softmax "
          "noisy_embedding_alpha fix_untrained_tokens balance_labels "
          "diffusion_lm trainer_cls s2_attention shrink_embeddings",
          kNoSuchMethod),
    // The settings of methods that are refused if they are on.
    NoEffect("trl.* vllm kto_* relora_* lisa_* loraplus_* eaft_* pose_* "
             "jagged_* streaming_* pretrain_multipack_*"),
    // What Temper reads from the model.
    NoEffect("model_type type_of_model tokenizer_type processor_type "
             "base_model_config tokenizer_use_fast tokenizer_legacy "
             "tokenizer_save_jinja_files is_llama_derived_model "
             "is_mistral_derived_model is_qwen_derived_model "
             "special_tokens.pad_token resize_token_embeddings_to_32x "
             "mean_resizing_embeddings freeze_mm_modules"),
    // Speed, memory and ranks.
    NoEffect("flash_* xformers_attention sdp_attention sdpa_varlen flex_* "
             "sage_attention eager_attention fused_attn_kernel "
             "gemma4_hybrid_attn_impl large_head_attention use_kernels "
             "use_scattermoe use_sonicmoe experts_implementation "
             "quantize_moe_experts lora_mlp_kernel lora_qkv_kernel "
             "lora_o_kernel lora_embedding_kernel lora_on_cpu unsloth_* "
             "cut_cross_entropy chunked_cross_entropy* tiled_mlp* "
             "selective_checkpointing layer_offloading embeddings_skip_upcast "
             "bfloat16 float16 float32 gc_* max_memory gpu_memory_limit "
             "experimental_skip_move_to_device qlora_sharded_model_loading "
             "bnb_config_kwargs.bnb_4bit_quant_storage sample_packing_* "
             "eval_sample_packing pad_to_sequence_len batch_flattening "
             "dataset_prepared_path dataset_processes dataset_keep_in_memory "
             "skip_prepare_dataset shuffle_before_merging_datasets deepcompile "
             "context_parallel.* heads_k_stride ring_attn_func ray_* "
             "resources_per_worker dpo_use_liger_kernel dpo_padding_free"),
    // Logging and evaluation.
    NoEffect("strict use_wandb use_tensorboard use_mlflow mlflow_* use_comet "
             "comet_* use_trackio use_otel_metrics otel_* gradio_* profiler_* "
             "hf_use_auth_token hf_mlflow_log_artifacts loss_watchdog_patience "
             "save_first_step eval_batch_size eval_table_* eval_max_new_tokens "
             "do_causal_lm_eval eval_causal_lm_metrics do_bench_eval bench_* "
             "generate_samples num_generation_samples generation_*"),
};

// The plugins that only change speed or logging.
constexpr std::string_view kHarmlessPlugins =
    "axolotl.integrations.cut_cross_entropy.* axolotl.integrations.liger.* "
    "axolotl.integrations.kernels.* axolotl.integrations.swanlab.* "
    "axolotl.integrations.lm_eval.* axolotl.integrations.expert_parallel.* "
    "axolotl.integrations.context_parallel.*";

void ConvertObjective(Conversion& c) {
  const Setting& rl = c.Get("rl");
  if (OneOf(rl.text(), "dpo orpo simpo")) {
    ConvertTrlPreference(c, rl.text());
  } else if (rl && rl.value.AsBool().value_or(true)) {
    c.Reject(rl, absl::StrCat("It must be dpo, orpo or simpo. ",
                              kNoReinforcementLearning));
  } else if (c.Get("reward_model").flag()) {
    c.set_command("rm");
  }
}

void CheckPlugins(Conversion& c) {
  const Setting& plugins = c.Get("plugins");
  for (const Value& plugin : plugins.value.items()) {
    if (OneOf(plugin.text(), kHarmlessPlugins)) {
      c.Note(plugins, "these are left out. They only speed up or log.");
    } else {
      c.Reject(plugins, absl::StrCat("Temper lacks ", Shown(plugin), "."));
    }
  }
}

void ConvertTargets(Conversion& c) {
  const Setting& targets = c.Get("targets");
  const Setting& all = c.Get("all_linear");
  if (!all.flag()) {
    if (targets) return c.CopyTo("peft_config.target_modules", targets);
    if (c.Get("lora.target_parameters")) {
      return c.Set("peft_config.target_modules", Value::List());
    }
    c.Require("targets", "peft_config.target_modules");
    return;
  }
  AdaptAllLinear(c, all);
  if (!std::ranges::all_of(targets.value.items(), [](const Value& name) {
        return name.text().ends_with("_proj");
      })) {
    c.Reject(targets,
             "Temper cannot add these to lora_target_linear, and needs every "
             "name.",
             "peft_config.target_modules");
  }
}

void ConvertWeights(Conversion& c) {
  if (const Setting& scratch = c.Get("from_scratch"); scratch.flag()) {
    c.Set("init_config", Value::Text("random"), scratch);
  }
  if (const Setting& bits = c.Get("four_bits"); bits.flag()) {
    ConvertFourBits(c, bits, c.Get("fp16").flag() ? "float16" : "bfloat16");
  }
  const Setting& adapter = c.Get("adapter");
  if (adapter.text().empty()) return;
  if (!OneOf(adapter.text(), "lora qlora")) {
    return c.Reject(adapter, "Temper's adapters are LoRA.", "peft_config");
  }
  ConvertLora(c, /*no_dropout=*/c.command() != "train");
  if (const Setting& continued = c.Get("continued")) {
    return ContinueAdapter(c, continued.value, continued);
  }
  c.Require("lora.r", "peft_config.r");
  c.Require("lora.lora_alpha", "peft_config.lora_alpha");
  ConvertTargets(c);
}

void ConvertTemplate(Conversion& c) {
  const Setting& name = c.Get("template");
  if (const Setting& jinja = c.Get("jinja")) {
    c.CopyTo("custom_chat_template", jinja);
  } else if (name.text() == "chatml") {
    c.Set("custom_chat_template", Value::Text("chatml-tools"), name);
    c.Note(name,
           "a reply ends with the model's EOS, unless <|im_end|> is one of its "
           "stop tokens.");
  } else if (name.text() != "tokenizer_default") {
    c.Note(name, absl::StrCat("the model's own chat template replaces ",
                              Shown(name.value),
                              ". See the rows with `temper batches`."));
  }
}

// Axolotl adds each of these to the vocabulary if it is not there.
void ConvertSpecialTokens(Conversion& c) {
  Value tokens = c.Get("special").value;
  for (const std::string_view role : {"bos", "eos", "unk"}) {
    const Setting& token = c.Get(role);
    if (!token) continue;
    if (std::ranges::count(tokens.items(), token.value) == 0) {
      tokens.Append(token.value);
    }
    c.Note(token, absl::StrCat(Shown(token.value),
                               " is made a token, but the model's own keeps "
                               "this role."));
  }
  if (!tokens.is_null()) c.Set("add_special_tokens", tokens, "special_tokens");
}

void ConvertData(Conversion& c) {
  const Setting& datasets = c.file().Find("pretraining_dataset") != nullptr
                                ? c.Get("datasets")
                                : c.Require("datasets", "train_dataset");
  const bool text = ConvertAxolotlDatasets(c, datasets, "train_dataset");
  ConvertAxolotlDatasets(c, c.Get("test_datasets"), "eval_dataset");
  if (const Setting& size = c.Get("val_size"); size.number() > 0) {
    c.CopyTo("eval_size", size);
  }
  if (!text && c.command() == "train") {
    if (const Setting& all = c.Get("train_on_inputs"); all.flag()) {
      c.Reject(all, "In a conversation, Temper trains only on replies.");
    }
  }
  if (text) {
    c.Set("long_rows", Value::Text("split"), "type: completion");
  } else if (const Setting& rule = c.Get("long_rows");
             OneOf(rule.text(), "drop truncate")) {
    c.CopyTo("long_rows", rule);
  } else {
    c.Reject(rule, "Temper can truncate, split or drop.", "long_rows");
  }
  if (const Setting& packing = c.Get("packing"); packing.flag()) {
    ConvertPacking(c, packing);
  }
  if (const Setting& in_order = c.Get("in_order"); in_order.flag()) {
    c.Set("shuffle", Value::Bool(false), in_order);
  }
  ConvertTemplate(c);
  ConvertSpecialTokens(c);
}

// Returns how many devices take different rows, or 0 if the file does not say.
double Devices(Conversion& c) {
  double devices = 0;
  for (const std::string_view axis :
       {"dp_shard_size", "dp_replicate_size", "expert_parallel_size"}) {
    if (const Setting& size = c.Get(axis)) {
      devices = std::max(devices, 1.0) * size.number();
    }
  }
  return devices == 0 && c.Get("use_ray").flag() ? c.Get("ray_workers").number()
                                                 : devices;
}

// Where Axolotl departs from Transformers.
void AdjustWarmup(Conversion& c) {
  if (c.Get("scheduler").text() == "constant") return;
  const Setting& steps = c.Get("warmup_steps");
  if (steps.number() == 1) {
    c.Set("lr_scheduler_config.warmup_steps", Value::Int(2),
          "Axolotl takes 1 as 2");
  }
  if (steps && steps.number() == 0) {
    c.Set("lr_scheduler_config.warmup_ratio", Value::Int(0), steps);
  }
  if (steps) return;
  const Setting& ratio = c.Get("warmup_ratio");
  if (ratio.number() == 0) return;
  c.Note(ratio,
         ratio.given
             ? "the warm-up may differ by a step, since it is rounded up."
             : "the warm-up is 3% of the run, rounded up. Axolotl's "
               "default rounds down, and stops at 100 steps.");
}

}  // namespace

void ConvertAxolotl(Conversion& c) {
  c.Apply({kKeys, TrainingArguments()});
  c.Require("learning_rate", "learning_rate");
  CheckPlugins(c);
  ConvertObjective(c);
  ConvertWeights(c);
  ConvertData(c);
  ConvertTraining(c, Devices(c));
  AdjustWarmup(c);
  if (c.Has("early_stopping_patience")) {
    c.Set("load_best_model_at_end", Value::Bool(true),
          "Axolotl implies it when it may stop early");
  }
  if (const Setting& resume = c.Get("auto_resume"); resume.flag()) {
    c.Set("resume_from_checkpoint", Value::Text("auto"), resume);
  }
}

}  // namespace temper::cli::convert
