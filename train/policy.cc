#include "train/policy.h"

#include <utility>

#include "inference/many_ranks.h"

namespace temper::train {

using models::Parameter;

Policy::Policy(const runtime::Rank& rank, peft::BuiltModel& built,
               sharding::Shards& shards, GenerationMemory memory,
               Builder build_initial)
    : rank_(rank),
      built_(built),
      shards_(shards),
      memory_(memory),
      build_initial_(std::move(build_initial)) {}

absl::StatusOr<std::vector<inference::Completion>> Policy::Generate(
    const inference::TextModel& text, std::vector<inference::Request> requests,
    int64_t group) {
  ABSL_RETURN_IF_ERROR(GatherAll());
  // Packing costs about as much as two tokens, and between generations the
  // step's activations take over its memory.
  std::vector<Parameter*> packed;
  for (Parameter& parameter : built_.parameters.all()) {
    if (!memory_.packs || parameter.packed.data.defined()) continue;
    packed.emplace_back(&parameter)->Pack(rank_.kernels());
  }
  inference::Engine engine(built_.model, rank_.kernels(),
                           {.stop_tokens = text.stop_tokens,
                            .tokenizer = text.tokenizer,
                            .cache_bytes = memory_.cache_bytes});
  auto completions =
      inference::GenerateOnAllRanks(rank_, engine, std::move(requests), group);
  for (Parameter* parameter : packed) parameter->packed = {};
  ReleaseAll();
  return completions;
}

absl::Status Policy::WithInitialModel(
    absl::FunctionRef<void(const models::Model&)> use) {
  if (initial_ == nullptr) {
    ABSL_ASSIGN_OR_RETURN(initial_, build_initial_());
    for (Parameter& parameter : initial_->parameters.all()) {
      if (!std::exchange(parameter.trainable, false)) continue;
      ABSL_RETURN_IF_ERROR(parameter.LoadWhole(rank_.kernels().device().id()));
    }
  }
  ABSL_RETURN_IF_ERROR(GatherAll());
  std::vector<Parameter*> borrowers;
  for (const Parameter& parameter : built_.parameters.all()) {
    if (parameter.trainable) continue;
    borrowers.push_back(initial_->parameters.Find(parameter.spec.name));
    borrowers.back()->value = parameter.value;
  }
  use(initial_->model);
  for (Parameter* parameter : borrowers) parameter->value.reset();
  ReleaseAll();
  return absl::OkStatus();
}

absl::Status Policy::GatherAll() {
  for (size_t unit = 0; unit < shards_.units().size(); ++unit) {
    ABSL_RETURN_IF_ERROR(shards_.Gather(unit));
  }
  return absl::OkStatus();
}

void Policy::ReleaseAll() {
  for (size_t unit = 0; unit < shards_.units().size(); ++unit)
    shards_.Release(unit);
}

}  // namespace temper::train
