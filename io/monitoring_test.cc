// What shows a job while it runs: progress lines and TensorBoard's events.

#include "absl/crc/crc32c.h"
#include "base/testing.h"
#include "io/file.h"
#include "io/progress.h"
#include "io/tensorboard.h"

namespace temper::io {
namespace {

using std::string_literals::operator""s;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;

TEST(ProgressTest, ShowsCountsRatesAndTimes) {
  const ProgressOptions steps = {.label = "Training", .total = 3000};
  EXPECT_EQ(ProgressLine(steps, 0, "", 0, {}), "Training  0/3,000");
  EXPECT_EQ(ProgressLine(steps, 1000, "loss 1.8", 21, {}),
            "Training  1,000/3,000  loss 1.8  0:42 left");
  EXPECT_EQ(ProgressLine(steps, 3000, "", 3725, {}),
            "Training  3,000/3,000  in 1:02:05");
  const ProgressOptions resumed = {"Get", 4096, /*done=*/1024, /*bytes=*/true};
  EXPECT_EQ(ProgressLine(resumed, 2048, "", 2, {}),
            "Get  2.0 KiB/4.0 KiB  512 B/s  0:04 left");
}

TEST(ProgressTest, FitsTheTerminal) {
  const ProgressOptions options = {.label = "Café", .total = 4};
  EXPECT_EQ(ProgressLine(options, 1, "", 0, {.columns = 20}),
            "Café ━━──────  1/4");
  EXPECT_THAT(ProgressLine(options, 1, "", 0, {80, /*color=*/true}),
              HasSubstr("\x1b[0m"));
  EXPECT_EQ(ProgressLine(options, 1, "", 0, {.columns = 12}), "Café  1/4");
  EXPECT_EQ(ProgressLine(options, 1, "", 0, {.columns = 5}), "Caf");
}

TEST(ProgressTest, PrintsFewPlainLinesWhereThereIsNoTerminal) {
  testing::internal::CaptureStderr();
  {
    Progress silent({.label = "Silent", .enabled = false});
    silent.Update(1);
    Progress progress({.label = "Job", .total = 500});
    for (int done = 1; done <= 500; ++done) progress.Update(done);
    progress.Print("a note");
  }
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              MatchesRegex("Job  1/500[ :a-z0-9]*\na note\n"
                           "Job  500/500  in [:0-9]+\n"));
}

template <typename T>
T Take(std::string_view& bytes) {
  T value;
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&value), sizeof(T)));
  return value;
}

// Checks TFRecord's framing, and returns each event without its wall time.
std::vector<std::string> ReadEvents(std::string_view file) {
  const auto masked_crc = [](std::string_view bytes) {
    const auto crc = static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
    return (crc >> 15 | crc << 17) + 0xa282ead8;
  };
  std::vector<std::string> events;
  while (!file.empty()) {
    const uint32_t size_crc = masked_crc(file.substr(0, 8));
    const auto size = Take<uint64_t>(file);
    EXPECT_EQ(Take<uint32_t>(file), size_crc);
    const std::string_view event = file.substr(0, size);
    file.remove_prefix(size);
    EXPECT_EQ(Take<uint32_t>(file), masked_crc(event));
    events.emplace_back(event.substr(9));
  }
  return events;
}

TEST(TensorBoardTest, WritesEventsAsTensorBoardsOwnClassesDo) {
  const std::filesystem::path folder = ScratchDir() / "tensorboard";
  TensorBoardWriter writer = Must(TensorBoardWriter::Create(folder, 300));
  ASSERT_OK(writer.Write(300, {{"lm loss", 1.5}, {"lr", -2}}));
  const std::filesystem::path file = Must(ListFolder(folder)).at(0);
  EXPECT_THAT(file.filename().string(), HasSubstr("tfevents"));
  // From Event(...).SerializeToString().
  EXPECT_THAT(
      ReadEvents(Must(ReadFile(file))),
      ElementsAre(EndsWith("\x1a\rbrain.Event:2"), "\x10\xac\x02:\x02\x08\x01",
                  "\x10\xac\x02*\x1b\n\x0e\n\x07lm loss\x15\0\0\xc0?"
                  "\n\t\n\x02lr\x15\0\0\0\xc0"s));
}

}  // namespace
}  // namespace temper::io
