#include "inference/scorers/scorers.h"

#include <csignal>

#include "absl/strings/str_cat.h"
#include "base/random.h"
#include "base/testing.h"
#include "base/text.h"
#include "inference/scorers/final_number.h"
#include "inference/scorers/interval.h"

namespace temper::inference {
namespace {

using testing::HasSubstr;

absl::StatusOr<ScorerList> Open(const std::string& yaml) {
  return ScorerList::Open(
      "rewards", Must(registry::ParseInlineYaml(yaml, "")).items(), {});
}

data::Question Asked(std::optional<std::string> reference) {
  data::Question question{.prompt = {"a.csv:2", data::RawPrompt{"Why?"}},
                          .reference = std::move(reference)};
  question.columns = {{"Solution", 7}};
  return question;
}

absl::StatusOr<Score> Rate(
    const std::string& scorer, const std::string& answer,
    std::optional<std::string> reference = std::nullopt) {
  std::signal(SIGPIPE, SIG_IGN);
  ABSL_ASSIGN_OR_RETURN(ScorerList list, Open("[" + scorer + "]"));
  ABSL_RETURN_IF_ERROR(list.Start());
  ABSL_ASSIGN_OR_RETURN(
      const auto scores,
      list.Rate(Asked(std::move(reference)),
                {.tokens = std::vector<int32_t>(6), .text = answer}));
  return scores[0];
}

TEST(ScorersTest, EachScoresAsTheManualSays) {
  struct Case {
    const char *scorer, *answer, *reference;
    Score score;
  };
  const Case kCases[] = {
      {"exact_match", " Yes\n", "Yes", 1},
      {"exact_match", "yes", "Yes", 0},
      {"exact_match", "a\nb", "a\nc", 0},
      {"exact_match", "", nullptr, std::nullopt},
      {"{name: exact_match, ignore_case: true}", "yes", "Yes", 1},
      {"{name: exact_match, pattern: 'is (.)'}", "It is B.", "So is B!", 1},
      {"{name: exact_match, pattern: 'is (.)'}", "It is B.", "B", 1},
      {"{name: exact_match, pattern: 'is (.)'}", "B", "B", 0},
      {"{name: exact_match, column: solution}", "7", "8", 1},
      {"number", "3 and 4 make 7.0.", "3 + 4 #### 7", 1},
      {"number", "no idea", "7", 0},
      {"number", "7", "seven", std::nullopt},
      {"{name: regex, pattern: '^<think>'}", "<think>", nullptr, 1},
      {"{name: regex, pattern: '^<think>'}", "a\n<think>", nullptr, 0},
      {"json", "[1]", nullptr, 1},
      {"json", "{'a': 1}", nullptr, 0},
      {"json", R"({"b": {"y": 2, "x": 1.0}, "a": 0})",
       R"({"a": 1, "b": {"x": 1, "y": 2}})", 0.5},
      {"json", "3", R"({"a": 1})", 0},
      {"{name: length, max_length: 6}", "", nullptr, 1},
      {"{name: length, max_length: 4}", "", nullptr, 0.5},
      {"{name: length, max_length: 4, falloff: 1}", "", nullptr, 0},
  };
  for (const auto& [scorer, answer, reference, score] : kCases) {
    EXPECT_EQ(Must(Rate(scorer, answer,
                        reference ? std::optional<std::string>(reference)
                                  : std::nullopt)),
              score)
        << scorer << " on " << answer;
  }
}

TEST(ScorersTest, FindsTheFinalNumber) {
  const std::pair<const char*, std::optional<double>> kCases[] = {
      {"$1,234.50.", 1234.5},
      {"1,2,3", 3},
      {"10-4", 4},
      {"x = -4", -4},
      {"about .5", 0.5},
      {"3/4", 0.75},
      {"1e-09", 1e-9},
      {"1.2E+09", 1.2e9},
      {"3 eggs", 3},
      {"\u22129", -9},
      {"-$9", -9},
      {"2^9", {}},
      {R"(\sqrt{9})", {}},
      {"1/0", {}},
      {"none", {}},
      {R"(\boxed{-\frac{1}{2}} in 3 steps)", -0.5},
      {R"(\boxed{x} 3)", {}}};
  for (const auto& [text, number] : kCases)
    EXPECT_EQ(FinalNumber(text), number) << text;
  Random random(RandomKey(1));
  for (int trial = 0; trial < 1000; ++trial) {
    const int64_t value = random.Below(2'000'000'000) - 1'000'000'000;
    EXPECT_EQ(
        FinalNumber(absl::StrCat("From 12, we get ", WithCommas(value), ".")),
        value);
  }
}

TEST(ScorersTest, NamesAreDistinctAndMistakesAreRefused) {
  EXPECT_THAT(Must(Open("[json, json, {name: json, label: form}]")).names(),
              testing::ElementsAre("json", "json_2", "form"));
  for (const char* bad :
       {"[exactmatch]", "[{name: regex, pattern: '('}]", "[regex]",
        "[{name: json, label: loss}]", "[{name: json, label: 'a\"'}]",
        "[{name: command, command: []}]"}) {
    EXPECT_THAT(Open(bad).status().message(), HasSubstr("rewards: ")) << bad;
  }
  EXPECT_THAT(Must(Open("[number]")).Check({Asked({})}).message(),
              HasSubstr("column"));
  EXPECT_THAT(
      Must(Open("[{name: json, column: x}]")).Check({Asked("1")}).message(),
      HasSubstr("no row has the column 'x'"));
}

std::string Shell(const std::string& script) {
  return "{name: command, command: [sh, -c, '" + script + "']}";
}

TEST(ScorersTest, ACommandIsToldTheRowAndTheAnswer) {
  EXPECT_EQ(
      Must(Rate(
          Shell("read -r x; case $x in *Why?*hello*Solution*) echo 2.5;; esac"),
          "hello")),
      2.5);
  EXPECT_EQ(Must(Rate(Shell("head -n 1 >/dev/null; echo null"),
                      std::string(1 << 20, 'x'))),
            std::nullopt);
}

TEST(ScorersTest, ACommandThatMisbehavesGetsAClearError) {
  const std::pair<std::string, const char*> kCases[] = {
      {"{name: command, command: [no-such-program]}", "cannot start"},
      {Shell("exit 3"),
       "command, at a.csv:2: the program exited with status 3"},
      {Shell("read x; kill -9 $$"), "died of signal 9"},
      {Shell("read x; echo good"), "but printed 'good'"},
      {Shell("read x; echo NaN"), "finite number"},
      {Shell("yes 1"), "one line for each"},
      {Shell("cat /dev/zero"), "one line for each"},
      {"{name: command, command: [sleep, '100'], timeout: 0.1}",
       "no whole line in 100ms"}};
  for (const auto& [scorer, message] : kCases) {
    EXPECT_THAT(Rate(scorer, "a").status().message(), HasSubstr(message));
  }
}

// The expected values follow from the textbook formulas and tables.
TEST(IntervalTest, IsWilsonsForAShareAndStudentsOtherwise) {
  std::vector<double> scores(40);
  std::fill_n(scores.begin(), 25, 1);
  EXPECT_NEAR(EstimateMean(scores).low, 0.4703, 1e-4);
  EXPECT_NEAR(EstimateMean(scores).high, 0.7578, 1e-4);
  EXPECT_NEAR(EstimateShare(0, 10).high, 0.2775, 1e-4);
  EXPECT_NEAR(EstimateMean({1, 2, 3}).high, 2 + 4.303 / std::sqrt(3), 1e-3);
  EXPECT_NEAR(EstimateMean({1, 2, 3, 4, 5, 6}).high, 3.5 + 2.571 * 0.76376,
              3e-3);
  EXPECT_TRUE(std::isnan(EstimateMean({}).mean));
}

}  // namespace
}  // namespace temper::inference
