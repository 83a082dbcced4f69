// Whole runs on GPUs: real ones in //tools:gpu_test, and otherwise simulated.

#include <cmath>
#include <cstdlib>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "base/testing.h"
#include "cli/tests/trainer_testing.h"
#include "distributed/socket.h"
#include "gmock/gmock.h"
#include "io/file.h"
#include "runtime/gpus/gpus.h"

namespace temper {
namespace {

using nlohmann::json;
using Steps = std::vector<json>;

#ifdef TEMPER_CUDA
constexpr char kTrainer[] = "tools/trainer";
#else
constexpr char kTrainer[] = "tools/simulated_trainer";
#endif

Words OnGpus(int count = 1) {
  return {"device=cuda", absl::StrCat("nproc_per_node=", count)};
}

Words Lora() { return {"peft_config={name: lora, r: 8, lora_dropout: 0.1}"}; }

void ExpectClose(const Steps& found, const Steps& expected, double tolerance) {
  ASSERT_EQ(found.size(), expected.size());
  for (size_t i = 0; i < found.size(); ++i) {
    for (const char* metric :
         {"lm loss", "loss", "load_balancing_loss", "grad-norm"}) {
      if (!expected[i].contains(metric)) continue;
      const double wanted = expected[i].at(metric);
      EXPECT_NEAR(found[i].at(metric), wanted, tolerance * wanted)
          << metric << " of step " << i + 1;
    }
  }
}

TEST(GpuBuildTest, TrainsOnTheCpuToo) {
  const Workbench bench(kTrainer);
  const std::vector<double> losses = Column(
      bench.Train("a", {"max_steps=10", "learning_rate=1e-2"}), "lm loss");
  ASSERT_EQ(losses.size(), 10);
  EXPECT_LT(losses.back(), 0.7 * losses.front());
}

TEST(GpuBuildTest, WithoutAGpuAutoTakesTheCpuAndCudaIsRefused) {
  if (runtime::CountGpus().ok()) GTEST_SKIP() << "Not run: there is a GPU.";
  const Workbench bench(kTrainer);
  EXPECT_TRUE(Exited(bench.Run("train", {"device=auto"}), 0, {"threads each"}));
  EXPECT_TRUE(Exited(bench.Run("train", OnGpus()), 2, {"device is cuda, but"}));
}

class GpuRunsTest : public testing::Test {
 protected:
  void SetUp() override {
    const absl::StatusOr<int> count = runtime::CountGpus();
    if (!count.ok()) GTEST_SKIP() << "Not run: " << count.status().message();
    gpus_ = *count;
  }

