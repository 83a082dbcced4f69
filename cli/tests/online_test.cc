// `grpo` and `distill` in the whole program. tools/peer/check_online.py holds
// their losses against TRL's.

#include <csignal>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "cli/tests/trainer_testing.h"
#include "gmock/gmock.h"

namespace temper {
namespace {

using nlohmann::json;
using ::testing::Contains;
using ::testing::Each;
using ::testing::Gt;
using ::testing::HasSubstr;

// About half of a random model's answers get the reward.
Words Grpo() {
  return {"rewards=[{name: regex, pattern: '[a-f]'}]", "num_generations=4",
          "max_completion_length=8", "global_batch_size=3", "temperature=0.9"};
}

Words Distill() {
  return {"teacher_model=" + Fixture("qwen3"), "max_completion_length=8",
          "global_batch_size=4"};
}

std::string Rewards(const std::string& script) {
  return "rewards=" +
         json::array({{{"name", "command"}, {"command", {"sh", "-c", script}}}})
             .dump();
}

TEST(GrpoTest, TrainingReadsTheProbabilitiesThatSamplingGave) {
  const Workbench bench;
  const Words variants[] = {
      {"peft_config={name: lora, lora_dropout: 0.3}", "bf16=true"},
      {"peft_config={name: lora, use_dora: true}", "top_k=20"},
      {"peft_config=lora", "quant_config=bnb", "model=" + Fixture("qwen3")},
      {"peft_config=lora", "quant_config=int8"},
      {"model=" + Fixture("qwen3_5"), "bf16=true"},
      {"model=" + Fixture("gemma4")},
      {"model=" + Fixture("qwen3_moe"),
       "enable_activation_checkpointing=true"}};
  for (int run = 0; const Words& variant : variants) {
    SCOPED_TRACE(run);
    const auto steps =
        bench.Train(absl::StrCat("run", run++), Grpo() + variant, "grpo");
    ASSERT_EQ(steps.size(), 4);
    EXPECT_THAT(Column(steps, "logprob-gap"), Each(0));
    EXPECT_THAT(Column(steps, "targets"), Contains(Gt(0)).Times(Gt(2)));
  }
}

TEST(GrpoTest, RanksThreadsAndAResumeBetweenIterationsChangeNoBit) {
  for (const std::string method : {"null", "lora"}) {
    const Workbench bench;
    const Words job = Grpo() + Words{"peft_config=" + method, "beta=0.1",
                                     "num_iterations=2", "save_steps=1"};
    const auto steps = bench.Train("one", job, "grpo");
    EXPECT_EQ(steps.at(0)["kl"], 0);
    EXPECT_GT(steps.at(3)["kl"], 0);
    const Words variants[] = {
        {"threads=2"},
        {"nproc_per_node=2"},
        {"resume_from_checkpoint=one/checkpoint-2"},
        {"resume_from_checkpoint=one/checkpoint-1", "nproc_per_node=3"}};
    for (int run = 0; const Words& variant : variants) {
      const std::string name = absl::StrCat("run", run++);
      SCOPED_TRACE(name);
      EXPECT_THAT(
          Column(bench.Train(name, job + variant, "grpo"), "logprob-gap"),
          Each(0));
      ExpectSameRun(bench, "one", name, "loss");
    }
  }
}

TEST(GrpoTest, AKilledRunGoesOnWithTheSameBits) {
  const Workbench bench;
  const Words job = Grpo() + Words{"peft_config=lora", "save_steps=2",
                                   "resume_from_checkpoint=auto"};
  auto child = bench.Start(
      Words{"grpo", "config.yaml", "output_dir=a", "max_steps=1000000"} + job);
  AwaitSteps(bench, "a", 5, child);
  child.Signal(SIGKILL);
  child.Wait();
  const Words end = {absl::StrCat(
      "max_steps=",
      std::ranges::count(bench.Read("a/metrics.jsonl"), '\n') + 2)};
  bench.Train("a", job + end, "grpo");
  bench.Train("whole", job + end, "grpo");
  ExpectSameRun(bench, "whole", "a", "loss");
}

TEST(GrpoTest, EqualRewardsCostNoPassAndAreWarnedOf) {
  const Workbench bench;
  EXPECT_TRUE(Exited(
      bench.Run("grpo", Grpo() + Words{"rewards=[{name: regex, pattern: ''}]",
                                       "global_batch_size=10", "max_steps=7",
                                       "output_dir=a"}),
      0, {"all answers got the same reward"}));
  EXPECT_THAT(Column(bench.Metrics("a"), "tokens"), Each(0));
  EXPECT_THAT(Column(bench.Metrics("a"), "zero-std-groups"), Each(1));
}

TEST(GrpoTest, AFailingRewardStopsTheRunAfterASave) {
  for (const std::string ranks : {"1", "2"}) {
    const Workbench bench;
    const Words job = Grpo() + Words{"output_dir=a", "nproc_per_node=" + ranks,
                                     "resume_from_checkpoint=auto"};
    const auto answering = [](int count) {
      return Words{
          Rewards(absl::StrCat("for i in $(seq ", count,
                               "); do read -r x && echo $((i % 3)); done"))};
    };
    EXPECT_TRUE(Exited(bench.Run("grpo", job + answering(26)), 1,
                       {"rewards", "before it had answered"}));
    EXPECT_TRUE(std::filesystem::exists(bench.Path("a/checkpoint-2")));
    EXPECT_EQ(bench.Train("a", job + answering(100), "grpo").size(), 4);
  }
}

TEST(GrpoTest, TakesBarePromptsAndShowsWhatItLearns) {
  const Workbench bench;
  std::string rows;
  for (int i = 0; i < 8; ++i) {
    rows += json{{"prompt", absl::StrCat("<b>Say ", i)}}.dump() + "\n";
  }
  bench.Write("prompts.jsonl", rows);
  const Words job = Grpo() + Words{"train_dataset=prompts.jsonl", "eval_size=2",
                                   "eval_on_start=true", "output_dir=a"};
  const auto steps = bench.Train("a", job, "grpo");
  EXPECT_EQ(
      bench.Run("eval", job + Words{"temperature=0"}).lines().at(0).at("regex"),
      steps.back().at("eval regex"));
  const std::string page = bench.RunBare({"report", "a"}).out;
  for (const char* part :
       {"Reward", "Sampled answers", "Before tuning", "<div>&lt;b&gt;Say "}) {
    EXPECT_THAT(page, HasSubstr(part));
  }
  EXPECT_THAT(bench.Run("batches", job + Words{"format=text"}).out,
              HasSubstr("<b>Say "));
  const auto cache = [&](const std::string& length) {
    return bench.Run("plan", job + Words{"format=json", length})
        .lines()
        .at(0)
        .at("cache_bytes");
  };
  EXPECT_GT(cache("max_completion_length=512"),
            cache("max_completion_length=8"));
}

TEST(GrpoTest, EvaluatesTheWeightedRewardOnTheRowsThatDpoHoldsOut) {
  const Workbench bench;
  std::string pairs;
  for (int i = 0; i < 20; ++i) {
    pairs += json{{"instruction", absl::StrCat("Say ", i)},
                  {"chosen", "Yes."},
                  {"rejected", "No."}}
                 .dump() +
             "\n";
  }
  bench.Write("pairs.jsonl", pairs);
  const Words rows = {"train_dataset=pairs.jsonl", "eval_size=5", "max_steps=1",
                      "max_new_tokens=8"};
  bench.Train("dpo", rows + Words{"predictions=dpo.jsonl"}, "dpo");
  EXPECT_TRUE(Exited(
      bench.Run(
          "grpo",
          Grpo() + rows +
              Words{"rewards=[{name: regex, pattern: '', weight: -2}]",
                    "predictions=grpo.jsonl", "load_best_model_at_end=true"}),
      0, {"whose eval reward of -2.0000"}));
  const auto ids = [&](const char* file) {
    json found;
    for (const json& line : Outcome{.out = bench.Read(file)}.lines())
      found.push_back(line.at("id"));
    return found;
  };
  EXPECT_EQ(ids("grpo.jsonl"), ids("dpo.jsonl"));
}

TEST(GrpoTest, OtherRewardsScoreTheStoredSamplesAgain) {
  const Workbench bench;
  const Words job =
      Grpo() + Words{"num_iterations=2", "save_steps=1", "max_steps=2"};
  bench.Train("a", job, "grpo");
  const auto steps = bench.Train(
      "b",
      job + Words{"resume_from_checkpoint=a/checkpoint-1",
                  "rewards=[{name: regex, pattern: '', weight: 3}]"},
      "grpo");
  EXPECT_EQ(steps.at(1).at("reward"), 3);
}

TEST(DistillTest, RanksAndAResumeChangeNoBit) {
  for (const Words& variant :
       {Words{"peft_config=lora", "teacher_quant_config=bnb"},
        Words{"lmbda=0", "beta=0.5"}}) {
    const Workbench bench;
    const Words job =
        Distill() + variant + Words{"eval_size=2", "save_steps=2"};
    const auto one = bench.Train("one", job, "distill");
    const auto two =
        bench.Train("two",
                    job + Words{"nproc_per_node=2",
                                "resume_from_checkpoint=one/checkpoint-2"},
                    "distill");
    ExpectSameRun(bench, "one", "two", "loss");
    EXPECT_EQ(one.at(3).at("eval loss"), two.at(3).at("eval loss"));
  }
}

TEST(DistillTest, AModelHasNothingToLearnFromItself) {
  const Workbench bench;
  const auto steps = bench.Train(
      "a",
      Distill() + Words{"teacher_model=" + Fixture("llama"), "max_steps=1"},
      "distill");
  EXPECT_NEAR(steps.at(0).at("loss"), 0, 1e-6);
}

TEST(DistillTest, AnotherVocabularyIsRefusedBeforeAnyWeightIsRead) {
  const Workbench bench;
  bench.Copy(Fixture("qwen3"), "teacher");
  bench.Write("teacher/model.safetensors", "not weights");
  json tokenizer = json::parse(bench.Read("teacher/tokenizer.json"));
  std::swap(tokenizer["model"]["vocab"]["x"], tokenizer["model"]["vocab"]["y"]);
  bench.Write("teacher/tokenizer.json", tokenizer.dump());
  const Words job = Distill() + Words{"teacher_model=teacher"};
  EXPECT_TRUE(
      Exited(bench.Run("distill", job), 2, {"is 'y', and the model's 'x'"}));
  bench.Patch("teacher/config.json", {{"vocab_size", 400}});
  EXPECT_TRUE(Exited(bench.Run("distill", job), 2, {"vocab_size is 400"}));
}

TEST(OnlineTest, EachCommandRefusesTheOthersKeys) {
  const Workbench bench;
  EXPECT_TRUE(Exited(bench.Run("grpo"), 2, {"rewards is empty"}));
  EXPECT_TRUE(Exited(bench.Run("distill"), 2, {"teacher_model is not set"}));
  EXPECT_TRUE(Exited(bench.Run("train", Grpo()), 2, {"rewards is for `grpo`"}));
  EXPECT_TRUE(Exited(bench.Run("train", Distill()), 2, {"is for `distill`"}));
}

}  // namespace
}  // namespace temper
