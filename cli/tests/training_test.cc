// Properties of training that hold whatever the numbers are.

#include <unistd.h>

#include <cmath>
#include <csignal>
#include <fstream>
#include <numbers>

#include "absl/strings/str_cat.h"
#include "base/testing.h"
#include "cli/tests/trainer_testing.h"
#include "gmock/gmock.h"
#include "io/safetensors.h"

namespace temper {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

Words Lora() { return {"peft_config={name: lora, r: 2, lora_dropout: 0.5}"}; }

TEST(TrainingTest, TheLossIsAMeanOverTargetsHoweverTheStepIsSplit) {
  const Workbench bench;
  const Words step = {"global_batch_size=10", "max_steps=3",
                      "learning_rate=1e-4"};
  const auto whole = bench.Train("whole", step + Words{"micro_batch_size=10"});
  EXPECT_NEAR(whole.at(0)["lm loss"], bench.Loss({}), 1e-9);
  for (const Words& split : {Words{"micro_batch_size=1"},
                             Words{"micro_batch_size=1", "nproc_per_node=2"}}) {
    const auto parts =
        bench.Train("parts", step + split + Words{"overwrite_output_dir=true"});
    for (const char* metric : {"lm loss", "grad-norm"}) {
      EXPECT_THAT(Column(parts, metric),
                  Pointwise(DoubleNear(1e-4), Column(whole, metric)));
    }
  }
}

TEST(TrainingTest, NeitherThreadsNorRecomputationNorPiecesChangeABit) {
  const Workbench bench;
  // Long enough for a rank with whole weights to take it in pieces.
  std::string rows;
  for (int row = 0; row < 6; ++row) {
    absl::StrAppend(&rows, R"({"text": ")", std::string(150 + row, 'q'), row,
                    "\"}\n");
  }
  bench.Write("long.jsonl", rows);
  const Words job =
      Lora() + Words{"peft_config.use_dora=true", "train_dataset=long.jsonl",
                     "micro_batch_size=6", "global_batch_size=6",
                     "max_steps=3"};
  const auto base = bench.Train("base", job);
  for (const char* variant :
       {"threads=2", "enable_activation_checkpointing=true", "cpu_isa=avx2",
        "nproc_per_node=2"}) {
    SCOPED_TRACE(variant);
    const auto steps =
        bench.Train("other", job + Words{variant, "overwrite_output_dir=true"});
    EXPECT_EQ(Column(steps, "lm loss"), Column(base, "lm loss"));
    EXPECT_EQ(Column(steps, "grad-norm"), Column(base, "grad-norm"));
    EXPECT_TRUE(bench.Read("other/adapter_model.safetensors") ==
                bench.Read("base/adapter_model.safetensors"));
  }
}

TEST(TrainingTest, BalancingRanksChangesNoBit) {
  const Workbench bench;
  std::string rows;
  for (const int length : {90, 5, 11, 30, 7, 150, 8, 9, 60, 2, 25}) {
    absl::StrAppend(&rows, R"({"text": ")", std::string(length, 'q'), "\"}\n");
  }
  bench.Write("uneven.jsonl", rows);
  const Words lora = {
      "peft_config={name: lora, r: 2, target_modules: [q_proj, o_proj]}",
      "micro_batch_size=1", "global_batch_size=11", "max_steps=2",
      "overwrite_output_dir=true"};
  const Words text = {"train_dataset=uneven.jsonl"};
  for (const auto& [command, job] : std::vector<std::pair<std::string, Words>>{
           {"train", text + Words{"enable_activation_checkpointing=true"}},
           {"train",
            text + Words{"dist_config=ddp", "model=" + Fixture("mixtral"),
                         "router_aux_loss_coef=0.1"}},
           {"dpo", {"train_dataset=pairs.jsonl"}}}) {
    SCOPED_TRACE(job.back());
    bench.Train("one", lora + job, command);
    EXPECT_TRUE(Exited(
        bench.Run(command,
                  lora + job + Words{"nproc_per_node=2", "output_dir=two"}),
        0, {"joined into passes"}));
    ExpectSameRun(bench, "one", "two", command == "dpo" ? "loss" : "lm loss");
  }
}

TEST(TrainingTest, DropoutMasksDifferFromStepToStep) {
  const Workbench bench;
  const auto steps =
      bench.Train("a", Lora() + Words{"learning_rate=0", "shuffle=false",
                                      "micro_batch_size=10", "max_steps=2"});
  EXPECT_EQ(steps.at(0)["lm loss"], steps.at(1)["lm loss"]);
  EXPECT_NE(steps.at(0)["grad-norm"], steps.at(1)["grad-norm"]);
}

