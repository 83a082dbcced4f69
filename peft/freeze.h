// The `freeze` plugin: some of the model's own parameters train.

#ifndef TEMPER_PEFT_FREEZE_H_
#define TEMPER_PEFT_FREEZE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "base/status.h"
#include "models/module_tree.h"
#include "registry/fields.h"

namespace temper::peft {

// Declare() describes each member.
struct FreezeParams {
  int64_t freeze_trainable_layers = 2;
  std::vector<std::string> freeze_trainable_modules = {"all"};
  std::vector<std::string> freeze_extra_modules;

  void Declare(registry::Fields& fields);
};

// Returns the names of the parameters that train, in the tree's order.
//
// Names match whole path parts, so `norm` is the final norm alone. Layers are
// counted in each stack, as in an encoder and a decoder. A tied head stays
// tied: naming either end trains the one matrix, which is listed once, under
// the name that the other is `tied_to`. Refuses a name that matches nothing,
// and a choice that trains nothing.
absl::StatusOr<std::vector<std::string>> TrainableParameters(
    const models::ModuleTree& tree, const FreezeParams& params);

}  // namespace temper::peft

#endif  // TEMPER_PEFT_FREEZE_H_