  const Workbench bench_{kTrainer};
  int gpus_ = 0;
};

TEST_F(GpuRunsTest, FollowsTheCpuInBothPrecisions) {
  const std::string whisper =
      std::filesystem::absolute("models/whisper/testdata");
  // Each fixture has another type on disk or another size of head.
  const std::vector<std::pair<std::string, Words>> runs = {
      {"train", {"global_batch_size=4", "mtp_num_layers=1"}},
      {"train",
       Lora() + Words{"model=" + Fixture("qwen3"), "quant_config=bnb"}},
      {"train",
       {"model=" + Fixture("qwen2"),
        "peft_config={name: lora, use_dora: true, lora_dropout: 0.1}"}},
      {"train",
       {"peft_config={name: lora, target_modules: [embed_tokens, lm_head]}"}},
      {"train", {"model=" + Fixture("mixtral"), "peft_config=lora"}},
      {"train",
       {"model=" + whisper + "/tiny", "audio_context=clip",
        "micro_batch_size=1",
        "train_dataset={batch_duration: 2, manifest_filepath: " + whisper +
            "/clips.jsonl}"}},
      {"dpo", Lora() + Words{"train_dataset=pairs.jsonl", "pref_loss=simpo"}},
      {"rm", {"train_dataset=pairs.jsonl", "optim_config=muon"}}};
  for (size_t i = 0; i < runs.size(); ++i) {
    SCOPED_TRACE(i);
    const auto train = [&](const char* name, const Words& more) {
      return bench_.Train(absl::StrCat(name, i),
                          runs[i].second + more + Words{"max_steps=2"},
                          runs[i].first);
    };
    const Steps cpu = train("cpu", {});
    ExpectClose(train("fp32", OnGpus()), cpu, 1e-3);
    const Steps bf16 = train("bf16", OnGpus() + Words{"bf16=true"});
    ExpectClose(bf16, cpu, 0.08);
    EXPECT_NE(Column(bf16, "grad-norm"), Column(cpu, "grad-norm"));
  }
}

TEST_F(GpuRunsTest, TheFamiliesWithOtherLayersFollowTheCpu) {
  bench_.Write("prompts.jsonl",
               "{\"prompt\": \"Count to 3.\"}\n{\"prompt\": \"1, 2\"}\n");
  for (const std::string name :
       {"gemma4", "gpt_oss", "lfm2", "phi3", "qwen3_5"}) {
    SCOPED_TRACE(name);
    const Words run = {"model=" + Fixture(name), "max_steps=2"};
    const Steps cpu = bench_.Train(name + "-cpu", run);
    ExpectClose(bench_.Train(name + "-fp32", run + OnGpus()), cpu, 1e-3);
    // The tiny delta net's gradient can double in bf16, in Transformers too, so
    // the runs part after one update.
    ExpectClose(
        bench_.Train(name + "-bf16",
                     run + OnGpus() + Words{"bf16=true", "max_steps=1"}),
        {cpu.at(0)}, 0.08);

    const Words answer =
        run + Words{"prompts=prompts.jsonl", "max_new_tokens=6"};
    const Steps expected = bench_.Run("generate", answer).lines();
    const Steps found = bench_.Run("generate", answer + OnGpus()).lines();
    for (size_t i = 0; i < 2; ++i) {
      EXPECT_EQ(found.at(i)["generated_tokens"],
                expected.at(i)["generated_tokens"]);
    }
  }
}

// In bf16 some tokens go to other experts, so only fp32 is compared.
TEST_F(GpuRunsTest, SharedExpertsFollowTheCpu) {
  for (const std::string name : {"gemma4_moe", "qwen3_5_moe"}) {
    SCOPED_TRACE(name);
    const Words run = {"model=" + Fixture(name), "max_steps=1",
                       "router_aux_loss_coef=1"};
    ExpectClose(bench_.Train(name + "-gpu", run + OnGpus()),
                bench_.Train(name + "-cpu", run), 1e-3);
  }
}

// Rounding changes what is sampled where two tokens are almost equally likely.
// So few tokens compete, and only the first step is compared.
TEST_F(GpuRunsTest, TrainingOnSamplesFollowsTheCpu) {
  const std::pair<std::string, Words> runs[] = {
      {"grpo",
       Lora() + Words{"rewards=[{name: regex, pattern: '[a-f]'}]", "beta=0.1"}},
      {"distill", {"teacher_model=" + Fixture("qwen3"), "beta=0.5"}}};
  for (const auto& [command, words] : runs) {
    SCOPED_TRACE(command);
    const Words run =
        words + Words{"max_completion_length=6", "top_k=2", "max_steps=2",
                      "eval_size=2", "eval_metrics=[number]"};
    const json cpu = bench_.Train(command + "-cpu", run, command).at(0);
    const json gpu =
        bench_.Train(command + "-gpu", run + OnGpus(), command).at(0);
    const double norm = cpu.at("grad-norm");
    EXPECT_NEAR(gpu.at("grad-norm"), norm, 1e-3 * norm);
    EXPECT_LT(gpu.value("logprob-gap", 0.0), 1e-3);
  }
}

TEST_F(GpuRunsTest, ACheckpointMovesToTheGpuAndBack) {
  const Words six = Lora() + Words{"max_steps=6", "save_steps=2"};
  const Steps unbroken = bench_.Train("a", six);
  bench_.Train("b",
               six + OnGpus() + Words{"resume_from_checkpoint=a/checkpoint-2"});
  ExpectClose(
      bench_.Train("c", six + Words{"resume_from_checkpoint=b/checkpoint-4"}),
      unbroken, 1e-3);
  EXPECT_NEAR(bench_.Loss(OnGpus() + Words{"adapter=b"}),
              bench_.Loss({"adapter=a"}), 1e-3);
}

TEST_F(GpuRunsTest, ARunThatLackedBf16GoesOnWithIt) {
  const Words run = {"save_steps=2", "bf16=true"};
  bench_.Train("a", run + Words{"cpu_isa=avx2"});
  EXPECT_TRUE(Exited(
      bench_.Run("train", run + OnGpus() +
                              Words{"resume_from_checkpoint=a/checkpoint-2"}),
      0, {"It goes on in bf16"}));
}

TEST_F(GpuRunsTest, FullDeterminismRepeatsEveryBit) {
  // FlashAttention's sums have no fixed order once keys fill several blocks.
  std::string text;
  for (int i = 0; i < 300; ++i) absl::StrAppend(&text, i, " ");
  const std::string row = json{{"text", text}}.dump() + "\n";
  bench_.Write("long.jsonl", row + row);
  const Words run =
      OnGpus(std::min(gpus_, 2)) + Words{"train_dataset=long.jsonl",
                                         "cutoff_len=512",
                                         "micro_batch_size=1",
                                         "max_steps=2",
                                         "bf16=true",
                                         "full_determinism=true"};
  bench_.Train("a", run);
  bench_.Train("b", run);
  EXPECT_TRUE(bench_.Read("a/model.safetensors") ==
              bench_.Read("b/model.safetensors"));
}

TEST_F(GpuRunsTest, OffloadingAndShardingChangeOnlyTheMemory) {
  const Words run = {"global_batch_size=8", "bf16=true"};
  const Steps whole = bench_.Train("whole", run + OnGpus());
  for (int ranks = 1; ranks <= std::min(gpus_, 2); ++ranks) {
    const Steps offloaded = bench_.Train(
        absl::StrCat("offloaded", ranks),
        run + OnGpus(ranks) +
            Words{"dist_config={name: fsdp2, offload_params: true}"});
    ExpectClose(offloaded, whole, 0.02);
    EXPECT_LT(offloaded.at(3)["mem-allocated-bytes"],
              whole.at(3)["mem-allocated-bytes"]);
  }
}

// Each run learns fast, so a copy that missed an update would show in the loss.
TEST_F(GpuRunsTest, TheCopiesThatAPassReadsFollowEachUpdate) {
  const Words sharded =
      OnGpus(std::min(gpus_, 2)) +
      Words{"dist_config={name: fsdp2, offload_params: true}"};
  const Words norms = {
      "peft_config={name: freeze, freeze_trainable_modules: [input_layernorm], "
      "freeze_extra_modules: [norm]}",
      "learning_rate=0.1"};
  const Words lora = Lora() + Words{"learning_rate=1e-2"};
  const std::pair<Words, Words> runs[] = {{lora, OnGpus()}, {norms, sharded}};
  for (const auto& [method, on_gpus] : runs) {
    SCOPED_TRACE(method[0]);
    const Words run =
        method + Words{"global_batch_size=10", "overwrite_output_dir=true"};
    const std::vector<double> cpu = Column(bench_.Train("cpu", run), "lm loss");
    const std::vector<double> gpu = Column(
        bench_.Train("gpu", run + on_gpus + Words{"bf16=true"}), "lm loss");
    EXPECT_NEAR(gpu.at(3), cpu.at(3), 0.1 * (cpu.at(0) - cpu.at(3)));
  }
}

TEST_F(GpuRunsTest, AutoTakesEveryGpuAndNoneIsShared) {
  EXPECT_TRUE(Exited(bench_.Run("train", {"device=auto", "max_steps=1"}), 0,
                     {absl::StrCat("Ranks: ", gpus_, ", each on one ")}));
  EXPECT_TRUE(
      Exited(bench_.Run("train", OnGpus(gpus_ + 1)), 2, {"a GPU of its own"}));
}

TEST_F(GpuRunsTest, Int8IsRefusedByName) {
  EXPECT_TRUE(Exited(bench_.Run("train", OnGpus() + Words{"peft_config=lora",
                                                          "quant_config=int8"}),
                     2, {"int8", "device=cpu"}));
}

TEST_F(GpuRunsTest, GeneratesInBf16) {
  bench_.Write("prompts.jsonl",
               "{\"prompt\": \"Count to 3.\"}\n{\"prompt\": \"1, 2\"}\n");
  const Words run = {"prompts=prompts.jsonl", "max_new_tokens=6", "bf16=true"};
  bench_.Train("a", {"max_steps=20", "learning_rate=1e-2"});
  const Words tuned = run + Words{"model=a"};
  const Steps cpu = bench_.Run("generate", tuned + Words{"bf16=false"}).lines();
  const Outcome gpu = bench_.Run("generate", tuned + OnGpus());
  ASSERT_TRUE(Exited(gpu, 0));
  for (size_t i = 0; i < 2; ++i) {
    EXPECT_NEAR(gpu.lines().at(i)["logprobs"][0], cpu.at(i)["logprobs"][0],
                0.1);
  }
}

// With top_k=2, rounding is unlikely to change which token is drawn.
TEST_F(GpuRunsTest, TheEngineSharesPrefixesAndMixesAdaptersAsOnTheCpu) {
  bench_.Train("a", Lora() + Words{"learning_rate=1e-2"});
  std::string start;
  for (int i = 0; i < 40; ++i) absl::StrAppend(&start, i, " ");
  std::string prompts;
  for (const json& row : {json{{"prompt", start}}, json{{"prompt", start}},
                          json{{"prompt", start + "and"}},
                          json{{"prompt", start}, {"adapter", "tuned"}},
                          json{{"prompt", "1, 2"}, {"adapter", "tuned"}}}) {
    absl::StrAppend(&prompts, row.dump(), "\n");
  }
  bench_.Write("prompts.jsonl", prompts);
  const Words run = {"prompts=prompts.jsonl",
                     "lora_paths=[tuned=a]",
                     "max_new_tokens=8",
                     "temperature=1",
                     "top_k=2",
                     "repetition_penalty=1.2"};
  const Steps cpu = bench_.Run("generate", run).lines();
  const Steps gpu = bench_.Run("generate", run + OnGpus()).lines();
  ASSERT_EQ(cpu.size(), 5);
  ASSERT_EQ(gpu.size(), 5);
  for (size_t i = 0; i < cpu.size(); ++i) {
    EXPECT_EQ(gpu[i]["generated_tokens"], cpu[i]["generated_tokens"]);
    EXPECT_THAT(
        gpu[i]["logprobs"].get<std::vector<double>>(),
        testing::Pointwise(testing::DoubleNear(1e-3),
                           cpu[i]["logprobs"].get<std::vector<double>>()));
  }
}

TEST_F(GpuRunsTest, JoinedMicroBatchesChangeOnlyTheRounding) {
  const Words experts = {"model=" + Fixture("mixtral"),
                         "router_aux_loss_coef=1"};
  const int two = std::min(gpus_, 2);
  // The limit of 150 tokens gives several passes, and two ranks leave one of
  // them an empty micro-batch in the epoch's last step.
  const std::vector<std::tuple<std::string, Words, Words>> runs = {
      {"train", Lora(), OnGpus()},
      {"train", experts, OnGpus(two) + Words{"max_tokens_per_pass=150"}},
      {"dpo", Lora() + Words{"train_dataset=pairs.jsonl"}, OnGpus(two)}};
  for (size_t i = 0; i < runs.size(); ++i) {
    SCOPED_TRACE(i);
    const auto& [command, words, on_gpus] = runs[i];
    const Words run = words + Words{"micro_batch_size=1", "global_batch_size=7",
                                    "max_steps=3"};
    const std::string name = absl::StrCat("joined", i);
    ASSERT_TRUE(
        Exited(bench_.Run(command, run + on_gpus + Words{"output_dir=" + name}),
               0, {"joined into passes"}));
    ExpectClose(bench_.Metrics(name), bench_.Train(name + "-cpu", run, command),
                1e-4);
  }
}

class GpuFamiliesTest
    : public GpuRunsTest,
      public testing::WithParamInterface<std::filesystem::path> {};

// Offloading takes the path of a sharded run, whose units are gathered in bf16.
TEST_P(GpuFamiliesTest, TrainsAndGeneratesInBf16) {
  const Words run = {"model=" + Fixture(GetParam().filename().string()),
                     "max_steps=1",
                     "global_batch_size=4",
                     "eval_size=2",
                     "eval_metrics=[number]",
                     "max_new_tokens=3"};
  const json cpu = bench_.Train("cpu", run).at(0);
  const json gpu =
      bench_
          .Train("gpu",
                 run + OnGpus() +
                     Words{"bf16=true",
                           "dist_config={name: fsdp2, offload_params: true}"})
          .at(0);
  for (const char* metric : {"lm loss", "eval loss"}) {
    const double wanted = cpu.at(metric);
    EXPECT_NEAR(gpu.at(metric), wanted, 0.02 * wanted) << metric;
  }
  EXPECT_TRUE(gpu.contains("eval number"));
}

INSTANTIATE_TEST_SUITE_P(
    Fixtures, GpuFamiliesTest,
    testing::ValuesIn(Must(io::ListFolder("models/testdata"))),
    [](const auto& info) { return info.param.filename().string(); });

#ifndef TEMPER_CUDA
// Returns how much two more steps add to a count of the simulated GPUs.
int64_t CountOfTwoSteps(const Workbench& bench, const std::string& name,
                        const Words& run) {
  const std::string label = name + ": ";
  int64_t sum = 0;
  for (const int steps : {1, 3}) {
    const Outcome outcome =
        bench.Run("train", Words{"bf16=true", "global_batch_size=8"} + run +
                               Words{absl::StrCat("max_steps=", steps)});
    EXPECT_TRUE(Exited(outcome, 0, {label}));
    for (size_t at = 0;
         (at = outcome.err.find(label, at)) != std::string::npos;) {
      at += label.size();
      sum += (steps == 1 ? -1 : 1) * std::stoll(outcome.err.substr(at));
    }
  }
  return sum;
}

TEST_F(GpuRunsTest, AStepWaitsForTheGpuOnce) {
  for (const auto& [ranks, run] : std::vector<std::pair<int, Words>>{
           {1, Lora() + Words{"quant_config=bnb",
                              "enable_activation_checkpointing=true"}},
           {1, {"peft_config={name: lora, use_dora: true}"}},
           {2, {"optim_config=muon", "mtp_num_layers=1"}}}) {
    EXPECT_EQ(CountOfTwoSteps(bench_, "waits", run + OnGpus(ranks)), 2 * ranks)
        << run[0];
  }
}

TEST_F(GpuRunsTest, NeitherMicroBatchesNorLayersAddUploads) {
  const Words run =
      Lora() + OnGpus() + Words{"init_config=random", "micro_batch_size=8"};
  const int64_t uploads = CountOfTwoSteps(bench_, "uploads", run);
  bench_.Copy(Fixture("llama"), "deep");
  bench_.Patch("deep/config.json", {{"num_hidden_layers", 5}});
  EXPECT_EQ(CountOfTwoSteps(bench_, "uploads",
                            run + Words{"model=deep", "micro_batch_size=1"}),
            uploads);
}

TEST_F(GpuRunsTest, AGpuWithoutBf16TrainsInFp32) {
  const Steps cpu = bench_.Train("cpu", Lora());
  Workbench bench(kTrainer);
  bench.set_prelude("export SIMULATED_GPU_BF16=0");
  EXPECT_TRUE(
      Exited(bench.Run("train",
                       Lora() + OnGpus() + Words{"bf16=true", "output_dir=t4"}),
             0, {"in fp32"}));
  ExpectClose(bench.Metrics("t4"), cpu, 1e-4);
}

TEST_F(GpuRunsTest, RanksThatSeeOnlyTheirOwnGpuTrainWithAWarning) {
  const distributed::Socket reserved = Must(distributed::Socket::ReservePort());
  Workbench bench(kTrainer);
  std::vector<regression::ChildProcess> tasks;
  for (const int task : {0, 1}) {
    bench.set_prelude(
        absl::StrFormat("export SIMULATED_GPUS=1 SLURM_JOB_ID=7 "
                        "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 "
                        "SLURM_PROCID=%d SLURM_LOCALID=%d MASTER_PORT=%d",
                        task, task, reserved.port()));
    tasks.push_back(
        bench.Start({"train", "config.yaml", "device=cuda", "output_dir=a"},
                    absl::StrCat(task)));
  }
  EXPECT_TRUE(
      Exited(bench.Wait(tasks[0], "0"), 0, {"Ranks: 2", "--gpus-per-node"}));
  EXPECT_TRUE(Exited(bench.Wait(tasks[1], "1"), 0));
}

// A real GPU's count includes cuBLAS's workspace, which dwarfs a tiny model.
TEST_F(GpuRunsTest, ThePlanKnowsTheGpu) {
  for (const Words& method : {Words(), Lora()}) {
    const Words run = method + OnGpus() +
                      Words{"bf16=true", "micro_batch_size=10", "max_steps=1"};
    const json plan =
        bench_.Run("plan", run + Words{"format=json"}).lines().at(0);
    const double peak = bench_.Train(absl::StrCat("a", method.size()), run)
                            .at(0)["mem-max-allocated-bytes"];
    EXPECT_NEAR(plan["peak_bytes"], peak, 0.15 * peak);
    EXPECT_EQ(plan["machine_bytes"], int64_t{80} << 30);
  }
  const Words joined =
      OnGpus() + Words{"bf16=true", "micro_batch_size=1",
                       "global_batch_size=10", "max_tokens_per_pass=256",
                       "max_steps=1"};
  const json plan =
      bench_.Run("plan", joined + Words{"format=json"}).lines().at(0);
  const double peak =
      bench_.Train("joined", joined).at(0)["mem-max-allocated-bytes"];
  EXPECT_EQ(plan["pass_tokens"], 256);
  EXPECT_GT(plan["peak_bytes"], 0.95 * peak);
  setenv("SIMULATED_GPU_BYTES", "1000000", /*replace=*/1);
  EXPECT_TRUE(
      Exited(bench_.Run("train", OnGpus()), 2, {"on this GPU, which has"}));
  unsetenv("SIMULATED_GPU_BYTES");
}
#endif

}  // namespace
}  // namespace temper
