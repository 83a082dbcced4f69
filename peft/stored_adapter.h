// An adapter on disk, checked against a model from headers alone.

#ifndef TEMPER_PEFT_STORED_ADAPTER_H_
#define TEMPER_PEFT_STORED_ADAPTER_H_

#include <filesystem>

#include "base/status.h"
#include "io/safetensors.h"
#include "models/module_tree.h"
#include "peft/adapter_config.h"
#include "peft/adapter_plan.h"

namespace temper::peft {

struct StoredAdapter {
  std::filesystem::path folder;
  AdapterPlan plan;
  // Exactly plan.Tensors(), by name, each F32, F16 or BF16 and of its shape.
  io::TensorFiles::Map tensors;
  // Copies of the base's embedding and head, which PEFT saves beside an adapter
  // that targets them, by their names in the tree and of their shapes. PEFT
  // loads them over the base's own, so use them or check that they are equal.
  io::TensorFiles::Map base_copies;
};

// Opens the adapter in `folder`, touching no tensor's data. Refuses, all at
// once: what ReadAdapterConfig and PlanAdapter refuse, wrong shapes and types,
// tensors that the config does not explain, and missing ones.
absl::StatusOr<StoredAdapter> OpenAdapter(const std::filesystem::path& folder,
                                          const models::ModuleTree& tree);

// The same for a config that was read and planned already.
absl::StatusOr<StoredAdapter> OpenAdapter(const std::filesystem::path& folder,
                                          const models::ModuleTree& tree,
                                          AdapterPlan plan);

}  // namespace temper::peft

#endif  // TEMPER_PEFT_STORED_ADAPTER_H_
