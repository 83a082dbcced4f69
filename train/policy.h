// The model under training, run forward between its steps.

#ifndef TEMPER_TRAIN_POLICY_H_
#define TEMPER_TRAIN_POLICY_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "inference/request.h"
#include "inference/text_model.h"
#include "peft/layers/build_model.h"
#include "runtime/rank.h"
#include "sharding/runtime/shards.h"

namespace temper::train {

// From the memory plan.
struct GenerationMemory {
  int64_t cache_bytes = 0;
  // Whether there is room for a packed copy of the weights.
  bool packs = false;
};

// Every method is collective, and holds all the weights on each rank while it
// runs. What the constructor is given must outlive it.
class Policy {
 public:
  using Builder =
      std::function<absl::StatusOr<std::unique_ptr<peft::BuiltModel>>()>;

  // `build_initial` builds the model again, as it is before step 1.
  Policy(const runtime::Rank& rank, peft::BuiltModel& built,
         sharding::Shards& shards, GenerationMemory memory,
         Builder build_initial);

  // See inference::GenerateOnAllRanks.
  absl::StatusOr<std::vector<inference::Completion>> Generate(
      const inference::TextModel& text,
      std::vector<inference::Request> requests, int64_t group);

  // Calls `use` with the model as it was before step 1. That shares the frozen
  // weights, and reads its own copy of the others on first use.
  absl::Status WithInitialModel(
      absl::FunctionRef<void(const models::Model&)> use);

 private:
  absl::Status GatherAll();
  void ReleaseAll();

  const runtime::Rank& rank_;
  peft::BuiltModel& built_;
  sharding::Shards& shards_;
  const GenerationMemory memory_;
  const Builder build_initial_;
  std::unique_ptr<peft::BuiltModel> initial_;
};

}  // namespace temper::train

#endif  // TEMPER_TRAIN_POLICY_H_
