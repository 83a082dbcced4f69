#include "sharding/runtime/unit_layout.h"

#include <cstdint>

#include "sharding/units.h"

namespace temper::sharding {

absl::StatusOr<std::vector<UnitLayout>> LayOutUnits(
    const models::ParameterTable& table, const models::ModuleTree& tree,
    int ranks) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Unit> units, SelectUnits(tree));
  std::vector<UnitLayout> layouts;
  for (const Unit& unit : units) {
    UnitLayout& layout = layouts.emplace_back(UnitLayout{.path = unit.path});
    std::vector<int64_t> bytes;
    std::vector<int64_t> floats;
    for (const std::string& name : unit.parameters) {
      models::Parameter* parameter = table.Find(name);
      if (parameter->trainable) {
        layout.trained.push_back(parameter);
        floats.push_back(parameter->held_elements());
      } else {
        layout.frozen.push_back(parameter);
        bytes.push_back(parameter->held_bytes());
      }
    }
    layout.frozen_bytes = FlatLayout(bytes, ranks);
    layout.trained_floats = FlatLayout(floats, ranks);
  }
  return layouts;
}

}  // namespace temper::sharding
