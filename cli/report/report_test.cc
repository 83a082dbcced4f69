#include "cli/report/report.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/random.h"
#include "base/testing.h"
#include "cli/report/plot.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace temper::cli {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

std::filesystem::path WriteRun(const std::string& name,
                               const std::string& metrics,
                               const std::string& settings = "seed: 1") {
  const std::filesystem::path folder = ScratchDir() / name;
  WriteTestFile(folder / "metrics.jsonl", metrics);
  if (!settings.empty()) WriteTestFile(folder / "run.yaml", settings);
  return folder;
}

std::string Steps(int count) {
  std::string text;
  for (int step = 1; step <= count; ++step) {
    absl::StrAppend(&text, R"({"step": )", step, R"(, "lm loss": )", 8.0 / step,
                    R"(, "grad-norm": 1, "learning-rate": 1e-4, "tokens": 100,)"
                    R"( "iteration-time": 0.5, "eval loss": 3,)"
                    R"( "mem-max-allocated-bytes": 3145728})"
                    "\n");
  }
  return text;
}

TEST(ReportTest, PlotsEachMetricAndSumsUpTheRun) {
  const std::string page = Must(RenderReport({WriteRun("a", Steps(4))}));
  for (const char* part :
       {"Training loss <small>", "Evaluation loss <small>", "Gradient norm",
        "Learning rate", "Tokens a second <small>", "Peak tensor memory, MiB",
        "<td>8 → 2</td>", "<td>200</td>", "<td>2s</td>", "a: 4 at step 2",
        "prefers-color-scheme: dark"}) {
    EXPECT_THAT(page, HasSubstr(part));
  }
  for (const char* outside : {"<script", "src=", "href=", "url(", "@import"}) {
    EXPECT_THAT(page, Not(HasSubstr(outside)));
  }
}

TEST(ReportTest, CanPutTokensOrTimeOnTheXAxis) {
  const std::filesystem::path run = WriteRun("a", Steps(4));
  EXPECT_THAT(Must(RenderReport({run}, XAxis::kTokens)),
              HasSubstr("a: 4 at token 200"));
  EXPECT_THAT(Must(RenderReport({run}, XAxis::kTime)),
              HasSubstr("a: 4 at second 1"));
}

TEST(ReportTest, SetsApartTheSettingsThatDiffer) {
  const std::string page = Must(RenderReport(
      {WriteRun("a", Steps(2), "seed: 1\npeft_config: {name: lora, r: 8}"),
       WriteRun("b", Steps(3), "seed: 1\npeft_config: {name: lora, r: 16}")}));
  const size_t shared = page.find("Shared settings");
  EXPECT_LT(page.find("peft_config.r</th><td><div>8</div></td><td><div>16"),
            shared);
  EXPECT_THAT(page.substr(shared), HasSubstr("peft_config.name"));
  EXPECT_THAT(page.substr(0, shared), Not(HasSubstr("seed")));
}

TEST(ReportTest, KeepsUsersTextAsText) {
  const std::string page = Must(RenderReport(
      {WriteRun("<b>\"a&", R"({"step": 1, "\"><i>": 1})", "<u>: '</div><em>'"),
       WriteRun("b", Steps(1))}));
  for (const char* tag : {"<b>", "<i>", "<u>", "<em>"}) {
    EXPECT_THAT(page, Not(HasSubstr(tag)));
  }
  EXPECT_THAT(page, HasSubstr("&lt;b&gt;&quot;a&amp;"));
}

TEST(ReportTest, ShowsUnfinishedAndBrokenRuns) {
  const std::string page = Must(RenderReport(
      {WriteRun("cut", Steps(2) + R"({"step": 3, "lm lo)", ""),
       WriteRun("new", ""),
       WriteRun("diverged", R"({"step": 1, "lm loss": 1e308, "x": null})")}));
  for (const char* part : {"cut: its last line was cut short", "no run.yaml",
                           "new: it has finished no step", "1 not finite"}) {
    EXPECT_THAT(page, HasSubstr(part));
  }
  EXPECT_THAT(page, Not(HasSubstr("nan")));
  EXPECT_OK(RenderReport({WriteRun("new", "")}));
}

TEST(ReportTest, RefusesWhatIsNotARun) {
  EXPECT_TRUE(Refused(RenderReport({}), {"1 to 24"}));
  EXPECT_TRUE(Refused(RenderReport({ScratchDir()}), {"output_dir"}));
  EXPECT_TRUE(Refused(RenderReport({WriteRun("a", "{\"ste\n" + Steps(1))}),
                      {"metrics.jsonl:1"}));
  EXPECT_TRUE(Refused(RenderReport({WriteRun("a", Steps(2) + Steps(1))}),
                      {"metrics.jsonl:3", "step 1 after step 2"}));
}

TEST(PlotTest, ThinningKeepsEverySpike) {
  Random random{RandomKey(3)};
  for (int trial = 0; trial < 20; ++trial) {
    const int64_t count = 1000 + random.Below(20000);
    std::vector<Point> points;
    for (int64_t step = 1; step <= count; ++step) {
      points.push_back({step, random.Uniform()});
    }
    const int64_t third = count / 3;
    const int64_t odd[] = {random.Below(third), third + random.Below(third),
                           2 * third + random.Below(third)};
    points[odd[0]].value = 50;
    points[odd[1]].value = -50;
    points[odd[2]].value = std::nan("");
    const std::vector<Point> kept = Thin(points, count, 100);
    EXPECT_LE(kept.size(), 203U);
    EXPECT_TRUE(std::ranges::is_sorted(kept, {}, &Point::step));
    for (const int64_t index :
         {int64_t{0}, odd[0], odd[1], odd[2], count - 1}) {
      EXPECT_EQ(std::ranges::count(kept, index + 1, &Point::step), 1);
    }
    EXPECT_LT(RenderPlot("", {{"a", 0, points}}, count, true).size(), 25000U);
  }
}

TEST(PlotTest, WritesBriefNumbers) {
  EXPECT_EQ(BriefNumber(1e-4), "1e-4");
  EXPECT_EQ(BriefNumber(-2.5e-10), "-2.5e-10");
  EXPECT_EQ(BriefNumber(12500), "12.5k");
  EXPECT_EQ(BriefNumber(-0.0), "0");
}

}  // namespace
}  // namespace temper::cli
