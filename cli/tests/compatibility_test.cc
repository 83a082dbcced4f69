// The two promises of docs/compatibility.md, for each release that
// regression/compatibility/releases holds. If this fails, mend the code, never
// a sample.

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/testing.h"
#include "cli/tests/trainer_testing.h"
#include "io/file.h"
#include "io/safetensors.h"
#include "regression/compare.h"
#include "regression/run_folder.h"

namespace temper {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using ::testing::DoubleNear;
using ::testing::Pointwise;

// A later release may round differently.
constexpr double kTolerance = 1e-4;

// Returns the headings and keys of the reference, each under its headings.
std::set<std::string> Keys(const std::string& markdown) {
  std::set<std::string> keys;
  std::string section;
  std::string plugin;
  for (const std::string_view line : absl::StrSplit(markdown, '\n')) {
    std::string_view key;
    if (line.starts_with("## ")) {
      section = line;
      plugin.clear();
    } else if (line.starts_with("### ")) {
      plugin = line;
    } else if (line.starts_with("| `")) {
      key = line.substr(3, line.find('`', 3) - 3);
    }
    keys.insert(absl::StrCat(section, " ", plugin, " ", key));
  }
  return keys;
}

void ExpectFields(const json& object, const Words& fields) {
  for (const std::string& field : fields) {
    EXPECT_TRUE(object.contains(field)) << field << " is not in " << object;
  }
}

class ReleaseTest : public ::testing::TestWithParam<fs::path> {
 protected:
  ReleaseTest() { bench_.Copy(fs::absolute(GetParam()), ""); }

  bool IsFirstRelease() const { return GetParam().filename() == "0.1.0"; }

  json FirstLine(const Words& words) const {
    const Outcome outcome = bench_.RunBare(words);
    EXPECT_TRUE(Exited(outcome, 0));
    return outcome.lines().at(0);
  }

  void ExpectLikeStored(const std::string& run,
                        const std::string& stored) const {
    const std::vector<json> steps = bench_.Metrics(run);
    const std::vector<json> expected = bench_.Metrics(stored);
    for (const auto& [name, value] : expected.at(0).items()) {
      ExpectFields(steps.back(), {name});
      if (name == "iteration-time" || name == "num-zeros" ||
          name.starts_with("mem-"))
        continue;
      EXPECT_THAT(Column(steps, name),
                  Pointwise(DoubleNear(kTolerance), Column(expected, name)))
          << name;
    }
    for (const auto& [name, value] : expected.back().items()) {
      if (!name.starts_with("eval ")) continue;
      EXPECT_NEAR(steps.back().at(name), value, kTolerance) << name;
    }
    for (const fs::path& file : Must(io::ListFolder(bench_.Path(stored)))) {
      const fs::path twin = bench_.Path(run) / file.filename();
      EXPECT_TRUE(io::IsFolder(file) || io::IsFile(twin)) << twin;
      if (file.extension() != ".safetensors") continue;
      const auto old = Must(io::TensorFiles::Open(file));
      const auto now = Must(io::TensorFiles::Open(twin));
      for (const auto& [name, tensor] : old.tensors()) {
        EXPECT_THAT(Floats(Must(now.Get(name)).bytes),
                    Pointwise(::testing::FloatNear(10 * kTolerance),
                              Floats(tensor.bytes)))
            << name;
      }
    }
  }

