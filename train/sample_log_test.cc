#include "train/sample_log.h"

#include <set>

#include "absl/strings/str_split.h"
#include "base/testing.h"
#include "checkpoint/file_names.h"
#include "gmock/gmock.h"
#include "io/file.h"
#include "io/json.h"

namespace temper::train {
namespace {

std::set<int64_t> StepsIn(const std::filesystem::path& folder) {
  std::set<int64_t> steps;
  const std::string text =
      Must(io::ReadFile(folder / checkpoint::kSamplesFile));
  for (const auto line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    steps.insert(Must(io::ParseJson(line, "")).at("step").get<int64_t>());
  }
  return steps;
}

TEST(SampleLogTest, StaysSmallAndKeepsTheStepsThatMatter) {
  const std::filesystem::path folder = ScratchDir();
  SampleLog log = Must(SampleLog::Open(folder, 0));
  const std::vector<io::Json> answers(20, {{"answer", std::string(5000, 'x')}});
  for (int step = 0; step <= 80; ++step) {
    ASSERT_TRUE(log.Add("eval", step, answers, 37).ok());
  }
  EXPECT_THAT(StepsIn(folder), testing::IsSupersetOf({0, 37, 80}));
  EXPECT_LT(std::filesystem::file_size(folder / checkpoint::kSamplesFile),
            600'000);

  Must(SampleLog::Open(folder, 37));
  EXPECT_EQ(*StepsIn(folder).rbegin(), 37);
}

TEST(SampleLogTest, LeavesAUsersFileOfThatNameAlone) {
  const std::filesystem::path file = ScratchDir() / checkpoint::kSamplesFile;
  WriteTestFile(file, "mine\n");
  SampleLog log = Must(SampleLog::Open(file.parent_path(), 0));
  ASSERT_TRUE(log.Add("eval", 1, {io::Json{{"answer", "x"}}}).ok());
  EXPECT_EQ(Must(io::ReadFile(file)), "mine\n");
}

}  // namespace
}  // namespace temper::train
