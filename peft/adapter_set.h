// Several adapters on one base, named and checked as SGLang does at start-up.

#ifndef TEMPER_PEFT_ADAPTER_SET_H_
#define TEMPER_PEFT_ADAPTER_SET_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "models/module_tree.h"
#include "peft/stored_adapter.h"
#include "registry/fields.h"

namespace temper::peft {

// Top-level keys. Declare() describes each.
struct AdapterSetConfig {
  std::vector<std::string> lora_paths;
  std::vector<std::string> lora_target_modules;
  std::optional<int64_t> max_lora_rank;

  void Declare(registry::Fields& fields);

  // Returns the path that `lora_paths` gives for `name`, if any.
  std::optional<std::string> PathOf(std::string_view name) const;
};

struct NamedAdapter {
  // What a prompt's `adapter` says. A bare path is its own name.
  std::string name;
  StoredAdapter adapter;
};

struct AdapterSet {
  // In the order of `lora_paths`.
  std::vector<NamedAdapter> adapters;
  // Normalised and sorted: those given, else the union over the adapters.
  std::vector<std::string> target_modules;
  // The one given, else the largest of any module.
  int64_t max_rank = 0;
};

// Opens every adapter of `lora_paths`, a folder or else a name on the hub, and
// reads no weight. One refusal lists every problem: duplicate names, modules
// beyond `lora_target_modules`, ranks above `max_lora_rank`, and what
// OpenAdapter refuses.
absl::StatusOr<AdapterSet> OpenAdapterSet(const AdapterSetConfig& config,
                                          const models::ModuleTree& tree);

}  // namespace temper::peft

#endif  // TEMPER_PEFT_ADAPTER_SET_H_
