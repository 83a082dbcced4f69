#include "inference/served_model.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/text.h"
#include "checkpoint/run_folder.h"
#include "distributed/resources.h"
#include "inference/new_tokens.h"
#include "kernels/gpu/gpu.h"

namespace temper::inference {
namespace {

// Whether casting the base to bf16 would lose a merged adapter's update. All
// adapters of a list but the last are merged as they are loaded.
bool HasUpdateBelowBf16(const checkpoint::WeightChoice& choice) {
  return choice.adapters.size() > 1 ||
         (choice.base.config.contains(checkpoint::kMergedAdapters) &&
          choice.base.architecture.stored_dtype != at::kBFloat16);
}

int64_t WeightBytes(const peft::BuiltModel& built) {
  int64_t bytes = 0;
  for (const models::Parameter& parameter : built.parameters.all()) {
    bytes += parameter.held_bytes();
  }
  return bytes;
}

int64_t MemoryOf(const runtime::Rank& rank) {
  if (rank.gpu() != nullptr) return rank.gpu()->description().free_bytes;
  return distributed::AvailableResources().memory_bytes /
         rank.job().placement().local_world_size;
}

}  // namespace

absl::StatusOr<ServedModel> ServedModel::Open(const runtime::Rank& rank,
                                              const Config& config) {
  ABSL_ASSIGN_OR_RETURN(checkpoint::WeightChoice choice,
                        checkpoint::WeightChoice::Make(rank, config));
  return Open(rank, config, std::move(choice));
}

absl::StatusOr<ServedModel> ServedModel::Open(const runtime::Rank& rank,
                                              const Config& config,
                                              checkpoint::WeightChoice chosen) {
  ServedModel served{.choice = std::move(chosen)};
  const checkpoint::WeightChoice& choice = served.choice;
  // An adapter brings its own rows. The base alone gets them as training does,
  // so that it can be compared with the result.
  if (choice.adapters.empty() && choice.named.empty()) {
    ABSL_RETURN_IF_ERROR(
        AddNewTokens(config.chat, choice.tokenizer_folder, served.choice.base));
  }
  if (!choice.named.empty() && choice.adapters.size() > 1) {
    return Refuse(
        "With lora_paths, adapter_name_or_path may name only one adapter.");
  }
  if (rank.kernels().uses_bf16() && HasUpdateBelowBf16(choice)) {
    rank.Say(
        "Multiplying in fp32, since bf16 would round the merged update away.");
    runtime::ComputeConfig compute = config.compute;
    compute.bf16 = false;
    ABSL_ASSIGN_OR_RETURN(runtime::Rank in_fp32, rank.WithKernels(compute));
    served.rank = std::make_unique<runtime::Rank>(std::move(in_fp32));
  } else {
    served.rank = std::make_unique<runtime::Rank>(rank);
  }
  if (!choice.adapters.empty()) {
    served.default_route = static_cast<int>(choice.named.size());
  } else if (config.model.adapter &&
             config.serving.PathOf(*config.model.adapter)) {
    ABSL_ASSIGN_OR_RETURN(served.default_route,
                          served.Route(config.model.adapter));
  }
  ABSL_ASSIGN_OR_RETURN(const checkpoint::BaseWeights weights,
                        checkpoint::OpenBaseWeights(rank, choice.base, config));
  served.files = weights.files;
  served.fingerprint = weights.fingerprint;
  for (const peft::StoredAdapter& adapter : choice.adapters) {
    checkpoint::AddFilesOf(adapter.tensors, served.files);
    served.fingerprint += checkpoint::Fingerprint(adapter.tensors);
  }
  ABSL_ASSIGN_OR_RETURN(const peft::BuildSpec build_spec,
                        choice.MakeBuildSpec(*served.rank, weights));
  if (!models::AnyQuantized(weights.sources)) {
    for (const peft::StoredAdapter& adapter : choice.adapters) {
      rank.Say(checkpoint::WarningOfFourBits(adapter.folder));
    }
    for (const peft::NamedAdapter& one : choice.named) {
      rank.Say(checkpoint::WarningOfFourBits(one.adapter.folder));
    }
  }
  served.built = peft::BuildModel(choice.base.architecture, build_spec);
  return served;
}

absl::StatusOr<int> ServedModel::Route(
    const std::optional<std::string>& name) const {
  if (!name) return default_route;
  std::vector<std::string> names;
  for (const peft::NamedAdapter& named : choice.named) {
    if (named.name == *name) return static_cast<int>(names.size());
    names.push_back(named.name);
  }
  if (*name == checkpoint::kNoAdapter &&
      (!names.empty() || choice.adapters.empty()))
    return -1;
  if (*name == checkpoint::kNoAdapter) {
    return Refuse(
        "this adapter cannot be switched off. Start with adapter=none, or give "
        "it a name in lora_paths.");
  }
  return Refuse("the adapter '%s' is not among those of lora_paths: [%s].%s",
                *name, absl::StrJoin(names, ", "), DidYouMean(*name, names));
}

absl::Status ServedModel::CheckWritesText() const {
  if (!choice.base.scores()) return absl::OkStatus();
  return Refuse(
      "These weights score text and write none. Use `generate` for their "
      "scores, or set adapter=none.");
}

absl::Status ServedModel::LoadWhole() const {
  if (WeightBytes(*built) > MemoryOf(*rank) / 4 * 3) {
    return built->parameters.LoadWhole(rank->kernels().device().id());
  }
  ABSL_RETURN_IF_ERROR(built->parameters.LoadPacked(rank->kernels()));
  kernels::ReleaseFreeCpuMemory();
  return absl::OkStatus();
}

int64_t ServedModel::CacheBytes() const {
  // The other half is for activations, and for the cache's room to grow.
  const int64_t memory = MemoryOf(*rank);
  return std::max((memory - WeightBytes(*built)) / 2, memory / 16);
}

}  // namespace temper::inference
