// A model that is ready to evaluate or to generate.

#ifndef TEMPER_INFERENCE_SERVED_MODEL_H_
#define TEMPER_INFERENCE_SERVED_MODEL_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/weight_choice.h"
#include "inference/config.h"
#include "peft/layers/build_model.h"

namespace temper::inference {

struct ServedModel {
  // Validates the model and adapters without loading weights.
  static absl::StatusOr<ServedModel> Open(const runtime::Rank& rank,
                                          const Config& config);
  // The same for a choice that was made from `config`.
  static absl::StatusOr<ServedModel> Open(const runtime::Rank& rank,
                                          const Config& config,
                                          checkpoint::WeightChoice chosen);

  // Returns the value for Pass::adapters of a prompt's `adapter`.
  absl::StatusOr<int> Route(const std::optional<std::string>& name) const;

  // Refuses a reward model or a classifier.
  absl::Status CheckWritesText() const;

  // Loads every parameter, unsharded and for forward alone. Matrices are
  // packed, unless the machine has too little memory and must read them from
  // disk.
  absl::Status LoadWhole() const;

  // Returns the memory that is left for a cache beside the weights.
  int64_t CacheBytes() const;

  // The caller's rank, but with fp32 kernels if bf16 would round away an update
  // that has been merged into the weights. Compute with these kernels.
  std::unique_ptr<const runtime::Rank> rank;
  checkpoint::WeightChoice choice;
  std::unique_ptr<peft::BuiltModel> built;
  // The weight files of the base and of `choice.adapters`.
  checkpoint::WeightFiles files;
  // Their checkpoint::Fingerprint.
  std::string fingerprint;
  // For a prompt that names no adapter.
  int default_route = -1;
};

}  // namespace temper::inference

#endif  // TEMPER_INFERENCE_SERVED_MODEL_H_
