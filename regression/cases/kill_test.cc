// A run that SIGKILL ends at any moment must resume to the unbroken run's bits.

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <string>

#include "absl/time/clock.h"
#include "base/random.h"
#include "base/testing.h"
#include "gtest/gtest.h"
#include "io/file.h"
#include "regression/child_process.h"
#include "regression/compare.h"
#include "regression/run_folder.h"

namespace temper::regression {
namespace {

namespace fs = std::filesystem;

constexpr int kKills = 20;
constexpr int64_t kSteps = 48;
constexpr char kConfig[] = R"(
model: models/testdata/llama
train_dataset: regression/cases/data/chats.jsonl
eval_dataset: regression/cases/data/held_out.jsonl
peft_config: {name: lora, lora_dropout: 0.2}
lr_scheduler_config: {name: cosine, warmup_steps: 3}
learning_rate: 1e-2
max_steps: 48
micro_batch_size: 2
global_batch_size: 4
eval_steps: 5
save_steps: 3
save_total_limit: 1
resume_from_checkpoint: auto
bf16: false
threads: 1
)";

class Job {
 public:
  Job() { WriteTestFile(folder_ / "config.yaml", kConfig); }

  fs::path output() const { return folder_ / "output"; }
  std::string errors() const { return Must(io::ReadFile(folder_ / "errors")); }

  ChildProcess Start() const {
    return Must(ChildProcess::Start({
        .argv = {fs::absolute("tools/trainer"), "train",
                 folder_ / "config.yaml", "output_dir=" + output().string()},
        .working_dir = fs::current_path(),
        .output = folder_ / "printed",
        .errors = folder_ / "errors",
    }));
  }

  int64_t LoggedSteps() const {
    return std::ranges::count(
        io::ReadFile(output() / "metrics.jsonl").value_or(""), '\n');
  }

  // A checkpoint is staged in a hidden folder.
  bool IsSaving() const {
    const auto entries = io::ListFolder(output());
    return entries.ok() &&
           std::ranges::any_of(*entries, [](const fs::path& entry) {
             return entry.filename().string().starts_with('.') &&
                    io::IsFolder(entry);
           });
  }

 private:
  fs::path folder_ = ScratchDir();
};

template <typename Condition>
void Await(const ChildProcess& child, Condition condition) {
  while (!child.HasEnded() && !condition()) {
    absl::SleepFor(absl::Microseconds(300));
  }
}

// Moments take turns: in a step, in a save, in a step, in a save, and while
// starting. The last falls after the last step.
void AwaitMoment(const Job& job, const ChildProcess& child, int kill,
                 absl::Duration start_up, Random& random) {
  if (kill % 5 == 3) {
    absl::SleepFor(start_up * random.Uniform());
    return;
  }
  const int64_t step =
      kill == kKills - 1 ? kSteps : job.LoggedSteps() + 1 + random.Below(2);
  Await(child, [&] { return job.LoggedSteps() >= step; });
  if (kill % 5 == 0 || kill % 5 == 2) {
    Await(child, [&] { return job.IsSaving(); });
  }
  absl::SleepFor(absl::Milliseconds(3) * random.Uniform());
}

void ExpectSameRun(const Job& unbroken, const Job& job) {
  const Checks checks = {{"lm loss"},
                         {"eval loss"},
                         {"grad-norm"},
                         {"learning-rate"},
                         {kWeightsChecksum, Rule::kChecksum}};
  const Report report = Compare(Must(ReadResults(unbroken.output(), true)),
                                Must(ReadResults(job.output(), true)), checks);
  EXPECT_TRUE(report.passed()) << report.ToText();
  EXPECT_EQ(job.LoggedSteps(), kSteps);
  EXPECT_FALSE(job.IsSaving());
}

TEST(KillTest, ResumesToTheBitsOfAnUnbrokenRun) {
  const Job unbroken;
  const absl::Time start = absl::Now();
  ChildProcess first = unbroken.Start();
  Await(first, [&] { return unbroken.LoggedSteps() > 0; });
  const absl::Duration start_up = absl::Now() - start;
  ASSERT_EQ(first.Wait(), 0) << unbroken.errors();

  Random random{RandomKey(4)};
  Job job;
  int in_saves = 0;
  for (int kill = 0, tries = 0; kill < kKills; ++tries) {
    ASSERT_LT(tries, 3 * kKills) << "runs keep ending before they are killed";
    ChildProcess child = job.Start();
    AwaitMoment(job, child, kill, start_up, random);
    child.Signal(SIGKILL);
    const int status = child.Wait();
    if (status == 0) {
      // The run finished first, so this moment is tried on a new one.
      ExpectSameRun(unbroken, job);
      job = Job();
      continue;
    }
    ASSERT_EQ(status, 128 + SIGKILL) << job.errors();
    in_saves += kill % 5 != 3 && job.IsSaving() ? 1 : 0;
    ++kill;
  }
  ASSERT_EQ(job.Start().Wait(), 0) << job.errors();
  ExpectSameRun(unbroken, job);
  RecordProperty("kills_in_saves", in_saves);
  EXPECT_GT(in_saves, 0);
}

}  // namespace
}  // namespace temper::regression
