// Task metrics, the best step, the model card and `init`, in the whole program.

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "cli/tests/trainer_testing.h"
#include "gmock/gmock.h"

namespace temper {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

std::vector<json> Lines(const Workbench& bench, const std::string& file) {
  return Outcome{.out = bench.Read(file)}.lines();
}

std::vector<int> StepsWith(const std::vector<json>& steps,
                           const std::string& metric) {
  std::vector<int> found;
  for (const json& step : steps) {
    if (step.contains(metric)) found.push_back(step.at("step"));
  }
  return found;
}

Words Command(const std::string& script) {
  return {"eval_dataset=chats.jsonl", "max_new_tokens=3",
          "eval_metrics=" + json::array({{{"name", "command"},
                                          {"command", {"sh", "-c", script}},
                                          {"timeout", 3}}})
                                .dump()};
}

// The model gets worse at the held-out row once it has learnt how a reply ends.
Words Overfitting(const Workbench& bench) {
  bench.Write("other.jsonl",
              R"({"instruction": "Count to 2.", "output": "one and two"})");
  return {"eval_dataset=other.jsonl", "eval_steps=1", "max_steps=12",
          "learning_rate=1e-2"};
}

int BestOf(const std::vector<json>& steps) {
  const std::vector<double> losses = Column(steps, "eval loss");
  return static_cast<int>(std::ranges::min_element(losses) - losses.begin()) +
         1;
}

TEST(MetricsTest, ScoreTheAnswersThatGenerateGives) {
  const Workbench bench;
  const Words job = {"eval_dataset=chats.jsonl", "max_new_tokens=40",
                     "eval_metrics=[exact_match, number]", "output_dir=a"};
  const auto steps = bench.Train(
      "a", job + Words{"max_steps=80", "learning_rate=5e-3",
                       "micro_batch_size=10", "eval_on_start=true"});
  EXPECT_THAT(StepsWith(steps, "eval exact_match"), ElementsAre(0, 80));
  EXPECT_EQ(steps.front()["eval exact_match"], 0);

  const Outcome outcome = bench.Run("eval", job + Words{"predictions=p.jsonl"});
  ASSERT_TRUE(Exited(outcome, 0, {"95% confidence interval"}));
  const json result = outcome.lines().at(0);
  const std::vector<json> predictions = Lines(bench, "p.jsonl");
  ASSERT_EQ(predictions.size(), 10);
  std::string prompts;
  for (const json& line : predictions) {
    prompts += json{{"messages", line["prompt"]}}.dump() + "\n";
  }
  bench.Write("prompts.jsonl", prompts);
  const std::vector<json> generated =
      bench.Run("generate", job + Words{"prompts=prompts.jsonl"}).lines();
  double right = 0;
  for (size_t i = 0; i < predictions.size(); ++i) {
    EXPECT_EQ(predictions[i]["answer"], generated.at(i)["generated_text"]);
    right += predictions[i]["answer"] == predictions[i]["reference"] ? 1 : 0;
  }
  EXPECT_GT(right, 0);
  EXPECT_EQ(result["exact_match"], right / 10);
  EXPECT_EQ(result["exact_match"], steps.back()["eval exact_match"]);
  EXPECT_LT(result["intervals"]["exact_match"][0], right / 10);
  EXPECT_GE(result["intervals"]["exact_match"][1], right / 10);
  EXPECT_EQ(bench.Run("eval", job + Words{"nproc_per_node=2"}).out,
            outcome.out);
}

TEST(MetricsTest, DoNotDependOnTheRanksNorChangeTheTraining) {
  for (const std::string method : {"null", "lora"}) {
    const Workbench bench;
    const Words job = {"peft_config=" + method, "global_batch_size=4",
                       "eval_size=3", "eval_steps=2", "max_new_tokens=8"};
    bench.Train("plain", job);
    bench.Train("one", job + Words{"predictions=one.jsonl"});
    bench.Train("two",
                job + Words{"predictions=two.jsonl", "nproc_per_node=2"});
    ExpectSameRun(bench, "plain", "one");
    ExpectSameRun(bench, "plain", "two");
    EXPECT_EQ(Lines(bench, "one.jsonl").size(), 3);
    EXPECT_EQ(bench.Read("one.jsonl"), bench.Read("two.jsonl"));
  }
}

TEST(MetricsTest, TheIntervalMayBeInEpochs) {
  const auto steps =
      Workbench().Train("a", {"eval_size=2", "eval_epochs=0.5", "max_steps=5"});
  EXPECT_THAT(StepsWith(steps, "eval loss"), ElementsAre(2, 4, 5));
}

TEST(MetricsTest, ATestSetMayHaveLongRowsNumbersAndGaps) {
  const Workbench bench;
  bench.Write("test.jsonl",
              R"({"question": "What is half of five?", "answer": 2.5}
{"question": "Why?", "answer": " "}
{"question": "And a third of six?", "answer": "2"})");
  const Outcome outcome =
      bench.Run("eval", {"eval_dataset=test.jsonl", "eval_metrics=[number]",
                         "max_new_tokens=2", "cutoff_len=8"});
  ASSERT_TRUE(Exited(outcome, 0, {"No loss is computed"}));
  EXPECT_EQ(outcome.lines().at(0)["rows"], 3);
  EXPECT_EQ(outcome.lines().at(0)["scored"]["number"], 2);
}

TEST(MetricsTest, ACommandGetsEachRowAndMayLeaveSomeOut) {
  const Workbench bench;
  const Outcome outcome =
      bench.Run("eval", Command(R"(while read -r line; do case "$line" in
          *"to 1."*) echo null;; *"to 2."*) echo 9;; *) echo 0;; esac; done)"));
  ASSERT_TRUE(Exited(outcome, 0, {"no score to 1 of 10"}));
  EXPECT_EQ(outcome.lines().at(0)["command"], 1);
}

