#include "sharding/backends.h"

#include "absl/strings/str_cat.h"
#include "base/testing.h"

namespace temper::sharding {
namespace {

using ::testing::_;
using ::testing::FieldsAre;
using ::testing::HasSubstr;

constexpr RunSettings kRun = {
    .micro_batch_size = 2, .global_batch_size = 16, .dp_size = 4};

absl::StatusOr<Strategy> DeepSpeed(std::string_view json) {
  const std::string path = WriteTestFile(ScratchDir() / "ds.json", json);
  return Backends().Create("{name: deepspeed, config_file: '" + path + "'}",
                           kRun);
}

TEST(BackendsTest, ResolvesOurOwn) {
  EXPECT_THAT(Must(Backends().Create(registry::Value(), kRun)),
              FieldsAre(true, true, false, true, ""));
  EXPECT_THAT(Must(Backends().Create("{name: fsdp2, dcp_path: null, "
                                     "reshard_after_forward: false}",
                                     kRun)),
              FieldsAre(true, false, false, true, ""));
  EXPECT_FALSE(Must(Backends().Create("ddp", kRun)).shard);
  EXPECT_TRUE(Refused(Backends().Create("{name: fsdp2, cp_size: 2}", kRun),
                      {"unknown key [cp_size]"}));
  EXPECT_TRUE(Refused(Backends().Create("{name: fsdp2, dcp_path: x}", kRun),
                      {"dcp_path", "not supported"}));
  EXPECT_TRUE(Refused(Backends().Create("deepspeed", kRun), {"config_file"}));
}

TEST(DeepSpeedTest, MapsEachStageAndSaysSo) {
  for (int stage = 0; stage <= 3; ++stage) {
    const Strategy strategy = Must(DeepSpeed(absl::StrFormat(
        R"({"train_batch_size": "auto", "gradient_clipping": "auto",
            "fp16": {"enabled": "auto", "loss_scale": 0},
            "bf16": {"enabled": "auto"},
            "zero_optimization": {"stage": %d, "reduce_bucket_size": 5e8}})",
        stage)));
    EXPECT_THAT(strategy,
                FieldsAre(stage > 0, stage == 3, false, _,
                          HasSubstr(absl::StrCat("ZeRO stage ", stage))));
    EXPECT_THAT(strategy.note, HasSubstr("no effect: reduce_bucket_size."));
  }
}

TEST(DeepSpeedTest, AcceptsTheRunsOwnValuesAndOffload) {
  EXPECT_TRUE(Must(DeepSpeed(R"({
    "train_batch_size": 16, "train_micro_batch_size_per_gpu": 2,
    "gradient_accumulation_steps": 2, "gradient_clipping": 1.0,
    "bf16": {"enabled": true}, "fp16": {"enabled": false},
    "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}}})"))
                  .offload_params);
}

TEST(DeepSpeedTest, RefusesByLineAndKey) {
  struct Case {
    const char* entry;
    const char* want;
  };
  constexpr Case kCases[] = {
      {R"("train_batch_size": 8)", "global_batch_size = 16"},
      {R"("train_micro_batch_size_per_gpu": 1)", "micro_batch_size = 2"},
      {R"("gradient_accumulation_steps": 8)", "dp_size) = 2"},
      {R"("gradient_clipping": 0.5)", "max_grad_norm = 1"},
      {R"("bf16": {"enabled": false})", "bf16 = true"},
      {R"("fp16": {"enabled": true})", "fp16 is not supported"},
      {R"("optimizer": {"type": "Lamb"})", "optim_config"},
      {R"("zero_optimization": {"stage": 4})", "at most 3"},
      {R"("zero_optimization": {"offload_param": {"device": "nvme"}})", "nvme"},
      {R"("tensor_parallel": {})", "unknown key [tensor_parallel]"},
  };
  for (const Case& c : kCases) {
    EXPECT_TRUE(Refused(DeepSpeed(absl::StrCat("{\n", c.entry, "\n}")),
                        {"ds.json:2", c.want}));
  }
  EXPECT_TRUE(Refused(DeepSpeed("// ZeRO\n{\n\"fp16\": {}\n}"),
                      {"ds.json:1", "no comments"}));
  EXPECT_TRUE(Refused(DeepSpeed(""), {"ds.json", "empty"}));
}

}  // namespace
}  // namespace temper::sharding
