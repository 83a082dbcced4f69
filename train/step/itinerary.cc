#include "train/step/itinerary.h"

#include <algorithm>
#include <map>
#include <set>

namespace temper::train {
namespace {

using models::Parameter;

std::vector<Parameter*> ParametersAt(const models::Model& model, size_t stop) {
  return stop < model.stages.size() ? model.stages[stop]->parameters()
                                    : model.head->parameters();
}

const std::vector<std::string>& InputsAt(const models::Model& model,
                                         size_t stop) {
  return stop < model.stages.size() ? model.stages[stop]->inputs()
                                    : model.outputs;
}

// Fills in `units` and `backward`.
std::vector<Stop> ListStops(const models::Model& model,
                            const std::vector<sharding::UnitLayout>& units,
                            bool training) {
  std::map<const Parameter*, size_t> unit_of;
  for (size_t unit = 0; unit < units.size(); ++unit) {
    for (const Parameter* frozen : units[unit].frozen) unit_of[frozen] = unit;
    for (const Parameter* trained : units[unit].trained)
      unit_of[trained] = unit;
  }
  std::vector<Stop> stops(model.stages.size() + 1);
  std::set<std::string> differentiated;
  for (size_t i = 0; i < stops.size(); ++i) {
    std::set<size_t> used;
    for (const Parameter* parameter : ParametersAt(model, i)) {
      used.insert(unit_of.at(parameter));
      stops[i].backward |= training && parameter->trainable;
    }
    stops[i].units.assign(used.begin(), used.end());
    for (const std::string& input : InputsAt(model, i)) {
      stops[i].backward |= differentiated.contains(input);
    }
    if (stops[i].backward && i < model.stages.size()) {
      differentiated.insert(model.stages[i]->output());
    }
  }
  return stops;
}

}  // namespace

std::vector<Stop> PlanItinerary(const models::Model& model,
                                const std::vector<sharding::UnitLayout>& units,
                                PassKind kind) {
  std::vector<Stop> stops =
      ListStops(model, units, kind != PassKind::kEvaluate);
  std::map<size_t, size_t> last_forward;
  std::map<size_t, size_t> last_backward;
  std::map<std::string, size_t> last_reader;
  std::set<std::string> kept;
  for (size_t i = 0; i < stops.size(); ++i) {
    for (const size_t unit : stops[i].units) {
      last_forward[unit] = i;
      if (stops[i].backward) last_backward.try_emplace(unit, i);
    }
    for (const std::string& input : InputsAt(model, i)) {
      last_reader[input] = i;
      if (stops[i].backward) kept.insert(input);
    }
  }
  for (const auto [unit, stop] : last_forward) {
    // The last stages' backward follows at once.
    const bool reshard =
        kind == PassKind::kTrainAndReshard && stop + 2 < stops.size();
    if (reshard || !last_backward.contains(unit)) {
      stops[stop].released_units.push_back(unit);
    }
  }
  for (const auto [unit, stop] : last_backward) {
    stops[stop].finished_units.push_back(unit);
  }
  for (const auto& [name, stop] : last_reader) {
    if (!kept.contains(name)) stops[stop].dropped_values.push_back(name);
  }
  return stops;
}

bool SuitsPieces(const models::Model& model) {
  std::set<const Parameter*> seen;
  int64_t trained = 0;
  int64_t frozen = 0;
  // The head runs once for each output.
  for (size_t i = 0; i < model.stages.size() + model.outputs.size(); ++i) {
    for (const Parameter* parameter : ParametersAt(model, i)) {
      if (seen.insert(parameter).second) {
        (parameter->trainable ? trained : frozen) += parameter->spec.elements();
      } else if (parameter->trainable) {
        return false;
      }
    }
  }
  return trained <= frozen / 4;
}

}  // namespace temper::train