TEST(MetricsTest, ACommandThatFailsHangsOrBabblesIsNamed) {
  const Workbench bench;
  for (const auto& [script, problem] :
       {std::pair{"read -r line; exit 3", "3 before it had answered"},
        {"exec sleep 1000", "timeout"},
        {"while read -r x; do echo 1; sleep .1; echo 0; sleep .1; done",
         "one line for each"},
        {"read -r line; echo Loading; cat > /dev/null", "printed 'Loading'"}}) {
    EXPECT_TRUE(Exited(bench.Run("eval", Command(script)), 1,
                       {"eval_metrics", "chats.jsonl", problem}));
  }
}

TEST(MetricsTest, MistakesAreRefusedBeforeTraining) {
  const Workbench bench;
  const std::string rows = "eval_dataset=chats.jsonl";
  bench.Write("rated.jsonl", R"({"prompt": "a", "scores": {"taste": 5}})");
  const std::pair<Words, const char*> mistakes[] = {
      {{"eval_metrics=[number]"}, "neither eval_dataset nor eval_size"},
      {{"load_best_model_at_end=true"}, "neither eval_dataset nor eval_size"},
      {{rows, "eval_metrics=[exact]"}, "exact_match"},
      {{rows, "eval_metrics=[{name: number, column: n}]"}, "column 'n'"},
      {{rows, "predictions=rated.jsonl"}, "holds something else"},
      {{rows, "metric_for_best_model=bleu"}, "expected one of eval loss"}};
  for (const auto& [words, message] : mistakes) {
    EXPECT_TRUE(Exited(bench.Run("train", words), 2, {message}));
  }
}

TEST(BestStepTest, BecomesTheResultAndOutlivesTheLimit) {
  const Workbench bench;
  const Words job = Overfitting(bench);
  EXPECT_TRUE(Exited(bench.Run("train", job + Words{"output_dir=last"}), 0,
                     {"warning: the run ended with eval loss"}));
  const int best = BestOf(bench.Metrics("last"));
  ASSERT_LT(best, 9);
  bench.Train("short", job + Words{absl::StrCat("max_steps=", best)});
  bench.Train("kept", job + Words{"load_best_model_at_end=true", "save_steps=1",
                                  "save_total_limit=2"});
  EXPECT_TRUE(bench.Read("kept/model.safetensors") ==
              bench.Read("short/model.safetensors"));
  for (int step = 1; step <= 12; ++step) {
    EXPECT_EQ(fs::exists(bench.Path(absl::StrCat("kept/checkpoint-", step))),
              step == best || step == 12)
        << step;
  }
  EXPECT_THAT(bench.RunBare({"report", "kept"}).out,
              HasSubstr(absl::StrCat("<td>", best, "</td>")));
}

TEST(BestStepTest, PatienceRunsOutAtTheSameStepAfterAResume) {
  const Workbench bench;
  const Words job =
      Overfitting(bench) + Words{"early_stopping_patience=3", "save_steps=1",
                                 "load_best_model_at_end=true",
                                 "global_batch_size=2", "micro_batch_size=1"};
  EXPECT_TRUE(Exited(bench.Run("train", job + Words{"output_dir=whole"}), 0,
                     {"Stopped early"}));
  const std::vector<json> steps = bench.Metrics("whole");
  const int best = BestOf(steps);
  EXPECT_EQ(steps.size(), best + 3);
  for (const int step : {best, best + 2, best + 3}) {
    const std::string name = absl::StrCat("from", step);
    bench.Train(
        name, job + Words{absl::StrCat(
                              "resume_from_checkpoint=whole/checkpoint-", step),
                          "nproc_per_node=2"});
    ExpectSameRun(bench, "whole", name);
  }
  const Words again =
      job + Words{"resume_from_checkpoint=auto", "output_dir=whole"};
  EXPECT_TRUE(Exited(bench.Run("train", again), 0, {"already finished"}));
  EXPECT_GT(
      bench.Train("whole", again + Words{"early_stopping_patience=4"}).size(),
      steps.size());
}