TEST(TrainingTest, WeightDecayShrinksMatricesOnlyOnAnyNumberOfRanks) {
  const Workbench bench;
  // So large an epsilon leaves the gradient no say.
  const Words job = {"model=" + Fixture("qwen2"), "max_steps=1",
                     "optim_config={weight_decay: 0.1, eps: 1e30}"};
  bench.Train("before", job + Words{"learning_rate=0"});
  bench.Train("after", job + Words{"learning_rate=0.1", "nproc_per_node=3"});
  bench.Train("alone", job + Words{"learning_rate=0.1"});
  EXPECT_TRUE(bench.Read("after/model.safetensors") ==
              bench.Read("alone/model.safetensors"));
  const auto before = Must(io::TensorFiles::Open(bench.Path("before")));
  const auto after = Must(io::TensorFiles::Open(bench.Path("after")));
  for (const auto& [name, tensor] : before.tensors()) {
    std::vector<float> expected = Floats(tensor.bytes);
    for (float& value : expected) value *= tensor.shape.size() == 2 ? 0.99F : 1;
    EXPECT_THAT(Floats(after.Find(name)->bytes),
                Pointwise(::testing::FloatNear(1e-7), expected))
        << name;
  }
}

TEST(TrainingTest, UpdatesTooSmallForBf16AreKeptAndSaved) {
  const Workbench bench;
  bench.Write("one.jsonl", R"({"text": "12"})");
  // Without momentum, a gradient of one sign acts as a constant one.
  const Words job = {"bf16=true", "init_config=random",
                     "train_dataset=one.jsonl", "learning_rate=1e-5",
                     "optim_config={betas: [0, 0]}"};
  for (const auto [ranks, steps] : {std::pair{1, 1000}, {2, 20}}) {
    const std::string folder = absl::StrCat(ranks);
    bench.Train(folder, job + Words{absl::StrCat("nproc_per_node=", ranks),
                                    absl::StrCat("max_steps=", steps),
                                    absl::StrCat("save_steps=", steps)});
    const auto weights = Must(io::TensorFiles::Open(bench.Path(folder)));
    // Each started at 1, and moves by the rate a step.
    EXPECT_THAT(Floats(weights.Find("model.norm.weight")->bytes),
                ::testing::Contains(
                    ::testing::FloatNear(1 - steps * 1e-5, steps * 1e-7)));
    for (const char* file : {"", "optimizer-00002.safetensors"}) {
      const auto saved = Must(io::TensorFiles::Open(
          bench.Path(absl::StrCat(folder, "/checkpoint-", steps, "/", file))));
      for (const auto& [name, tensor] : saved.tensors()) {
        EXPECT_EQ(tensor.dtype, io::Dtype::kF32) << name;
      }
    }
  }
}

TEST(TrainingTest, RanksThatShareARowNeedNoTargetOfTheirOwn) {
  const Workbench bench;
  bench.Write("late.jsonl",
              R"({"messages": [{"role": "user", "content": ")" +
                  std::string(60, 'q') +
                  R"("}, {"role": "assistant", "content": "a"}]})");
  bench.Write("all.jsonl", R"({"text": "1234567"})");
  for (const std::string name : {"late", "all"}) {
    const Words job = {"train_dataset=" + name + ".jsonl", "max_steps=2",
                       "learning_rate=1e-4"};
    const auto one = bench.Train(name, job);
    // With its end token, the text has eight tokens.
    EXPECT_EQ(one.at(0)["targets"], name == "all" ? 7 : 2);
    // Four ranks also have to share the two key heads.
    for (const std::string ranks : {"2", "4"}) {
      const auto many = bench.Train(
          name + ranks,
          job + Words{"nproc_per_node=" + ranks, "cp_size=" + ranks});
      EXPECT_EQ(Column(many, "targets"), Column(one, "targets"));
      for (const char* metric : {"lm loss", "grad-norm"}) {
        EXPECT_THAT(Column(many, metric),
                    Pointwise(DoubleNear(2e-4), Column(one, metric)));
      }
    }
  }
}

