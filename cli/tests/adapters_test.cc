// Adapters from training to merging and serving. tools/peer/check_adapters.py
// compares the numbers with PEFT's.

#include <cmath>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/testing.h"
#include "cli/tests/trainer_testing.h"
#include "io/safetensors.h"

namespace temper {
namespace {

using nlohmann::json;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr double kTolerance = 1e-5;

// At this rate, four steps leave an adapter that matters.
Words Lora(std::string_view keys = "") {
  return {absl::StrCat("peft_config={name: lora, ", keys, "}"),
          "learning_rate=1e-2", "eval_dataset=chats.jsonl"};
}

// Trains, and returns the final loss on all rows.
double TrainedLoss(const Workbench& bench, const std::string& folder,
                   const Words& job) {
  const std::vector<json> steps = bench.Train(folder, job);
  return steps.empty() ? 0 : steps.back().at("eval loss").get<double>();
}

// Merges `adapters` into `folder` in fp32, and returns what the command prints.
json Merge(const Workbench& bench, const std::string& adapters,
           const std::string& folder, const Words& more = {}) {
  const Outcome outcome = bench.Run(
      "merge", Words{absl::StrCat("peft_config={name: lora, infer_dtype: "
                                  "float32, adapter_name_or_path: [",
                                  adapters, "], export_dir: ", folder, "}")} +
                   more);
  EXPECT_TRUE(Exited(outcome, 0));
  return outcome.lines().at(0);
}

io::StoredTensor Tensor(const std::filesystem::path& path,
                        std::string_view name) {
  return Must(Must(io::TensorFiles::Open(path)).Get(name));
}

TEST(MergeTest, UntiesAModelWhoseEndsWereTrainedApart) {
  const Workbench bench;
  const Words tied = {"model=" + Fixture("llama_tied")};
  constexpr std::string_view kInput = "model.embed_tokens.weight";
  const std::pair<std::string, const char*> cases[] = {
      {"head", "target_modules: lm_head"},
      {"ends", "modules_to_save: [embed_tokens, lm_head]"},
      {"inner", "use_dora: true"}};
  for (const auto& [name, keys] : cases) {
    SCOPED_TRACE(name);
    const double loss = TrainedLoss(bench, name, Lora(keys) + tied);
    const std::string merged = name + "-merged";
    EXPECT_LT(Merge(bench, name, merged, tied)["max_logit_difference"], 1e-4);
    EXPECT_NEAR(bench.Loss({"model=" + merged}), loss, kTolerance);
    EXPECT_EQ(
        json::parse(bench.Read(merged + "/config.json"))["tie_word_embeddings"],
        name == "inner");
    EXPECT_EQ(Tensor(bench.Path(merged), kInput).bytes ==
                  Tensor(Fixture("llama_tied"), kInput).bytes,
              name != "ends");
  }
}

TEST(MergeTest, RsLoraHasOneScaleInTrainingLoadingMergingAndFolding) {
  const Workbench bench;
  // Both scales are 8.
  const double loss =
      TrainedLoss(bench, "plain", Lora("r: 16, lora_alpha: 128"));
  const Words rs = Lora("r: 16, lora_alpha: 32, use_rslora: true");
  EXPECT_TRUE(Exited(bench.Run("train", rs + Words{"output_dir=rs"}), 0,
                     {"LoRA of rank 16", "SGLang ignores use_rslora"}));
  EXPECT_EQ(bench.Metrics("rs").back()["eval loss"], loss);
  EXPECT_NEAR(bench.Loss({"adapter=rs"}), loss, kTolerance);
  Merge(bench, "rs", "merged");
  EXPECT_NEAR(bench.Loss({"model=merged"}), loss, kTolerance);

  const Outcome folded = bench.Run(
      "train", rs + Words{"output_dir=folded", "peft_config.fold_scales=true"});
  EXPECT_THAT(folded.err, Not(HasSubstr("SGLang")));
  EXPECT_EQ(json::parse(bench.Read("folded/adapter_config.json"))["use_rslora"],
            false);
  EXPECT_NEAR(bench.Loss({"adapter=folded"}), loss, kTolerance);
}

TEST(MergeTest, FourBitsMergeOntoWhatTrainingSawUnlessAskedOtherwise) {
  const Workbench bench;
  const Words four_bit = {"quant_config={name: bnb, quantization_bit: 4}"};
  const double loss = TrainedLoss(bench, "a", Lora() + four_bit);
  EXPECT_EQ(Merge(bench, "a", "seen", four_bit)["merge_base"], "dequantized");
  EXPECT_NEAR(bench.Loss({"model=seen"}), loss, kTolerance);
  EXPECT_TRUE(Exited(
      bench.Run("merge", Lora("export_dir: out") +
                             Words{"lora_paths=qlora=a", "adapter=qlora"}),
      2, {"a was trained on 4-bit weights", "merge_base=original"}));

  EXPECT_EQ(
      Merge(bench, "a", "original",
            four_bit + Words{"peft_config.merge_base=original"})["merge_base"],
      "original");
  for (const char* adapter : {"adapter=a", "lora_paths=a"}) {
    const Words job = {adapter, "message=1", "max_new_tokens=1"};
    EXPECT_THAT(bench.Run("generate", job).err, HasSubstr("trained on 4-bit"));
    EXPECT_THAT(bench.Run("generate", job + four_bit).err,
                Not(HasSubstr("warning")));
  }
  const double on_original = bench.Loss({"adapter=a"});
  EXPECT_GT(std::abs(on_original - loss), 100 * kTolerance);
  EXPECT_NEAR(bench.Loss({"model=original"}), on_original, kTolerance);
}

TEST(MergeTest, AnAdapterTrainedInInt8BelongsToTheOriginalBase) {
  const Workbench bench;
  const Words int8 = {"quant_config=int8"};
  const double loss = TrainedLoss(bench, "a", Lora("use_dora: true") + int8);
  EXPECT_NEAR(bench.Loss(int8 + Words{"adapter=a"}), loss, kTolerance);
  const double on_original = bench.Loss({"adapter=a"});
  EXPECT_NE(on_original, loss);
  EXPECT_NEAR(on_original, loss, 0.005 * loss);
  EXPECT_EQ(Merge(bench, "a", "m", int8)["merge_base"], "original");
  EXPECT_NEAR(bench.Loss({"model=m"}), on_original, kTolerance);
  EXPECT_TRUE(Exited(bench.Run("train", int8), 2, {"peft_config to lora"}));
}

TEST(MergeTest, AnInt8HeadGivesWayToAnAdapterAndIsNotCountedTwice) {
  const Workbench bench;
  for (const char* fixture : {"llama", "llama_tied"}) {
    for (const char* keys :
         {"r: 4", "target_modules: [lm_head]", "modules_to_save: [lm_head]"}) {
      SCOPED_TRACE(absl::StrCat(fixture, ", ", keys));
      const Words job = {absl::StrCat("peft_config={name: lora, ", keys, "}"),
                         "model=" + Fixture(fixture), "format=json"};
      const Words int8 = job + Words{"quant_config=int8"};
      EXPECT_EQ(bench.Run("plan", int8).lines().at(0)["parameters"],
                bench.Run("plan", job).lines().at(0)["parameters"]);
      const Words step = {"max_steps=1", "overwrite_output_dir=true"};
      const double norm =
          Column(bench.Train("a", job + step), "grad-norm").at(0);
      EXPECT_NEAR(Column(bench.Train("a", int8 + step), "grad-norm").at(0),
                  norm, 0.1 * norm);
    }
  }
}

TEST(MergeTest, AppliesAListInOrderAndWritesShardsOfTheTypeAsked) {
  const Workbench bench;
  bench.Train("first", Lora());
  Merge(bench, "first", "half");
  const double loss = TrainedLoss(bench, "second",
                                  Lora("use_dora: true") + Words{"model=half"});
  Merge(bench, "first, second", "both");
  EXPECT_NEAR(bench.Loss({"model=both"}), loss, kTolerance);

  const Words job =
      Lora("export_dir: both, export_size: 5e-5") + Words{"output_dir=first"};
  EXPECT_TRUE(Exited(bench.Run("merge", job), 2, {"both is in use"}));
  ASSERT_TRUE(
      Exited(bench.Run("merge", job + Words{"overwrite_output_dir=true"}), 0));
  EXPECT_FALSE(std::filesystem::exists(bench.Path("both/model.safetensors")));
  EXPECT_EQ(Tensor(bench.Path("both"), "lm_head.weight").dtype,
            io::Dtype::kBF16);

  bench.Write("both/converted.gguf", "mine");
  EXPECT_TRUE(
      Exited(bench.Run("merge", job + Words{"overwrite_output_dir=true"}), 2,
             {"both is in use"}));
}

TEST(ShardedAdapterTest, ACheckpointOfTwoRanksIsAWholeAdapter) {
  const Workbench bench;
  const double loss = TrainedLoss(
      bench, "a",
      Lora("r: 8, lora_alpha: 16, target_modules: [q_proj, v_proj]") +
          Words{"nproc_per_node=2", "save_steps=4"});
  std::filesystem::rename(bench.Path("a/checkpoint-4"), bench.Path("alone"));
  std::filesystem::remove_all(bench.Path("a"));
  const json config = json::parse(bench.Read("alone/adapter_config.json"));
  EXPECT_EQ(config["r"], 8);
  EXPECT_EQ(config["lora_alpha"], 16);
  EXPECT_EQ(config["target_modules"], json({"q_proj", "v_proj"}));
  const io::StoredTensor b =
      Tensor(bench.Path("alone/adapter_model.safetensors"),
             "base_model.model.model.layers.1.self_attn.q_proj.lora_B.weight");
  EXPECT_THAT(b.shape, ElementsAre(64, 8));
  EXPECT_NE(b.bytes.find_first_not_of('\0'), std::string_view::npos);
  Merge(bench, "alone", "merged");
  EXPECT_NEAR(bench.Loss({"model=merged"}), loss, kTolerance);
}

TEST(ShardedAdapterTest, EveryKindGivesTheBitsOfOneRank) {
  const Workbench bench;
  const Words common = {"model=" + Fixture("llama_tied"), "global_batch_size=6",
                        "max_steps=2", "overwrite_output_dir=true"};
  for (const Words& kind :
       {Lora("use_dora: true, target_modules: [embed_tokens, lm_head, "
             "up_proj]") +
            Words{"quant_config={name: bnb, quantization_bit: 4}"},
        Lora("modules_to_save: [embed_tokens, norm], rank_pattern: {v_proj: "
             "1}")}) {
    SCOPED_TRACE(kind[0]);
    EXPECT_EQ(
        TrainedLoss(bench, "one", kind + common),
        TrainedLoss(bench, "three", kind + common + Words{"nproc_per_node=3"}));
    EXPECT_TRUE(bench.Read("one/adapter_model.safetensors") ==
                bench.Read("three/adapter_model.safetensors"));
  }
}

TEST(ShardedAdapterTest, PlanGivesUntiedEndsTheirOwnUnitsWrappedOrNot) {
  const Workbench bench;
  const auto units = [&](const char* model, std::string_view keys) {
    const Outcome plan =
        bench.Run("plan", Lora(keys) + Words{"model=" + Fixture(model),
                                             "world_size=2", "format=json"});
    const json printed = plan.lines().at(0);
    Words names;
    for (const json& unit : printed.at("units"))
      names.push_back(unit["name"].get<std::string>());
    return names;
  };
  for (const char* keys : {"", "modules_to_save: [embed_tokens, lm_head]"}) {
    EXPECT_THAT(units("llama", keys),
                ElementsAre("model.embed_tokens", "model.layers.0",
                            "model.layers.1", "lm_head", testing::_));
    EXPECT_THAT(units("llama_tied", keys),
                ElementsAre("model.layers.0", "model.layers.1", testing::_));
  }
}

TEST(ServingTest, AMixedBatchGivesEachPromptWhatItsAdapterAloneGives) {
  const Workbench bench;
  bench.Train("a", Lora());
  bench.Train("b", Lora("use_dora: true, modules_to_save: [lm_head, norm]"));
  const Words names = {"b", "none", "a"};
  std::string prompts;
  for (const std::string& name : names) {
    absl::StrAppend(&prompts,
                    json{{"prompt", "1, 2"}, {"adapter", name}}.dump(), "\n");
  }
  bench.Write("prompts.jsonl", prompts);
  const Words paths = {"max_new_tokens=8", "lora_paths=[a, b=b]"};
  const auto mixed =
      bench.Run("generate", paths + Words{"prompts=prompts.jsonl"}).lines();
  ASSERT_EQ(mixed.size(), names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    const Outcome alone = bench.Run(
        "generate", {"max_new_tokens=8", "prompt=1, 2", "adapter=" + names[i]});
    EXPECT_EQ(mixed[i]["generated_tokens"],
              alone.lines().at(0)["generated_tokens"]);
    EXPECT_NE(mixed[i]["generated_tokens"],
              mixed[(i + 1) % 3]["generated_tokens"]);
  }
  bench.Write("prompts.jsonl", R"({"prompt": "1", "adapter": "c"})");
  EXPECT_TRUE(
      Exited(bench.Run("generate", paths + Words{"prompts=prompts.jsonl"}), 2,
             {"prompts.jsonl:1", "'c' is not among"}));
}

TEST(ServingTest, EvalFindsANameOfLoraPathsAsGenerateDoes) {
  Workbench bench;
  bench.set_prelude("export HOME=$PWD");
  bench.Train("lr=1", Lora());
  const double loss = bench.Loss({"adapter=lr=1"});
  EXPECT_NE(loss, bench.Loss({}));
  EXPECT_EQ(bench.Loss({"lora_paths=[x=~/lr=1]", "adapter=x"}), loss);
  EXPECT_EQ(bench.Loss({"lora_paths=[lr=1]", "adapter=lr=1"}), loss);
}

TEST(ServingTest, AMismatchIsRefusedWhereThereAreNoWeights) {
  const Workbench bench;
  bench.Train("sql", Lora());
  for (const std::string model : {"llama", "qwen3"}) {
    std::filesystem::create_directory(bench.Path(model));
    std::filesystem::copy_file(Fixture(model) + "/config.json",
                               bench.Path(model + "/config.json"));
  }
  EXPECT_TRUE(Exited(
      bench.Run("generate",
                {"model=llama", "prompt=1", "max_lora_rank=4", "--lora-paths",
                 "sql=sql", "--lora-target-modules", "embed_tokens"}),
      2,
      {"'sql' has the modules [down_proj, gate_up_proj, o_proj, qkv_proj]",
       "[down_proj, embed_tokens, gate_up_proj, o_proj, qkv_proj]", "'all'",
       "max_lora_rank is 4"}));
  for (const char* command : {"train", "eval", "merge"}) {
    EXPECT_TRUE(Exited(
        bench.Run(command, Lora("adapter_name_or_path: sql, export_dir: out") +
                               Words{"model=qwen3", "output_dir=run"}),
        2, {"sql/adapter_model.safetensors", "shapes do not fit"}))
        << command;
  }
}

}  // namespace
}  // namespace temper