TEST(ModelCardTest, DescribesAResultAndItsMergeWithoutPaths) {
  const Workbench bench;
  const Words job = {"peft_config=lora", "eval_size=2", "eval_on_start=true",
                     "output_dir=a"};
  bench.Train("a", job);
  ASSERT_TRUE(
      Exited(bench.Run("merge", job + Words{"peft_config.export_dir=m"}), 0));
  for (const auto& [folder, library] :
       {std::pair{"a", "peft"}, {"m", "transformers"}}) {
    const std::string card = bench.Read(absl::StrCat(folder, "/README.md"));
    EXPECT_TRUE(card.starts_with(absl::StrCat("---\nlibrary_name: ", library)));
    for (const char* part : {"`llama`", "`chats.jsonl`", "| `loss` |",
                             "| `learning_rate` | `0.001` |"}) {
      EXPECT_THAT(card, HasSubstr(part));
    }
    EXPECT_THAT(card, Not(HasSubstr("testdata")));
  }
}

TEST(ModelCardTest, AnEditedCardStays) {
  const Workbench bench;
  const Words job = {"save_steps=2", "resume_from_checkpoint=auto",
                     "output_dir=a"};
  bench.Train("a", job);
  bench.Train("a", job + Words{"max_steps=6"});
  const std::string card = bench.Read("a/README.md");
  EXPECT_THAT(card, HasSubstr("for 6 steps"));
  bench.Write("a/README.md", "My notes.\n" + card);
  EXPECT_TRUE(Exited(bench.Run("train", job + Words{"max_steps=8"}), 0,
                     {"no model card was written"}));
  EXPECT_EQ(bench.Read("a/README.md"), "My notes.\n" + card);
}

TEST(InitTest, WritesAConfigThatItsFirstLineRuns) {
  for (const auto& [data, command] :
       {std::pair{"chats.jsonl", "train"}, {"pairs.jsonl", "dpo"}}) {
    const Workbench bench;
    const Outcome init = bench.RunBare({"init", "model=" + Fixture("llama"),
                                        absl::StrCat("train_dataset=", data),
                                        "threads=1", "peft_config.r=4"});
    ASSERT_TRUE(Exited(init, 0));
    EXPECT_THAT(init.out, HasSubstr(absl::StrCat(" ", command, " job.yaml\n")));
    EXPECT_THAT(init.out, HasSubstr("{name: lora, r: 4,"));
    bench.Write("job.yaml", init.out);
    EXPECT_TRUE(Exited(bench.RunBare({command, "job.yaml"}), 0,
                       {"The result is step"}));
    EXPECT_TRUE(Exited(bench.RunBare({"eval", "job.yaml"}), 0));
  }
}

TEST(InitTest, ConvertsAConfigThatTrainRefuses) {
  const Workbench bench;
  bench.Write("theirs.yml", "base_model: " + Fixture("llama") + R"(
datasets: [{path: chats.jsonl, type: chat_template}]
learning_rate: 0.001
sequence_len: 128
)");
  EXPECT_TRUE(
      Exited(bench.RunBare({"train", "theirs.yml"}), 2, {"init from="}));
  const Outcome init = bench.RunBare({"init", "threads=1", "from=theirs.yml"});
  ASSERT_TRUE(Exited(init, 0));
  bench.Write("ours.yaml", init.out);
  EXPECT_TRUE(Exited(bench.RunBare({"train", "ours.yaml"}), 0));
  EXPECT_TRUE(Exited(bench.RunBare({"init", "from=theirs.yml", "thread=1"}), 2,
                     {"threads"}));
}

TEST(InitTest, AsksWhatLabelsAreFor) {
  const Workbench bench;
  bench.Write("rows.csv", "text,label\nGood.,up\nBad.,down\nFine.,up\n");
  const Words init = {"init", "model=" + Fixture("llama"),
                      "train_dataset=rows.csv"};
  EXPECT_TRUE(Exited(bench.RunBare(init), 2, {"model_class=cls"}));
  bench.Write("job.yaml", bench.RunBare(init + Words{"model_class=cls"}).out);
  EXPECT_TRUE(Exited(bench.RunBare({"train", "job.yaml", "threads=1"}), 0));
}

TEST(InitTest, TrainPointsToItOnALikelyMistake) {
  const Workbench bench;
  const Words job = {"max_steps=50", "learning_rate=1e-4"};
  EXPECT_THAT(bench.Run("train", job + Words{"output_dir=a"}).err,
              HasSubstr(" init model="));
  EXPECT_THAT(
      bench.Run("train", job + Words{"output_dir=b", "peft_config=lora"}).err,
      Not(HasSubstr(" init model=")));
}

}  // namespace
}  // namespace temper
