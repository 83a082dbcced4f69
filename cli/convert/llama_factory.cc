#include <algorithm>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "cli/convert/projects.h"
#include "cli/convert/transformers.h"

namespace temper::cli::convert {
namespace {

using enum Type;

constexpr Rule kKeys[] = {
    Read("stage", "stage", kText, "sft"),
    Lacks("do_train", "Only training is converted.", "", "true"),
    Lacks("export_dir", "Only training is converted. See `temper merge`."),
    Differs("do_predict predict_with_generate compute_accuracy",
            "to score answers, set eval_metrics."),

    Copy("model_name_or_path", "model", kText),
    Copy("model_revision", "model_revision", kText),
    Copy("add_tokens", "add_tokens", kCommas),
    Copy("add_special_tokens new_special_tokens", "add_special_tokens",
         kCommas),
    Copy("moe_aux_loss_coef", "router_aux_loss_coef", kNumber),
    Read("train_from_scratch", "from_scratch", kBool),
    Read("pure_bf16", "pure_bf16", kBool),
    Lacks("rope_scaling", "Temper takes RoPE from the model's config.json."),

    Read("finetuning_type", "method", kText, "lora"),
    Read("lora_rank", "lora.r", kCount, "8"),
    Read("lora_alpha", "lora.lora_alpha", kNumber),
    Read("lora_dropout", "lora.lora_dropout", kNumber, "0"),
    Read("lora_target", "lora.target_modules", kCommas, "all"),
    Read("additional_target", "lora.modules_to_save", kCommas),
    Read("use_rslora", "lora.use_rslora", kBool),
    Read("use_dora", "lora.use_dora", kBool),
    Read("adapter_name_or_path", "adapters", kCommas),
    Lacks("create_new_adapter adapter_folder",
          "Merge the adapter with `temper merge`, and tune the result."),
    Read("freeze_trainable_layers", "freeze.freeze_trainable_layers", kInteger,
         "2"),
    Read("freeze_trainable_modules", "freeze.freeze_trainable_modules",
         kCommas),
    Read("freeze_extra_modules", "freeze.freeze_extra_modules", kCommas),
    Lacks("freeze_vision_tower freeze_multi_modal_projector",
          "Temper tunes only the language model.", "", "true"),
    Lacks("freeze_language_model", "Temper tunes only the language model."),

    Read("quantization_bit", "bits", kInteger),
    Read("quantization_method", "quantizer", kText, "bnb"),
    Read("quantization_type", "bnb.quantization_type", kText, "nf4"),
    Read("double_quantization", "bnb.double_quantization", kBool, "true"),

    Read("dataset", "dataset", kCommas),
    Read("eval_dataset", "eval_dataset", kCommas),
    Read("dataset_dir", "dataset_dir", kText, "data"),
    Read("val_size", "val_size", kNumber),
    Read("max_samples", "max_samples", kCount),
    Read("template", "template", kText),
    Read("mask_history", "mask_history", kBool),
    Read("packing", "packing", kBool),
    Read("neat_packing", "neat_packing", kBool),
    Read("disable_shuffling", "in_order", kBool),
    Copy("cutoff_len", "cutoff_len", kCount, "2048"),
    Copy("default_system", "default_system", kText),
    Copy("enable_thinking", "chat_template_kwargs.enable_thinking", kBool),
    Differs("tool_format preserve_thinking",
            "the model's chat template decides this."),
    Differs("eval_on_each_dataset", "the data sets are evaluated as one."),
    Lacks("train_on_prompt",
          "In a conversation, Temper trains only on replies."),
    Lacks("streaming", kNoStreaming, "train_dataset"),
    Lacks("mix_strategy interleave_probs",
          "Temper mixes data sets by their `weight`.", "train_dataset",
          "concat"),
    Lacks("tokenized_path", "Temper keeps no tokenised copy.", "train_dataset"),

    Read("pref_loss", "pref.pref_loss", kText, "sigmoid"),
    Read("pref_beta", "pref.pref_beta", kNumber, "0.1"),
    Read("pref_ftx", "pref.pref_ftx", kNumber),
    Read("simpo_gamma", "pref.simpo_gamma", kNumber),
    Read("dpo_label_smoothing", "pref.dpo_label_smoothing", kNumber),
    Read("ld_alpha", "pref.ld_alpha", kNumber),
    Lacks("ref_model ref_model_adapters ref_model_quantization_bit",
          "DPO's reference is always the model before step 1."),

    Read("use_muon", "use_muon", kBool),
    Read("early_stopping_steps", "patience", kCount),
    Read("ray_num_workers", "devices", kCount),
    Lacks("use_galore use_apollo use_badam use_adam_mini use_llama_pro "
          "use_dft_loss use_asft_loss use_eaft_loss loraplus_lr_ratio "
          "pissa_init pref_bco_weight shift_attn mixture_of_depths "
          "split_special_tokens new_special_tokens_config kt_use_lora_experts",
          kNoSuchMethod),
    // The settings of methods that are refused if they are on.
    NoEffect("galore_* apollo_* badam_* asft_alpha eaft_alpha loraplus_* "
             "pissa_* oft_* module_dropout ppo_* kto_* reward_model* "
             "buffer_size export_* init_special_tokens"),
    // Speed, memory and ranks.
    NoEffect("flash_attn use_unsloth* enable_liger_kernel use_v1_kernels "
             "disable_gradient_checkpointing use_reentrant_gc upcast_* "
             "use_fast_tokenizer resize_vocab offload_folder use_kv_cache "
             "preprocessing_batch_size data_shared_file_system use_mca use_kt "
             "kt_* quantization_device_map ray_* resources_per_worker "
             "placement_strategy master_addr master_port"),
    // Logging, media and generation.
    NoEffect("plot_loss print_param_status enable_torch_profiler profile* "
             "hf_hub_token ms_hub_token om_hub_token ignore_pad_token_for_loss "
             "media_dir image_* video_* audio_* infer_* vllm_* sglang_* "
             "do_sample temperature top_p top_k num_beams eval_num_beams "
             "max_length max_new_tokens repetition_penalty length_penalty "
             "skip_special_tokens"),
};

void ConvertStage(Conversion& c) {
  const Setting& stage = c.Get("stage");
  if (OneOf(stage.text(), "dpo rm")) {
    c.set_command(stage.text());
  } else if (!OneOf(stage.text(), "sft pt")) {
    c.Reject(stage, absl::StrCat("It must be sft, pt, dpo or rm. ",
                                 kNoReinforcementLearning));
  }
  if (stage.text() != "dpo") return;
  c.CopyGroup("pref", "");
  const Setting& loss = c.Get("pref.pref_loss");
  if (!OneOf(loss.text(), "sigmoid orpo simpo")) {
    c.Reject(loss, "Temper's losses are sigmoid, orpo and simpo.", "pref_loss");
  }
}

void ConvertAdapter(Conversion& c) {
  ConvertLora(c, /*no_dropout=*/c.command() == "dpo");
  if (const Setting& alpha = c.Get("lora.lora_alpha"); alpha.number() == 0) {
    c.Set("peft_config.lora_alpha", Value::Double(2 * c.Get("lora.r").number()),
          "LlamaFactory's default, twice the rank");
  }
  const Setting& targets = c.Get("lora.target_modules");
  if (targets.value == Value::List({Value::Text("all")})) {
    AdaptAllLinear(c, targets);
  }
  const Setting& adapters = c.Get("adapters");
  if (adapters.value.items().size() > 1) {
    c.Reject(adapters, "Merge all but the last with `temper merge` first.",
             "peft_config.adapter_name_or_path");
  } else if (!adapters.value.items().empty()) {
    ContinueAdapter(c, adapters.value.items()[0], adapters);
  }
}

void ConvertWeights(Conversion& c) {
  if (const Setting& scratch = c.Get("from_scratch"); scratch.flag()) {
    c.Set("init_config", Value::Text("random"), scratch);
  }
  const Setting& method = c.Get("method");
  if (method.text() == "lora") {
    ConvertAdapter(c);
  } else if (method.text() == "freeze") {
    c.CopyTo("peft_config.name", method);
    c.CopyGroup("freeze", "peft_config.");
  } else if (method.text() != "full") {
    c.Reject(method, "Temper's methods are lora, freeze and full.",
             "peft_config");
  }
  const Setting& bits = c.Get("bits");
  if (!bits) return;
  const Setting& quantizer = c.Get("quantizer");
  if (!OneOf(quantizer.text(), "bnb bitsandbytes")) {
    c.Reject(quantizer, "Of these, Temper has only bnb.", "quant_config");
  } else if (bits.number() == 4) {
    ConvertFourBits(c, bits, c.Get("fp16").flag() ? "float16" : "bfloat16");
  } else if (bits.number() == 8) {
    c.Note(bits, kNoEightBits);
  } else {
    c.Reject(bits, "bnb takes 4 or 8.", "quant_config");
  }
}

void ConvertDatasets(Conversion& c, const Setting& names,
                     std::string_view ours) {
  if (!names) return;
  const Setting& folder = c.Get("dataset_dir");
  if (OneOf(folder.text(), "ONLINE REMOTE:*")) {
    return c.Reject(folder, "Temper needs a local dataset_info.json.", ours);
  }
  const std::filesystem::path info =
      std::filesystem::path(folder.text()) / "dataset_info.json";
  c.Set(ours, Value::Mapping({{"path", Value::Text(info.string())},
                              {"dataset", names.value}}));
}

void ConvertRowLimit(Conversion& c) {
  const Setting& limit = c.Get("max_samples");
  const int64_t sets = std::ssize(c.Get("dataset").value.items());
  if (!limit || sets <= 1 || c.Overridden("train_dataset") != nullptr) {
    return c.CopyTo("max_samples", limit);
  }
  const auto each = static_cast<int64_t>(std::min(limit.number(), 1e12));
  c.Set("max_samples", Value::Int(each * sets),
        absl::StrCat(each, " x ", sets, " data sets"));
  c.Note(limit,
         "the limit is on all data sets together, and each gives rows in "
         "proportion to its size. LlamaFactory limits each one.");
}

void ConvertData(Conversion& c) {
  ConvertDatasets(c, c.Require("dataset", "train_dataset"), "train_dataset");
  ConvertDatasets(c, c.Get("eval_dataset"), "eval_dataset");
  if (const Setting& size = c.Get("val_size"); size.number() > 0) {
    c.CopyTo("eval_size", size);
  }
  ConvertRowLimit(c);
  if (const Setting& last = c.Get("mask_history"); last.flag()) {
    c.Set("train_on", Value::Text("last"), last);
  }
  if (const Setting& in_order = c.Get("in_order"); in_order.flag()) {
    c.Set("shuffle", Value::Bool(false), in_order);
  }
  const Setting& stage = c.Get("stage");
  const bool pretraining = stage.text() == "pt";
  if (c.command() == "train") {
    const Setting& neat = c.Get("neat_packing");
    const Setting& packing = neat.flag() ? neat : c.Get("packing");
    if (packing ? packing.flag() : pretraining) {
      ConvertPacking(c, packing);
      if (pretraining) c.Set("long_rows", Value::Text("split"), stage);
    }
  }
  if (pretraining) return;
  if (const Setting& name = c.Get("template")) {
    c.Note(name, absl::StrCat("the model's own chat template replaces ",
                              Shown(name.value),
                              ". See the rows with `temper batches`."));
  }
  c.Note(
      "A row over cutoff_len loses its tail. LlamaFactory shortens both its "
      "prompt and its reply.");
}

}  // namespace

void ConvertLlamaFactory(Conversion& c) {
  c.Apply({kKeys, TrainingArguments()});
  ConvertStage(c);
  ConvertWeights(c);
  ConvertData(c);
  ConvertTraining(c, c.Get("devices").number());
}

}  // namespace temper::cli::convert