TEST(TrainingTest, SchedulesFollowTransformers) {
  const Workbench bench;
  const auto rates = [&](const std::string& name, const std::string& more) {
    return Column(
        bench.Train(name, {"learning_rate=0.004", "max_steps=5",
                           "lr_scheduler_config={name: " + name + more + "}"}),
        "learning-rate");
  };
  const auto near = [](const std::vector<double>& values) {
    return Pointwise(DoubleNear(1e-8), values);
  };
  EXPECT_THAT(rates("constant", ", warmup_steps: 2"),
              near({0, 0.002, 0.004, 0.004, 0.004}));
  EXPECT_THAT(rates("linear", ", warmup_ratio: 0.2"),
              near({0, 0.004, 0.003, 0.002, 0.001}));
  EXPECT_THAT(rates("cosine", ", warmup_steps: 1"),
              near({0, 0.004, 0.00341421, 0.002, 0.00058579}));
}

TEST(TrainingTest, EvaluatesOnScheduleAndAtTheEnd) {
  const Workbench bench;
  const auto steps = bench.Train(
      "a", Lora() + Words{"eval_dataset=chats.jsonl", "eval_steps=3"});
  std::vector<bool> evaluated;
  evaluated.reserve(steps.size());
  for (const auto& step : steps)
    evaluated.push_back(step.contains("eval loss"));
  EXPECT_THAT(evaluated, ElementsAre(false, false, true, true));
  EXPECT_NEAR(steps.at(3)["eval loss"], bench.Loss({"output_dir=a"}), 1e-9);
  EXPECT_GT(bench.Loss({"output_dir=a", "adapter=none"}),
            steps.at(3)["eval loss"]);
}

TEST(TrainingTest, RunYamlRepeatsTheRun) {
  const Workbench bench;
  const auto first = bench.Train("a", Lora());
  ASSERT_TRUE(
      Exited(bench.RunBare({"train", "a/run.yaml", "output_dir=b"}), 0));
  EXPECT_EQ(Column(bench.Metrics("b"), "grad-norm"),
            Column(first, "grad-norm"));
}

TEST(TrainingTest, DpoStartsAtLn2EvenFromAnAdapter) {
  const Workbench bench;
  bench.Train("sft", Lora() + Words{"peft_config.lora_dropout=0"});
  const auto steps =
      bench.Train("dpo",
                  {"train_dataset=pairs.jsonl",
                   "peft_config={name: lora, adapter_name_or_path: sft}"},
                  "dpo");
  EXPECT_NEAR(steps.at(0)["loss"], std::numbers::ln2, 1e-12);
  EXPECT_LT(steps.at(3)["loss"], 0.69);
}

TEST(TrainingTest, ALossThatIsNotFiniteStopsTheRun) {
  const Workbench bench;
  EXPECT_TRUE(Exited(bench.Run("train", {"output_dir=a", "learning_rate=1e37",
                                         "save_steps=1"}),
                     1, {"step 2", "learning_rate"}));
  EXPECT_FALSE(std::filesystem::exists(bench.Path("a/model.safetensors")));
  EXPECT_TRUE(std::filesystem::exists(bench.Path("a/checkpoint-1")));
}

TEST(TrainingTest, WeightsThatAreNotFiniteAreNeverSaved) {
  const Workbench bench;
  // The second step's loss is finite, and its update overflows.
  const Words job = {"output_dir=a", "learning_rate=1e300", "max_steps=2",
                     "lr_scheduler_config={warmup_steps: 1}"};
  EXPECT_TRUE(Exited(bench.Run("train", job), 1, {"is not finite"}));
  EXPECT_FALSE(std::filesystem::exists(bench.Path("a/model.safetensors")));
  EXPECT_TRUE(Exited(
      bench.Run("train", job + Words{"save_steps=1", "save_total_limit=1"}), 1,
      {"is not finite"}));
  EXPECT_EQ(bench.Loss({"model=a/checkpoint-1"}), bench.Loss({}));

  bench.Copy(Fixture("llama"), "nan");
  std::string weights = bench.Read("nan/model.safetensors");
  weights.replace(weights.size() - 2, 2, "\xff\xff");
  bench.Write("nan/model.safetensors", weights);
  EXPECT_TRUE(
      Exited(bench.Run("eval", {"model=nan", "eval_dataset=chats.jsonl"}), 1,
             {"Check the weights"}));
  for (const char* temperature : {"temperature=0", "temperature=1"}) {
    const Outcome answer =
        bench.Run("generate", {"model=nan", "prompt=1", temperature});
    EXPECT_TRUE(Exited(answer, 1, {"Check the weights"}));
    EXPECT_EQ(answer.out, "");
  }
}

