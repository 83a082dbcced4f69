#include "cli/convert/convert.h"

#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/testing.h"
#include "cli/key_hints.h"
#include "registry/overrides.h"
#include "registry/value.h"

namespace temper::cli {
namespace {

using registry::Value;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

// The least that each project needs.
std::string Factory() {
  return "model_name_or_path: org/base\ndataset: chats\n";
}
std::string Trl() {
  return "model_name_or_path: org/base\ndataset_name: o/d\n";
}
std::string AxolotlBase() {
  return "base_model: org/base\nlearning_rate: 3e-4\n";
}
std::string Axolotl() {
  return AxolotlBase() + "datasets: [{path: o/d, type: chat_template}]\n";
}
std::string AxolotlLora() {
  return Axolotl() + "adapter: lora\nlora_r: 4\nlora_alpha: 8\n";
}

absl::StatusOr<std::string> Convert(
    std::string_view config, const std::vector<std::string>& overrides = {}) {
  return ConvertConfig(WriteTestFile(ScratchDir() / "in.yaml", config),
                       overrides);
}

// Numbers are equal by value, so that 16 matches 16.0.
bool Same(const Value& a, const Value& b) {
  const auto x = a.AsDouble();
  const auto y = b.AsDouble();
  return x.ok() && y.ok() ? *x == *y : a == b;
}

// `expected` is a YAML mapping from dotted keys, with null for an absent key.
void ExpectKeys(const std::string& text, std::string_view expected) {
  const Value config = Must(registry::ParseYaml(text, "converted"));
  const Value wanted = Must(registry::ParseYaml(expected, "expected"));
  const Value absent;
  for (const auto& [key, value] : wanted.entries()) {
    const Value* found = &config;
    for (const std::string_view part : absl::StrSplit(key, '.')) {
      found = found->Find(part);
      if (found == nullptr) found = &absent;
    }
    EXPECT_TRUE(Same(*found, value)) << key << " in\n" << text;
  }
}

// Returns the comments at the top, unwrapped.
std::string Header(const std::string& text) {
  return absl::StrReplaceAll(text.substr(0, text.find("\n\n")),
                             {{"\n#   ", " "}});
}

struct Case {
  const char* why;
  std::string config;
  const char* expected;
  // Part of a comment at the top.
  const char* said = "";
  std::vector<std::string> overrides = {};
};

void Check(const std::vector<Case>& cases) {
  for (const Case& c : cases) {
    SCOPED_TRACE(c.why);
    const auto text = Convert(c.config, c.overrides);
    ASSERT_OK(text);
    ExpectKeys(*text, c.expected);
    EXPECT_THAT(Header(*text), HasSubstr(c.said));
  }
}

TEST(ConvertTest, WritesOutEachProjectsDefaults) {
  Check({
      {"LlamaFactory", Factory(),
       "{learning_rate: 5e-5, num_train_epochs: 3, micro_batch_size: 8, "
       "global_batch_size: 8, cutoff_len: 2048, bf16: false, "
       "lr_scheduler_config: {name: linear}, optim_config.weight_decay: 0, "
       "peft_config.r: 8, peft_config.lora_alpha: 16, "
       "peft_config.lora_dropout: 0, peft_config.target_modules: all, "
       "train_dataset: {path: data/dataset_info.json, dataset: [chats]}}",
       "temper train"},
      {"its alpha follows the rank", Factory() + "lora_rank: 32",
       "peft_config.lora_alpha: 64"},
      {"Axolotl", Axolotl(),
       "{num_train_epochs: 1, global_batch_size: 1, cutoff_len: 512, "
       "long_rows: drop, peft_config: null, bf16: true, save_epochs: 1, "
       "lr_scheduler_config: {name: cosine, warmup_ratio: 0.03}}",
       "stops at 100 steps"},
      {"TRL", Trl() + "use_peft: true",
       "{learning_rate: 2e-5, cutoff_len: 1024, global_batch_size: 8, "
       "peft_config.r: 16, peft_config.lora_alpha: 32, eval_dataset: null, "
       "peft_config.target_modules: [q_proj, v_proj]}",
       "TRL trains on every token"},
  });
}

TEST(ConvertTest, BatchesArePerDevice) {
  const std::string batch =
      "per_device_train_batch_size: 2\ngradient_accumulation_steps: 3\n";
  Check({
      {"one device, and says so", Factory() + batch,
       "{micro_batch_size: 2, global_batch_size: 6}", "is for one device"},
      {"given devices",
       Trl() + batch,
       "{global_batch_size: 24, world_size: null}",
       "",
       {"world_size=4"}},
      {"the ranks that will run it",
       Trl() + batch,
       "{global_batch_size: 12, nproc_per_node: 2}",
       "",
       {"nproc_per_node=2"}},
      {"the file's mesh", Axolotl() + "dp_shard_size: 4\ndp_replicate_size: 2",
       "global_batch_size: 8"},
      {"Axolotl's total", Axolotl() + "micro_batch_size: 2\nbatch_size: 10",
       "global_batch_size: 10"},
      {"packing counts tokens", Axolotl() + "sample_packing: true",
       "batching_strategy: dynamic_padding_free", "sample_packing:"},
  });
}

TEST(ConvertTest, Schedules) {
  Check({
      {"constant has no warm-up",
       Trl() + "lr_scheduler_type: constant\nwarmup_steps: 9",
       "lr_scheduler_config: {name: constant}"},
      {"steps beat the ratio",
       Trl() + "lr_scheduler_type: constant_with_warmup\nwarmup_steps: 9\n"
               "warmup_ratio: 0.5",
       "lr_scheduler_config: {name: constant, warmup_steps: 9}"},
      {"a fraction of steps is a ratio", Trl() + "warmup_steps: 0.25",
       "lr_scheduler_config: {name: linear, warmup_ratio: 0.25}"},
      {"a least rate",
       Trl() + "learning_rate: 0.5\nlr_scheduler_type: cosine_with_min_lr\n"
               "lr_scheduler_kwargs: {min_lr: 0.125}",
       "lr_scheduler_config: {name: cosine, min_lr_ratio: 0.25}"},
      {"Axolotl's 0 steps", Axolotl() + "warmup_steps: 0",
       "lr_scheduler_config.warmup_ratio: 0"},
      {"Axolotl's 1 step", Axolotl() + "warmup_steps: 1",
       "lr_scheduler_config: {name: cosine, warmup_steps: 2}"},
      {"one beta", Factory() + "adam_beta2: 0.95",
       "optim_config.betas: [0.9, 0.95]"},
      {"Muon", Factory() + "use_muon: true\nweight_decay: 0.2",
       "{optim_config.name: muon, optim_config.wd: 0.2, "
       "optim_config.adamw_betas: [0.9, 0.999]}"},
      {"8-bit moments", Trl() + "optim: adamw_8bit", "optim_config.name: adamw",
       "optim: AdamW's moments are in fp32"},
  });
}

TEST(ConvertTest, Objectives) {
  Check({
      {"DPO turns dropout off",
       Factory() + "stage: dpo\npref_beta: 0.3\nlora_dropout: 0.1",
       "{pref_beta: 0.3, peft_config.lora_dropout: 0}", "temper dpo"},
      {"pre-training", Factory() + "stage: pt",
       "{long_rows: split, batching_strategy: dynamic_padding_free}"},
      {"ORPO", Axolotl() + "rl: orpo\norpo_alpha: 0.2",
       "{pref_loss: orpo, pref_beta: 0.2}", "temper dpo"},
      {"a reward model", Axolotl() + "reward_model: true\nnum_labels: 1", "{}",
       "temper rm"},
      {"TRL by a key", Trl() + "beta: 0.2",
       "{pref_loss: sigmoid, learning_rate: 1e-6}", "because of its beta"},
      {"TRL by a name", Trl() + "beta: 0.2\noutput_dir: runs/tiny-ORPO",
       "pref_loss: orpo", "because of its output_dir"},
      {"TRL as told",
       Trl(),
       "{learning_rate: 1e-4, long_rows: drop, stage: null}",
       "temper rm",
       {"stage=rm"}},
  });
}

TEST(ConvertTest, Adapters) {
  Check({
      {"QLoRA", Trl() + "use_peft: true\nload_in_4bit: true\ndtype: bfloat16",
       "{quant_config.name: bnb, quant_config.compute_dtype: bfloat16, "
       "quant_config.double_quantization: false}"},
      {"commas", Factory() + "lora_target: q_proj, o_proj",
       "peft_config.target_modules: [q_proj, o_proj]"},
      {"freeze", Factory() + "finetuning_type: freeze\nlora_rank: 4",
       "peft_config: {name: freeze, freeze_trainable_layers: 2}"},
      {"all linear modules win",
       AxolotlLora() +
           "lora_target_linear: true\nlora_target_modules: [q_proj]",
       "peft_config.target_modules: all"},
      {"experts",
       Factory(),
       "{}",
       "`all` may take the experts",
       {"model=org/big-30B-A3B"}},
  });
}

TEST(ConvertTest, DataAndEvaluation) {
  Check({
      {"Axolotl's entry",
       AxolotlBase() +
           "datasets: [{path: o/d, name: en, split: 'train[:25%]', "
           "field_messages: talk, message_property_mappings: {role: who}, "
           "roles: {user: [human, customer]}}]",
       "train_dataset: [{path: o/d, subset: en, split: train, weight: 0.25, "
       "columns: {messages: talk}, tags: {role_tag: who, user_tag: customer}}]",
       "`seed` chooses them"},
      {"files of text",
       AxolotlBase() +
           "train_on_inputs: true\n"
           "datasets: [{path: json, data_files: [a, b], type: completion}]",
       "{train_dataset: [{path: a}, {path: b}], long_rows: split}"},
      {"the last turn", Factory() + "mask_history: true", "train_on: last"},
      {"a limit for each data set",
       "model_name_or_path: m\ndataset: a,b\nmax_samples: 5", "max_samples: 10",
       "LlamaFactory limits each one"},
      {"TRL's test split", Trl() + "eval_strategy: steps\nlogging_steps: 7",
       "{eval_dataset: {path: o/d, split: test}, eval_steps: 7}"},
      {"a mixer",
       "model_name_or_path: m\ndataset_mixer: {o/d: 0.5}\neval_strategy: epoch",
       "{train_dataset: [{path: o/d, split: train, weight: 0.5}], "
       "eval_dataset: [{path: o/d, split: test}], eval_epochs: 1}"},
      {"evaluations in an epoch",
       Axolotl() + "val_set_size: 9\nevals_per_epoch: 2", "{eval_epochs: 0.5}"},
      {"no rows to evaluate on", Axolotl() + "eval_steps: 5\nval_set_size: 0",
       "{eval_steps: null, eval_size: null}"},
      {"early stopping",
       Axolotl() + "val_set_size: 0.1\nmax_steps: 50\neval_steps: 0.2\n"
                   "early_stopping_patience: 2",
       "{eval_steps: 10, early_stopping_patience: 2, "
       "load_best_model_at_end: true, metric_for_best_model: eval loss}"},
  });
}

TEST(ConvertTest, OverridesReplaceAndResolve) {
  Check({
      {"what belonged to the old model and data goes",
       Trl() + "model_revision: v2\neval_strategy: steps",
       "{model: mine, model_revision: null, train_dataset: {path: a.csv}, "
       "eval_dataset: null, eval_steps: null}",
       "left out with the data",
       {"model=mine", "train_dataset={path: a.csv}"}},
      {"another schedule keeps the warm-up",
       Trl() + "lr_scheduler_type: polynomial\nwarmup_steps: 4",
       "lr_scheduler_config: {warmup_steps: 4, name: cosine}",
       "lr_scheduler_type: replaced by your lr_scheduler_config.name",
       {"lr_scheduler_config.name=cosine"}},
      {"keys that exclude each other",
       Trl() + "warmup_ratio: 0.1",
       "lr_scheduler_config: {name: linear, warmup_steps: 3}",
       "",
       {"lr_scheduler_config.warmup_steps=3"}},
      {"a prompt format",
       AxolotlBase() + "datasets: [{path: o/d, type: {format: '{a}'}}]",
       "train_dataset: a.csv",
       "",
       {"train_dataset=a.csv"}},
  });
}

TEST(ConvertTest, RefusesWhatWouldChangeTheResult) {
  const std::pair<std::string, const char*> cases[] = {
      {Factory() + "stage: ppo", "in.yaml:3: stage is ppo"},
      {Factory() + "stage: kto", "stage is kto"},
      {Axolotl() + "rl: grpo", "rl is grpo"},
      {Trl() + "num_generations: 4", "suggests GRPO"},
      {Trl() + "beta: 0.1\noutput_dir: my-kto", "suggests KTO"},
      {Trl() + "loss_type: ipo", "loss_type is [ipo]"},
      {Trl() + "completion_only_loss: false", "only on replies"},
      {Trl() + "max_length: null", "add cutoff_len=..."},
      {Trl() + "optim: adafactor", "add optim_config.name=..."},
      {Trl() + "lr_scheduler_kwargs: {num_cycles: 2}", "kwargs.num_cycles"},
      {Trl() + "max_length: 8\nmax_seq_length: 9", "disagrees with max_length"},
      {Trl() + "datasets: [{path: a, fraction: 0.5}]", "datasets.fraction"},
      {Trl() + "dataset_train_split: train[5:]", "from a split's start"},
      {Factory() + "train_on_prompt: true", "train_on_prompt is true"},
      {Factory() + "freeze_vision_tower: false", "only the language model"},
      {Factory() + "lora_rnak: 4", "Did you mean 'lora_rank'?"},
      {Factory() + "learning_rate: fast", "expected a number"},
      {Factory() + "gradient_accumulation_steps: 0", "at least 1"},
      {Factory() + "gradient_accumulation_steps: 1e9", "A step would have"},
      {Axolotl() + "train_on_inputs: true", "train_on_inputs is true"},
      {Axolotl() + "plugins: [my.Plugin]", "lacks my.Plugin"},
      {AxolotlLora(), "lora_target_modules is missing"},
      {AxolotlLora() + "lora_target_linear: true\nlora_target_modules: lm_head",
       "needs every name"},
      {AxolotlBase() + "datasets: [{path: d, roles_to_train: [user]}]",
       "datasets.roles_to_train is [user]"},
      {"base_model: m\ndatasets: [{path: d}]", "learning_rate is missing"},
      {"model: m\nlearning_rate: 1", "runs as it is"},
      {"[1, 2]", "is not a config of"},
  };
  for (const auto& [config, message] : cases) {
    EXPECT_TRUE(Refused(Convert(config), {message})) << config;
  }
  EXPECT_TRUE(Refused(Convert(Factory() + "use_galore: true\npissa_init: true"),
                      {":3: use_galore", ":4: pissa_init"}));
  EXPECT_TRUE(Refused(Convert(Factory(), {"other.yaml"}), {"key=value"}));
  EXPECT_TRUE(Refused(Convert(Factory(), {"world_size=0"}), {"at least 1"}));
}

TEST(ConvertTest, ListsKeysWithoutEffectButNotTheirValues) {
  const std::string text =
      Must(Convert(Factory() + "finetuning_type: full\nlora_rank: 4\n"
                               "use_galore: false\nhf_hub_token: hf_secret"));
  EXPECT_THAT(text, HasSubstr("do nothing here:\n"
                              "#   hf_hub_token, lora_rank, use_galore\n"));
  EXPECT_THAT(text, Not(HasSubstr("hf_secret")));
}

TEST(ConvertTest, TextStaysText) {
  const std::string text = Must(Convert(Factory() + R"(output_dir: 007
default_system: "Say: \"no\" # twice\nseed: 1"
template: "x\nseed: 2"
"wandb_\nseed: 3": a
"odd\u2028seed: 4": false)",
                                        {"model=Rule: [be brief"}));
  ExpectKeys(text, R"({seed: 42, model: "Rule: [be brief",
                       default_system: "Say: \"no\" # twice\nseed: 1"})");
  EXPECT_THAT(text, HasSubstr("output_dir: \"007\""));
  EXPECT_THAT(text, Not(HasSubstr("\u2028")));
  ExpectKeys(Must(Convert(Factory(), {"default_system=Rule: be brief"})),
             R"(default_system: "Rule: be brief")");
}

TEST(ConvertTest, FilesAsPeopleSaveThem) {
  const std::string clean = Must(Convert(Factory() + "bf16: true\n"));
  EXPECT_THAT(clean, StartsWith("# Run with: temper train "));
  EXPECT_EQ(Must(Convert("\xef\xbb\xbf" +
                         absl::StrReplaceAll(Factory() + "bf16: True\n",
                                             {{"\n", "\r\n"}}))),
            clean);
  EXPECT_EQ(Must(Convert(R"({"model_name_or_path": "org/base", )"
                         R"("dataset": "chats", "bf16": true})")),
            clean);
}

TEST(KeyHintsTest, AnotherTrainersFileLeadsToInit) {
  const auto hints = [](std::string_view config, const std::string& word) {
    const std::string file = WriteTestFile(ScratchDir() / "a:b.yml", config);
    return absl::StrReplaceAll(
        KeyHints(Must(registry::ReadCommandLine({file, word}))),
        {{file, "FILE"}});
  };
  EXPECT_THAT(hints(Axolotl(), "model=mine"),
              HasSubstr("Axolotl. Convert it with `temper init from=FILE`"));
  EXPECT_THAT(hints(Factory(), "seed=1"), HasSubstr("LlamaFactory"));
  EXPECT_THAT(hints(Trl(), "seed=1"), HasSubstr("TRL"));
  EXPECT_EQ(hints("model: m\nlora_rank: 4", "seed=1"),
            "\n  For lora_rank, use peft_config.r.");
  EXPECT_EQ(hints("seed: 1", "dataset=d"),
            "\n  For dataset, use train_dataset.");
}

}  // namespace
}  // namespace temper::cli
