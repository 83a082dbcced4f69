// The layout of each unit's two flat buffers, of frozen and of trained
// parameters.

#ifndef TEMPER_SHARDING_RUNTIME_UNIT_LAYOUT_H_
#define TEMPER_SHARDING_RUNTIME_UNIT_LAYOUT_H_

#include <string>
#include <vector>

#include "base/status.h"
#include "models/module_tree.h"
#include "models/parameter.h"
#include "sharding/flat_layout.h"

namespace temper::sharding {

struct UnitLayout {
  // Empty for the root.
  std::string path;
  // Frozen parameters keep their stored types, so their layout counts bytes.
  std::vector<models::Parameter*> frozen;
  FlatLayout frozen_bytes;
  std::vector<models::Parameter*> trained;
  FlatLayout trained_floats;

  // Whether a bf16 copy of the trained parameters is no larger than the frozen
  // ones, as with an adapter.
  bool mostly_frozen() const {
    return 2 * trained_floats.whole_size() <= frozen_bytes.whole_size();
  }
};

// Lays out the units of SelectUnits(tree) for `ranks` ranks. Requires a tree
// that names exactly the parameters of `table`.
absl::StatusOr<std::vector<UnitLayout>> LayOutUnits(
    const models::ParameterTable& table, const models::ModuleTree& tree,
    int ranks);

}  // namespace temper::sharding

#endif  // TEMPER_SHARDING_RUNTIME_UNIT_LAYOUT_H_
