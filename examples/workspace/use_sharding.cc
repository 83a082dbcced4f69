// Divides a model's parameters into the units that ranks gather.

#include <iostream>
#include <vector>

#include "sharding/units.h"

int main() {
  const temper::models::ModuleTree tree = {
      .modules = {{.path = ""},
                  {.path = "block",
                   .class_name = "Block",
                   .parameters = {{"block.weight", {4, 4}}}},
                  {.path = "norm", .parameters = {{"norm.weight", {4}}}}},
      .layer_classes = {"Block"}};
  const std::vector<temper::sharding::Unit> units =
      temper::sharding::SelectUnits(tree).value();
  for (const temper::sharding::Unit& unit : units) {
    std::cout << "unit '" << unit.path << "' holds " << unit.parameters[0]
              << '\n';
  }
}
