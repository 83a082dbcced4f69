#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "cli/convert/projects.h"
#include "cli/convert/transformers.h"

namespace temper::cli::convert {
namespace {

using enum Type;

constexpr Rule kKeys[] = {
    Copy("model_name_or_path", "model", kText),
    Copy("model_revision", "model_revision", kText),
    Copy("router_aux_loss_coef", "router_aux_loss_coef", kNumber),
    Read("dtype torch_dtype", "dtype", kText, "float32"),
    Read("bf16", "bf16", kText, "true"),
    Read("logging_steps", "logging_steps", kNumber, "10"),
    // The default depends on the trainer.
    Copy("learning_rate", "learning_rate", kNumber),
    Read("num_processes", "devices", kCount),

    Read("use_peft", "use_peft", kBool),
    Read("lora_r", "lora.r", kCount, "16"),
    Read("lora_alpha", "lora.lora_alpha", kNumber, "32"),
    Read("lora_dropout", "lora.lora_dropout", kNumber, "0.05"),
    Read("lora_target_modules", "lora.target_modules", kTexts),
    Read("lora_target_parameters", "lora.target_parameters", kTexts),
    Read("lora_modules_to_save", "lora.modules_to_save", kTexts),
    Read("use_rslora", "lora.use_rslora", kBool),
    Read("use_dora", "lora.use_dora", kBool),
    Read("load_in_4bit", "four_bits", kBool),
    Read("bnb_4bit_quant_type", "bnb.quantization_type", kText, "nf4"),
    Read("use_bnb_nested_quant", "bnb.double_quantization", kBool, "false"),
    Differs("load_in_8bit", kNoEightBits),

    Read("dataset_name", "dataset_name", kText),
    Read("dataset_config", "dataset_config", kText),
    Read("dataset_train_split", "train_split", kText, "train"),
    Read("dataset_test_split", "test_split", kText, "test"),
    Read("datasets dataset_mixture.datasets", "datasets", kAny),
    Read("test_split_size dataset_mixture.test_split_size", "val_size",
         kNumber),
    Read("dataset_mixer", "mixer", kAny),
    Read("dataset_splits", "mixer_splits", kTexts, "[train, test]"),
    Read("dataset_text_field text_column", "text_column", kText),
    Copy("max_length max_seq_length", "cutoff_len", kCount, "1024"),
    Read("packing", "packing", kBool),
    Read("packing_strategy", "packing_strategy", kText, "bfd"),
    Read("assistant_only_loss", "assistant_only", kBool),
    Read("completion_only_loss", "completion_only", kBool),
    Copy("chat_template", "custom_chat_template", kText),
    Read("chat_template_path", "template_path", kText),
    Differs("eos_token", "the chat template decides what ends a reply."),
    Differs("max_prompt_length max_completion_length",
            "only cutoff_len applies, and it cuts a row's tail."),
    Differs("dataset_mixture.seed", "`seed` chooses and holds out the rows."),
    Lacks("truncation_mode", "Temper cuts a row's tail, or drops the row.",
          "long_rows", "keep_start"),
    Lacks("dataset_streaming streaming", kNoStreaming, "train_dataset"),
    Lacks("dataset_configs", "Temper takes a `subset` for each data set.",
          "train_dataset"),

    Read("loss_type", "loss", kTexts),
    Read("beta", "pref.pref_beta", kNumber, "0.1"),
    Read("ld_alpha", "pref.ld_alpha", kNumber),
    Read("simpo_gamma", "simpo.simpo_gamma", kNumber, "0.5"),
    Read("cpo_alpha", "simpo.pref_ftx", kNumber, "1"),
    Read("disable_dropout", "no_dropout", kBool, "true"),
    Lacks("label_smoothing", "TRL's versions disagree on whether it applies.",
          "dpo_label_smoothing"),
    Lacks("rpo_alpha", "Temper's supervised term is a mean over answers.",
          "pref_ftx"),
    Lacks("f_divergence_type", kNoSuchMethod, "", "reverse_kl"),
    Lacks("loss_weights use_weighting sync_ref_model reference_free "
          "center_rewards_coefficient",
          kNoSuchMethod),
    Lacks("tokenizer_name_or_path", "Temper takes the model's own tokenizer."),

    // The settings of methods that are refused if they are on.
    NoEffect("f_alpha_divergence_coef discopop_tau ref_model_mixup_alpha "
             "ref_model_sync_steps"),
    NoEffect(
        "env accelerate_config use_flash_attention_2 lora_task_type "
        "bnb_4bit_quant_storage pad_token padding_free eval_packing "
        "shuffle_dataset ignore_bias_buffers generate_during_eval "
        "model_init_kwargs.attn_implementation model_init_kwargs.use_cache "
        "dataset_kwargs.add_special_tokens "
        "dataset_kwargs.append_concat_token"),
};

// The keys of an entry of `datasets`, in TRL's spelling and the Handbook's.
constexpr Rule kDatasetKeys[] = {
    Read("path id", "path", kText),
    Read("name config data_dir", "subset", kText),
    Read("split", "split", kText, "train"),
    Read("data_files", "data_files", kTexts),
    Read("weight", "share", kNumber),
    Lacks("fraction",
          "Temper's `weight` is a share of the data set, and not of the "
          "mixture."),
    Differs("columns", "the form of a row is detected from all its columns."),
};

// Keys that give a trainer away. The first row that matches decides.
constexpr std::pair<std::string_view, std::string_view> kTrainerKeys[] = {
    {"grpo", "num_generations reward_funcs reward_weights use_vllm"},
    {"ppo", "num_ppo_epochs reward_model_path total_episodes kl_coef"},
    {"kto", "desirable_weight undesirable_weight"},
    {"gkd", "teacher_model_name_or_path lmbda"},
    {"simpo", "simpo_gamma cpo_alpha"},
    {"dpo",
     "beta max_prompt_length label_smoothing ld_alpha rpo_alpha "
     "precompute_ref_log_probs sync_ref_model f_divergence_type"},
    {"rm", "center_rewards_coefficient"},
    {"sft",
     "packing assistant_only_loss completion_only_loss dataset_text_field "
     "max_seq_length"},
};

struct Guess {
  std::string trainer;
  // The key that suggests it. Empty if there is none.
  std::string key;
};

Guess TrainerByKeys(const Value& file) {
  for (const auto& [trainer, keys] : kTrainerKeys) {
    for (const auto& [key, value] : file.entries()) {
      if (!value.is_null() && OneOf(key, keys)) {
        return {std::string(trainer), key};
      }
    }
  }
  if (const Value* loss = file.Find("loss_type"); loss && !loss->is_null()) {
    return {OneOf(loss->text(), "nll chunked_nll dft") ? "sft" : "dpo",
            "loss_type"};
  }
  const Value* task = file.Find("lora_task_type");
  if (task && task->text() == "SEQ_CLS") return {"rm", "lora_task_type"};
  return {};
}

// Looks for a name of the run that mentions exactly one trainer.
Guess TrainerByNames(const Value& file) {
  for (const char* key : {"output_dir", "hub_model_id", "run_name"}) {
    const Value* name = file.Find(key);
    if (name == nullptr) continue;
    std::set<std::string> trainers;
    for (const std::string_view word : absl::StrSplit(
             absl::AsciiStrToLower(name->text()), absl::ByAnyChar("/-_. "))) {
      if (OneOf(word, "sft dpo orpo rm reward grpo rloo ppo kto cpo gkd")) {
        trainers.emplace(word == "reward" ? "rm" : word);
      }
    }
    if (trainers.size() == 1) return {*trainers.begin(), key};
  }
  return {};
}

// A file of TRL's does not name its trainer: the command that runs it does.
// Returns sft, dpo, orpo, simpo or rm, or refuses the file and returns "".
std::string ChooseTrainer(Conversion& c) {
  constexpr std::string_view kConverted = "sft dpo orpo simpo rm";
  if (const Value stage = c.TakeOverride("stage"); !stage.is_null()) {
    if (OneOf(stage.text(), kConverted)) return stage.text();
    c.Reject({.key = "stage", .value = stage},
             absl::StrCat("It must be one of: ", kConverted, "."));
    return "";
  }
  Guess guess = TrainerByKeys(c.file());
  const Guess named = TrainerByNames(c.file());
  // These trainers have no key that DPO's lacks.
  if (guess.key.empty() || (guess.trainer == "dpo" &&
                            OneOf(named.trainer, "orpo grpo rloo kto cpo"))) {
    guess = named;
  }
  if (guess.key.empty()) guess.trainer = "sft";
  if (!OneOf(guess.trainer, kConverted)) {
    c.Reject(
        {.key = guess.key, .value = *c.file().Find(guess.key)},
        absl::StrCat("This suggests ", absl::AsciiStrToUpper(guess.trainer),
                     ". ", kNoReinforcementLearning),
        "stage");
    return "";
  }
  c.Note(absl::StrCat(
      "The file does not name its trainer, and is taken to be for ",
      guess.trainer, guess.key.empty() ? "" : " because of its ", guess.key,
      ". For another, convert with stage=sft, dpo, orpo, simpo or rm."));
  return guess.trainer;
}

void ConvertObjective(Conversion& c, std::string_view trainer) {
  const bool preference = OneOf(trainer, "dpo orpo simpo");
  if (preference) ConvertTrlPreference(c, trainer);
  if (trainer == "rm") {
    c.set_command("rm");
    c.Set("long_rows", Value::Text("drop"), "as in TRL");
  }
  if (const Setting& rate = c.Get("learning_rate"); !rate) {
    c.Set("learning_rate",
          Value::Double(preference        ? 1e-6
                        : trainer == "rm" ? 1e-4
                                          : 2e-5),
          rate);
  }
  const Setting& loss = c.Get("loss");
  const std::vector<Value>& names = loss.value.items();
  const std::string_view same = trainer == "sft"   ? "nll chunked_nll"
                                : trainer == "dpo" ? "sigmoid"
                                                   : trainer;
  // CPO's trainer computes SimPO only if it is asked to.
  if (loss ? names.size() != 1 || !OneOf(names[0].text(), same)
           : trainer == "simpo") {
    c.Reject(loss, "Temper lacks this loss.", preference ? "pref_loss" : "");
  }
}

void ConvertWeights(Conversion& c) {
  if (const Setting& bits = c.Get("four_bits"); bits.flag()) {
    const std::string& type = c.Get("dtype").text();
    ConvertFourBits(c, bits, type == "auto" ? "bfloat16" : type);
  }
  if (!c.Get("use_peft").flag()) return;
  ConvertLora(c, c.command() != "train" && c.Get("no_dropout").flag());
  const Setting& targets = c.Get("lora.target_modules");
  if (targets.value == Value::List({Value::Text("all-linear")})) {
    AdaptAllLinear(c, targets);
  } else if (!targets) {
    // PEFT's choice for every family of Temper's that it has one for.
    c.Set("peft_config.target_modules",
          c.Get("lora.target_parameters")
              ? Value::List()
              : Value::List({Value::Text("q_proj"), Value::Text("v_proj")}),
          "PEFT's default");
  }
}

// The held-out split is of the same data set, so other training data drops it.
void SetTestSplit(Conversion& c, Value entries, const Setting& source) {
  const Setting& strategy = c.Get("eval_strategy");
  if (!strategy.value.AsBool().value_or(true)) return;
  if (c.Overridden("train_dataset") == nullptr) {
    c.Set("eval_dataset", std::move(entries), source);
  } else if (!c.Has("eval_dataset") && !c.Has("eval_size")) {
    c.Note(source,
           "left out with the data that train_dataset replaces. To evaluate, "
           "convert with eval_size or eval_dataset.");
  }
}

void ConvertNamedDataset(Conversion& c, const Setting& name) {
  Value train = Value::Mapping({{"path", name.value}});
  const Setting& subset = c.Get("dataset_config");
  if (subset && subset.text() != "default") train.Set("subset", subset.value);
  Value test = train;
  SetSplit(c, c.Get("train_split"), "train_dataset", train);
  c.Set("train_dataset", std::move(train), name);
  if (c.Get("eval_strategy").value.AsBool().value_or(true)) {
    SetSplit(c, c.Get("test_split"), "eval_dataset", test);
    SetTestSplit(c, std::move(test), c.Get("test_split"));
  }
}

// The Handbook's older form: shares of data sets that have the same splits.
void ConvertMixer(Conversion& c, const Setting& mixer) {
  Value train;
  Value test;
  const Setting& splits = c.Get("mixer_splits");
  for (const auto& [path, share] : mixer.value.entries()) {
    const double weight = share.AsDouble().value_or(-1);
    if (weight < 0 || weight > 1) {
      return c.Reject(mixer, "Each share must be a number from 0 to 1.",
                      "train_dataset");
    }
    for (const Value& split : splits.value.items()) {
      const bool training = absl::StrContains(split.text(), "train");
      Value entry =
          Value::Mapping({{"path", Value::Text(path)}, {"split", split}});
      if (training && weight != 1) entry.Set("weight", Value::Double(weight));
      (training ? train : test).Append(std::move(entry));
    }
  }
  if (train.is_null()) {
    return c.Reject(mixer,
                    "It must map data sets with a training split to "
                    "their shares.",
                    "train_dataset");
  }
  c.Set("train_dataset", std::move(train), mixer);
  if (!test.is_null()) SetTestSplit(c, std::move(test), splits);
}

void ConvertDatasets(Conversion& c) {
  if (const Setting& list = c.Get("datasets")) {
    Value entries;
    for (const Value& item : list.value.items()) {
      Settings dataset =
          c.ApplyToDataset(kDatasetKeys, list, item, "train_dataset");
      for (Value& entry : DatasetEntries(c, dataset, "train_dataset")) {
        entries.Append(std::move(entry));
      }
    }
    if (entries.is_null()) {
      c.Reject(list, "It must be a list of data sets.", "train_dataset");
    }
    c.Set("train_dataset", std::move(entries), list);
    const Setting& size = c.Get("val_size");
    // A count was chosen for the size of this data, and a share suits any.
    if (size.number() >= 1 && c.Overridden("train_dataset") != nullptr) {
      SetTestSplit(c, Value(), size);
    } else if (size.number() > 0) {
      c.CopyTo("eval_size", size);
    }
  } else if (const Setting& mixer = c.Get("mixer")) {
    ConvertMixer(c, mixer);
  } else if (const Setting& name = c.Require("dataset_name", "train_dataset")) {
    ConvertNamedDataset(c, name);
  }
}

void ConvertSupervisedRows(Conversion& c) {
  const Setting& column = c.Get("text_column");
  if (column && column.text() != "text" &&
      c.Overridden("train_dataset") == nullptr) {
    c.Set("columns.text", column.value, column);
  }
  if (const Setting& packing = c.Get("packing"); packing.flag()) {
    ConvertPacking(c, packing);
    const Setting& strategy = c.Get("packing_strategy");
    if (!OneOf(strategy.text(), "bfd ffd")) {
      c.Set("long_rows", Value::Text("split"), strategy);
      c.Note(strategy, "only plain text is split. Other long rows are cut.");
    }
  }
  const Setting& completion = c.Get("completion_only");
  if (completion && !completion.flag()) {
    c.Reject(completion, "In a conversation, Temper trains only on replies.");
  }
  if (const Setting& only = c.Get("assistant_only"); !only.flag()) {
    c.Note(only,
           "in rows of `messages`, only the assistant's turns are targets. "
           "Without this key TRL trains on every token, so its loss differs.");
  }
}

void ConvertRows(Conversion& c) {
  if (const Value* length = c.file().Find("max_length");
      length != nullptr && length->is_null()) {
    c.Reject({.key = "max_length", .value = *length},
             "null means no limit, and Temper needs one.", "cutoff_len");
  }
  const Setting& path = c.Get("template_path");
  if (path.text().ends_with(".jinja") || path.text().ends_with(".j2")) {
    c.CopyTo("custom_chat_template", path);
  } else if (path) {
    c.Reject(path, "Temper takes a Jinja file, and not a tokenizer.",
             "custom_chat_template");
  }
  if (c.command() == "train") ConvertSupervisedRows(c);
}

}  // namespace

void ConvertTrl(Conversion& c) {
  const std::string trainer = ChooseTrainer(c);
  // Another trainer's keys would bury the one message that matters.
  if (trainer.empty()) return;
  c.Apply({kKeys, TrainingArguments()});
  ConvertObjective(c, trainer);
  ConvertWeights(c);
  ConvertDatasets(c);
  ConvertRows(c);
  ConvertTraining(c, c.Get("devices").number());
}

}  // namespace temper::cli::convert
