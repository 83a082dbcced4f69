// The plan's arithmetic. The tests in cli/tests compare it with measured peaks.

#include "train/step/memory_plan.h"

#include <memory>

#include "base/testing.h"
#include "train/optimizers/adamw.h"
#include "train/step/testing.h"

namespace temper::train {
namespace {

using ::testing::HasSubstr;

// Of the fixture "llama": an embedding, a head, a norm, and two layers that
// each have attention, an MLP and two norms.
constexpr int64_t kParameters =
    2 * 320 * 48 + 48 + 2 * (2 * 64 * 48 + 2 * 32 * 48 + 3 * 67 * 48 + 2 * 48);

class MemoryPlanTest : public ::testing::Test {
 protected:
  MemoryPlan Plan() const { return Must(PlanMemory(input_)); }

  const std::shared_ptr<const Optimizer> adamw_ = Must(MakeAdamW({}));
  const std::unique_ptr<peft::BuiltModel> full_ = BuildFixture("llama", "");
  MemoryPlanInput input_{.built = full_.get(),
                         .optimizer = adamw_.get(),
                         .largest = {4096, 4096},
                         .largest_chunk = {512, 512},
                         .machine_bytes = int64_t{1} << 40};
};

TEST_F(MemoryPlanTest, AdamWTakesSixteenBytesAParameterWhichRanksDivide) {
  // Tensors and shards are padded to multiples of 256 elements.
  const auto share = [&](int64_t bytes) {
    return static_cast<double>(bytes) / kParameters;
  };
  EXPECT_EQ(Plan().weight_bytes, 4 * kParameters);
  EXPECT_NEAR(share(Plan().optimizer_bytes), 12, 0.3);
  input_.shard_ranks = 2;
  EXPECT_NEAR(share(Plan().weight_bytes + Plan().optimizer_bytes), 8, 0.5);
  input_.strategy.shard = false;
  EXPECT_EQ(Plan().weight_bytes, 4 * kParameters);
}

TEST_F(MemoryPlanTest, FrozenWeightsAreMappedOnceAMachine) {
  const auto norm = BuildFixture("llama", "model.norm");
  input_.built = norm.get();
  const MemoryPlan one = Plan();
  EXPECT_EQ(one.mapped_bytes, 2 * (kParameters - 48));
  EXPECT_EQ(one.weight_bytes, 4 * 48);
  input_.local_ranks = 3;
  // The untied embedding is read only at the rows that are looked up.
  const int64_t resident = one.mapped_bytes - int64_t{2} * 320 * 48;
  EXPECT_EQ(Plan().needed_bytes - resident, 3 * (one.needed_bytes - resident));
}

TEST_F(MemoryPlanTest, FollowsTheEngineInChunkingAndAccumulating) {
  const int64_t in_place = Plan().working_bytes;
  input_.micro_batches = 2;
  EXPECT_GT(Plan().working_bytes, in_place);

  const auto few = BuildFixture("llama", "layers.0.input_layernorm");
  input_.built = few.get();
  const int64_t chunked = Plan().working_bytes;
  input_.largest_chunk = input_.largest;
  EXPECT_GT(Plan().working_bytes, 4 * chunked);
}

TEST_F(MemoryPlanTest, AGpuJoinsMicroBatchesAsFarAsMemoryAllows) {
  input_.micro_batches = 8;
  EXPECT_EQ(Must(ChoosePassTokens(input_, 16384)), 0);
  input_.on_gpu = true;
  EXPECT_EQ(Must(ChoosePassTokens(input_, 16384)), 16384);
  EXPECT_EQ(Must(ChoosePassTokens(input_, 1 << 20)), 8 * 4096);
  EXPECT_EQ(Must(ChoosePassTokens(input_, 0)), 0);

  input_.pass_tokens = 8192;
  input_.machine_bytes = (Plan().needed_bytes + 9) * 10 / 9;
  EXPECT_EQ(Must(ChoosePassTokens(input_, 16384)), 8192);
  input_.pass_tokens = 0;
  input_.machine_bytes = Plan().needed_bytes;
  EXPECT_EQ(Must(ChoosePassTokens(input_, 16384)), 0);
}

TEST_F(MemoryPlanTest, CpuRanksJoinMicroBatchesOnlyToBalanceAnAdapter) {
  const auto few = BuildFixture("llama", "layers.0.input_layernorm");
  input_.micro_batches = 4;
  input_.shard_ranks = 2;
  input_.can_balance = true;
  input_.largest = {300, 300};
  EXPECT_EQ(Must(ChoosePassTokens(input_, 4096)), 0);
  input_.built = few.get();
  EXPECT_EQ(Must(ChoosePassTokens(input_, 4096)), 600);
  EXPECT_EQ(Must(ChoosePassTokens(input_, 500)), 500);
  input_.shard_ranks = 1;
  EXPECT_EQ(Must(ChoosePassTokens(input_, 4096)), 0);
}

TEST_F(MemoryPlanTest, FrozenWeightsArePackedOnlyInBf16WithMuchRoom) {
  const auto norm = BuildFixture("llama", "model.norm");
  input_.built = norm.get();
  EXPECT_FALSE(Must(ChoosePacking(input_)));
  input_.bf16 = true;
  EXPECT_TRUE(Must(ChoosePacking(input_)));
  input_.packs_frozen = true;
  // Only the embedding and the other norms stay in the file.
  EXPECT_EQ(Plan().mapped_bytes, 2 * (320 * 48 + 4 * 48));
  EXPECT_GT(Plan().weight_bytes, 4 * (kParameters - 320 * 48));
  input_.machine_bytes = 2 * Plan().needed_bytes - 1;
  EXPECT_FALSE(Must(ChoosePacking(input_)));
}

TEST_F(MemoryPlanTest, AdvisesTheSmallestChangeThatFits) {
  const int64_t needed = Plan().needed_bytes;
  input_.machine_bytes = needed;
  EXPECT_TRUE(Plan().fits);
  input_.machine_bytes = needed - 1;
  EXPECT_FALSE(Plan().fits);
  EXPECT_THAT(Must(AdviseOnMemory(input_)),
              HasSubstr("enable_activation_checkpointing=true"));
  input_.recompute = true;
  input_.machine_bytes = Plan().needed_bytes - 1;
  EXPECT_THAT(Must(AdviseOnMemory(input_)), HasSubstr("cutoff_len=2048"));
}

}  // namespace
}  // namespace temper::train
