// When each unit and each activation is needed in a pass over a model. The
// engine follows this, and the memory plan adds it up.

#ifndef TEMPER_TRAIN_STEP_ITINERARY_H_
#define TEMPER_TRAIN_STEP_ITINERARY_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "models/stage.h"
#include "sharding/runtime/unit_layout.h"

namespace temper::train {

// A stage, or the head.
struct Stop {
  std::vector<size_t> units;
  // Whether anything that trains lies at or before it.
  bool backward = false;
  // What has no further use after its forward, or is fetched again if it has.
  std::vector<size_t> released_units;
  std::vector<std::string> dropped_values;
  // The units whose last backward this is.
  std::vector<size_t> finished_units;
};

enum class PassKind : uint8_t {
  kEvaluate,
  kTrain,
  // Frees units between their forward and their backward.
  kTrainAndReshard,
};

// Returns a stop for each stage, and last the head's.
std::vector<Stop> PlanItinerary(const models::Model& model,
                                const std::vector<sharding::UnitLayout>& units,
                                PassKind kind);

// Returns whether a micro-batch may be taken a few rows at a time, which saves
// memory and changes no bit. All gradients stay open meanwhile, so few
// parameters may train, and each in one place only. Requires whole weights.
bool SuitsPieces(const models::Model& model);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_STEP_ITINERARY_H_