  Workbench bench_;
};

TEST_P(ReleaseTest, ItsKeysAndPluginsRemain) {
  const std::set<std::string> now =
      Keys(bench_.RunBare({"plugins", "format=markdown"}).out);
  const std::set<std::string> then = Keys(bench_.Read("keys.txt"));
  EXPECT_GT(then.size(), 200);
  for (const std::string& key : then) EXPECT_TRUE(now.contains(key)) << key;
}

TEST_P(ReleaseTest, ItsCommandsAndTheirFieldsRemain) {
  for (const char* command : {"train", "sft", "dpo", "rm", "chat", "report"}) {
    EXPECT_TRUE(Exited(bench_.RunBare({command, "--help"}), 0));
  }
  const std::string run = "lora/run.yaml";
  ExpectFields(FirstLine({"eval", run}), {"lm loss", "targets", "rows"});
  ExpectFields(
      FirstLine({"generate", run, "prompt=a", "max_new_tokens=1"}),
      {"prompt_tokens", "generated_tokens", "logprobs", "generated_text"});
  ExpectFields(FirstLine({"merge", run, "peft_config.export_dir=merged"}),
               {"export_dir", "dtype", "merge_base", "max_logit_difference"});
  const json batch = FirstLine({"batches", run});
  ExpectFields(batch, {"step", "rank"});
  ExpectFields(batch.at("rows").at(0), {"id", "input_ids", "labels"});
  const json plan = FirstLine({"plan", run, "format=json"});
  ExpectFields(plan, {"peak_bytes"});
  ExpectFields(plan.at("units").at(0), {"name", "bytes"});
  if (IsFirstRelease()) return;

  for (const char* command : {"init", "serve", "export", "distill"}) {
    EXPECT_TRUE(Exited(bench_.RunBare({command, "--help"}), 0));
  }
  ExpectFields(plan, {"cache_bytes", "packed_bytes", "pass_tokens"});
  ExpectFields(FirstLine({"eval", "grpo/run.yaml"}),
               {"exact_match", "intervals", "scored"});
  ExpectFields(FirstLine({"eval", "classifier/run.yaml"}), {"accuracy", "f1"});
  EXPECT_THAT(bench_.RunBare({"report", "grpo"}).out,
              ::testing::HasSubstr("reward-std"));
}

TEST_P(ReleaseTest, ItsRunsRepeatResumeAndAreKnownAsFinished) {
  Words runs = {"full", "lora", "dpo"};
  if (!IsFirstRelease()) runs = runs + Words{"classifier", "grpo"};
  for (const std::string& run : runs) {
    SCOPED_TRACE(run);
    const Words job = {run == "dpo" || run == "grpo" ? run : "train",
                       run + "/run.yaml"};
    ASSERT_TRUE(
        Exited(bench_.RunBare(job + Words{"output_dir=again-" + run}), 0));
    ExpectLikeStored("again-" + run, run);
    ASSERT_TRUE(Exited(bench_.RunBare(job + Words{"output_dir=resumed-" + run,
                                                  "resume_from_checkpoint=" +
                                                      run + "/checkpoint-3"}),
                       0, {"Resuming"}));
    ExpectLikeStored("resumed-" + run, run);
    EXPECT_TRUE(
        Exited(bench_.RunBare(job + Words{"resume_from_checkpoint=auto"}), 0,
               {"already finished"}));
  }
}

TEST(Release010Test, ARunWhoseRowsWereCorrectedResumesWithANotice) {
  const Workbench bench;
  bench.Copy(fs::absolute("regression/compatibility/releases/0.1.0"), "");
  const std::string rows = bench.Read("chats.jsonl");
  const auto resume = [&](const std::string& reply, const std::string& from) {
    bench.Write("chats.jsonl",
                absl::StrReplaceAll(rows, {{R"(at the station.")", reply}}));
    return bench.RunBare({"train", "lora/run.yaml", "max_steps=6",
                          "output_dir=after-" + from,
                          "resume_from_checkpoint=" + from + "/checkpoint-" +
                              (from == "lora" ? "3" : "6")});
  };
  EXPECT_TRUE(Exited(resume(R"(gone.")", "lora"), 2, {"has other content"}));
  // That release ignored the flag, so it stored the same checkpoint with it.
  EXPECT_TRUE(
      Exited(resume(R"(at the station.", "train": false)", "lora"), 0,
             {"Temper 0.1.0 began this run", "train: false", "Resuming"}));
  // Later checkpoints are compared in full again.
  EXPECT_TRUE(Exited(
      resume(R"(gone.", "train": true}, {"role": "user", "content": "?"}, )"
             R"({"role": "assistant", "content": "a", "train": false)",
             "after-lora"),
      2, {"has other content"}));
}

TEST_P(ReleaseTest, ItsModelAdapterMetricsAndGoldenFileOpen) {
  for (const std::string run : {"full", "lora"}) {
    EXPECT_NEAR(FirstLine({"eval", "model=" + run, "eval_dataset=chats.jsonl",
                           "bf16=false"})["lm loss"],
                bench_.Metrics(run).back()["eval loss"], kTolerance);
  }
  EXPECT_THAT(bench_.RunBare({"report", "full", "dpo"}).out,
              ::testing::HasSubstr("mtp_1 loss"));

  const auto golden = Must(
      regression::ReadResults(bench_.Path("case/golden_values.yaml"), true));
  const regression::Checks checks = {
      {"lm loss"},
      {"eval loss"},
      {"grad-norm"},
      {regression::kWeightsChecksum, regression::Rule::kChecksum}};
  for (const std::string run : {"lora", "full"}) {
    const regression::Report report = regression::Compare(
        golden, Must(regression::ReadResults(bench_.Path(run), true)), checks);
    EXPECT_EQ(report.passed(), run == "lora") << report.ToText();
  }
}

TEST_P(ReleaseTest, ALaterVersionOfEachFileIsRefusedAndKept) {
  const Words resume = {"train", "lora/run.yaml",
                        "resume_from_checkpoint=auto"};
  struct Case {
    std::string file;
    std::string key;
    Words use;
  };
  const Case kCases[] = {
      {"lora/checkpoint-3/checkpoint.json", R"("format_version": )", resume},
      {"lora/finished.json", R"("format_version": )", resume},
      {"lora/run.yaml", "config_version: ", resume},
      {"lora/run.yaml", "config_version: ", {"report", "lora"}},
      {"base/config.json", R"("temper_format_version": )", resume},
      {"lora/adapter_model.safetensors",
       R"("temper_format_version":")",
       {"eval", "lora/run.yaml"}}};
  for (const auto& [file, key, use] : kCases) {
    const std::string stored = bench_.Read(file);
    std::string later = stored;
    later.at(later.find(key) + key.size()) = '9';
    if (file.ends_with(".yaml")) later += "a_later_key: 1\n";
    bench_.Write(file, later);
    EXPECT_TRUE(
        Exited(bench_.RunBare(use), 2, {"version is 9", "Use a newer one"}))
        << file;
    EXPECT_TRUE(bench_.Read(file) == later);
    bench_.Write(file, stored);
  }
  bench_.Write("golden.yaml", "format_version: 9\n");
  EXPECT_TRUE(Refused(regression::ReadResults(bench_.Path("golden.yaml"), true),
                      {"format_version"}));
}

INSTANTIATE_TEST_SUITE_P(Releases, ReleaseTest,
                         ::testing::ValuesIn(Must(io::ListFolder(
                             "regression/compatibility/releases"))));

}  // namespace
}  // namespace temper
