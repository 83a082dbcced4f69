#include "cli/advice.h"

#include <algorithm>

#include "base/random.h"
#include "base/testing.h"
#include "gtest/gtest.h"

namespace temper::cli {
namespace {

using registry::Value;

Situation Chats(int64_t rows) {
  return {.lengths = std::vector<int64_t>(rows, 100),
          .longest_reply = 80,
          .hidden_size = 4096,
          .max_positions = 8192};
}

// Goes through the text, as a user's file does.
Value Advise(const Situation& situation, const std::string& given = "{}",
             int rung = 0) {
  const std::filesystem::path file = ScratchDir() / "job.yaml";
  WriteTestFile(
      file, RenderSettings(ChooseSettings(
                situation, Must(registry::ParseInlineYaml(given, "")), rung)));
  return Must(registry::ReadYamlFile(file));
}

double Number(const Value& config, const char* key) {
  return config.Find(key)->AsDouble().value();
}

TEST(AdviceTest, TheRateSuitsTheMethod) {
  EXPECT_EQ(Number(Advise(Chats(1000)), "learning_rate"), 2e-4);
  EXPECT_EQ(Number(Advise(Chats(1000), "{peft_config: null}"), "learning_rate"),
            2e-5);
}

TEST(AdviceTest, OneHugeRowDoesNotSetTheLength) {
  Situation situation = Chats(1000);
  situation.lengths.back() = 7000;
  const Value config = Advise(situation);
  EXPECT_EQ(Number(config, "cutoff_len"), 128);
  EXPECT_EQ(config.Find("long_rows")->text(), "drop");
}

TEST(AdviceTest, TakesFourBitsOnlyAfterSmallerMicroBatches) {
  EXPECT_EQ(Advise(Chats(1000), "{}", 1).Find("quant_config")->text(), "int8");
  EXPECT_EQ(Number(Advise(Chats(1000), "{}", 1), "micro_batch_size"), 1);
  EXPECT_EQ(Advise(Chats(1000), "{}", 2).Find("quant_config")->text(), "bnb");
}

TEST(AdviceTest, TakesInt8OnlyForPlainLoraOnACpu) {
  EXPECT_EQ(Advise(Chats(50)).Find("quant_config")->text(), "int8");
  EXPECT_TRUE(Advise(Chats(50), "{quant_config: null}")
                  .Find("quant_config")
                  ->is_null());
  for (const char* given : {"{peft_config: null}", "{peft_config: freeze}",
                            "{peft_config: {use_dora: true}}"}) {
    EXPECT_EQ(Advise(Chats(50), given).Find("quant_config"), nullptr) << given;
  }
  std::vector<Situation> others(3, Chats(50));
  others[0].on_gpu = true;
  others[1].stored_in_four_bits = true;
  others[2].kind = Situation::Rows::kPairs;
  for (const Situation& other : others) {
    EXPECT_EQ(Advise(other).Find("quant_config"), nullptr);
  }
}

TEST(AdviceTest, KeepsWhatTheUserGaveAsText) {
  const Value config = Advise(
      Chats(50), R"({seed: 7, output_dir: "a # b\nc: d", eval_size: 9})");
  EXPECT_EQ(Number(config, "seed"), 7);
  EXPECT_EQ(Number(config, "eval_size"), 9);
  EXPECT_EQ(config.Find("output_dir")->text(), "a # b\nc: d");
}

TEST(AdviceTest, TheSizesAlwaysFitTogether) {
  Random random(RandomKey(1));
  for (int trial = 0; trial < 200; ++trial) {
    Situation situation =
        Chats(1 + random.Below(int64_t{1} << random.Below(14)));
    for (int64_t& length : situation.lengths) length = 1 + random.Below(10000);
    std::ranges::sort(situation.lengths);
    situation.kind = static_cast<Situation::Rows>(random.Below(4));
    situation.ranks = static_cast<int>(1 + random.Below(8));
    situation.on_gpu = random.Below(2) == 0;
    const Value config = Advise(situation);
    const auto count = [&](const char* key) {
      return config.Find(key)->AsInt().value();
    };
    EXPECT_EQ(count("global_batch_size") % count("micro_batch_size"), 0);
    EXPECT_GE(count("global_batch_size"),
              situation.ranks * count("micro_batch_size"));
    EXPECT_LE(count("cutoff_len"), situation.max_positions);
    EXPECT_GE(count("num_train_epochs"), 1);
  }
}

}  // namespace
}  // namespace temper::cli