TEST(TrainingTest, MemoryDoesNotGrowIn2000Steps) {
  Workbench bench;
  bench.set_prelude("echo $$ > pid");
  bench.Write("short.jsonl", R"({"text": "1"} {"text": "22"} {"text": "333"})");
  const auto child = bench.Start(
      Words{"train", "config.yaml", "output_dir=a", "max_steps=1000000",
            "train_dataset=short.jsonl", "micro_batch_size=1", "shuffle=false",
            "eval_dataset=short.jsonl", "eval_steps=50", "save_steps=50",
            "save_total_limit=1"} +
      Lora());
  const auto resident_after = [&](size_t steps) {
    AwaitSteps(bench, "a", steps, child);
    int64_t pages = 0;
    std::ifstream(
        absl::StrCat("/proc/", std::stoi(bench.Read("pid")), "/statm")) >>
        pages >> pages;
    return pages * getpagesize();
  };
  const int64_t early = resident_after(210);
  const int64_t late = resident_after(2210);
  child.Signal(SIGSTOP);
  ASSERT_GT(late, 0);
  RecordProperty("resident_growth", absl::StrCat(late - early, " of ", early));
  // The text of the metrics is 0.5 MiB of that, and a save reads it back.
  EXPECT_LT(late - early, 3 << 20);
  const auto steps = bench.Metrics("a");
  for (const char* metric :
       {"mem-allocated-bytes", "mem-max-allocated-bytes"}) {
    EXPECT_EQ(steps.at(2204)[metric], steps.at(5)[metric]);
  }
}

TEST(PlanTest, IsWithinATenthOfTheMeasuredPeak) {
  const Workbench bench;
  const Words kConfigs[] = {
      {},
      Lora(),
      Lora() + Words{"micro_batch_size=10"},
      Lora() +
          Words{"enable_activation_checkpointing=true", "micro_batch_size=5"},
      Lora() + Words{"quant_config=bnb", "model=" + Fixture("mistral")},
      {"model=" + Fixture("llama_tied"), "global_batch_size=6"},
      {"model=" + Fixture("qwen3"), "mtp_num_layers=1", "micro_batch_size=5"},
      {"peft_config={name: freeze, freeze_trainable_layers: 1}"},
      {"optim_config=muon", "micro_batch_size=5"},
      {"nproc_per_node=2"},
      {"nproc_per_node=3", "dist_config=ddp", "model=" + Fixture("llama_tied")},
      Lora() + Words{"nproc_per_node=2", "cp_size=2", "micro_batch_size=5"},
  };
  for (const Words& config : kConfigs) {
    SCOPED_TRACE(::testing::PrintToString(config));
    const Words job =
        config + Words{"max_steps=5", "overwrite_output_dir=true"};
    const double measured =
        bench.Train("a", job).at(4)["mem-max-allocated-bytes"];
    const double planned = bench.Run("plan", job + Words{"format=json"})
                               .lines()
                               .at(0)["peak_bytes"];
    EXPECT_NEAR(planned / measured, 1, 0.1);
  }
}

TEST(PlanTest, NeedsOnlyConfigJsonAndTrainRefusesWhatCannotFit) {
  const Workbench bench;
  bench.Write("70b/config.json", R"({
    "model_type": "llama", "hidden_size": 8192, "intermediate_size": 28672,
    "num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8,
    "vocab_size": 128256, "torch_dtype": "bfloat16"})");
  const auto plan =
      bench.RunBare({"plan", "model=70b", "world_size=64", "format=json"})
          .lines()
          .at(0);
  ASSERT_EQ(plan["units"].size(), 83);
  EXPECT_EQ(plan["units"][0]["name"], "model.embed_tokens");
  EXPECT_EQ(plan["units"][0]["bytes"], int64_t{4} * 128256 * 8192);
  // Weights, gradients and two moments of 70.55 billion parameters.
  EXPECT_GT(plan["peak_bytes"], 16 * 70.55e9 / 64);
  EXPECT_TRUE(plan["assumed_full_batches"]);

  bench.Write("70b/tokenizer.json",
              bench.Read(Fixture("llama") + "/tokenizer.json"));
  EXPECT_TRUE(Exited(bench.Run("train", {"model=70b", "init_config=random"}), 2,
                     {"The run needs", "peft_config=lora"}));
}

}  // namespace
}  // namespace temper
