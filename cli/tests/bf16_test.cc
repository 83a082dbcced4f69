// Training in bf16, on both emulations of the CPUs that have it.

#include <cmath>
#include <cstdlib>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/testing.h"
#include "cli/tests/trainer_testing.h"

namespace temper {
namespace {

class Bf16Test : public testing::TestWithParam<const char*> {
 protected:
  Bf16Test() { setenv("TEMPER_EMULATE_BF16", GetParam(), /*replace=*/1); }

  const Workbench bench_;
};

INSTANTIATE_TEST_SUITE_P(Units, Bf16Test, testing::Values("avx512", "amx"));

TEST_P(Bf16Test, TheLossAfter50StepsIsWithinAHundredthOfThatInFp32) {
  const Words job = {"max_steps=50", "learning_rate=1e-3"};
  const auto fp32 = Column(bench_.Train("fp32", job), "lm loss");
  const auto bf16 =
      Column(bench_.Train("bf16", job + Words{"bf16=true"}), "lm loss");
  ASSERT_EQ(bf16.size(), 50);
  EXPECT_LT(fp32.back(), 0.8 * fp32.front());
  EXPECT_NE(bf16.back(), fp32.back());
  EXPECT_NEAR(bf16.back(), fp32.back(), 0.01 * fp32.back());
}

TEST_P(Bf16Test, DpoStartsAtLn2WithAnyNewAdapterUnderDropout) {
  for (const char* keys :
       {"r: 40", "use_dora: true",
        "use_dora: true, target_modules: [embed_tokens, lm_head]"}) {
    const auto steps = bench_.Train(
        "a",
        {absl::StrCat("peft_config={name: lora, lora_dropout: 0.1, ", keys,
                      "}"),
         "model=" + Fixture("qwen2"), "train_dataset=pairs.jsonl", "bf16=true",
         "max_steps=1", "overwrite_output_dir=true"},
        "dpo");
    EXPECT_NEAR(Column(steps, "loss").at(0), std::log(2.0), 1e-12) << keys;
  }
}

TEST_P(Bf16Test, ALargeMicroBatchIsTakenInChunksAtAnyRank) {
  std::string rows;
  for (int row = 0; row < 4; ++row) {
    absl::StrAppend(&rows, R"({"text": ")", std::string(400, 'q'), "\"}\n");
  }
  bench_.Write("long.jsonl", rows);
  const auto peak = [&](const char* rows_a_pass) {
    const auto steps = bench_.Train(
        "a",
        {"peft_config={name: lora, target_modules: q_proj, r: 33}", "bf16=true",
         "train_dataset=long.jsonl", rows_a_pass, "global_batch_size=4",
         "max_steps=1", "overwrite_output_dir=true"});
    return Column(steps, "mem-max-allocated-bytes").at(0);
  };
  EXPECT_LT(peak("micro_batch_size=4"), 1.2 * peak("micro_batch_size=1"));
}

TEST_P(Bf16Test, EveryMethodFollowsFp32) {
  for (const Words& method : std::vector<Words>{
           {"peft_config=lora", "quant_config=int8"},
           {"peft_config=lora", "quant_config=bnb", "model=" + Fixture("phi3")},
           {"peft_config={name: lora, use_dora: true}",
            "model=" + Fixture("qwen2")},
           {"peft_config=lora", "model=" + Fixture("gpt_oss")},
           {"model=" + Fixture("qwen3_5_moe")},
           {"model=" + Fixture("gemma4_text")}}) {
    SCOPED_TRACE(method.back());
    const Words job =
        method + Words{"max_steps=1", "overwrite_output_dir=true"};
    const auto fp32 = bench_.Train("a", job).at(0);
    const auto bf16 = bench_.Train("a", job + Words{"bf16=true"}).at(0);
    for (const char* metric : {"lm loss", "grad-norm"}) {
      const double expected = fp32[metric];
      EXPECT_NEAR(bf16[metric], expected, 0.1 * expected) << metric;
    }
  }
}

TEST_P(Bf16Test, NeitherThreadsNorRanksChangeABit) {
  // Long enough for a rank with whole weights to take it in pieces.
  std::string rows;
  for (const int length : {201, 202, 204, 207}) {
    absl::StrAppend(&rows, R"({"text": ")", std::string(length, 'q'), "\"}\n");
  }
  bench_.Write("long.jsonl", rows);
  // The single process also packs its frozen weights, and the ranks do not. The
  // lower rank of LoRA has kernels of its own.
  for (const int rank : {2, 33}) {
    const Words job = {
        absl::StrCat(
            "peft_config={name: lora, target_modules: q_proj, r: ", rank, "}"),
        "bf16=true",
        "train_dataset=long.jsonl",
        "shuffle=false",
        "micro_batch_size=4",
        "global_batch_size=8",
        "max_steps=2",
        "overwrite_output_dir=true"};
    bench_.Train("base", job + Words{"threads=3"});
    bench_.Train("ranks", job + Words{"nproc_per_node=2"});
    EXPECT_TRUE(bench_.Read("ranks/adapter_model.safetensors") ==
                bench_.Read("base/adapter_model.safetensors"))
        << "rank " << rank;
  }
}

}  // namespace
}  // namespace temper
