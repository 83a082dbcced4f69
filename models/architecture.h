// From a config.json to a model, whatever its family.

#ifndef TEMPER_MODELS_ARCHITECTURE_H_
#define TEMPER_MODELS_ARCHITECTURE_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/status.h"
#include "io/json.h"
#include "models/decoder_tree.h"
#include "models/module_tree.h"
#include "models/stage.h"

namespace temper::models {

// What a run changes about the model that config.json describes.
struct Variant {
  HeadKind head = HeadKind::kTokens;
  // The depths of multi-token prediction.
  int prediction_depths = 0;
};

struct Architecture {
  // The modules that Transformers has.
  ModuleTree tree;
  // Those that only training has, which are exported on their own.
  std::vector<Module> extra_modules;
  // The parameters that never train.
  std::vector<std::string> fixed;
  Variant variant;
  int64_t vocab_size = 0;
  int64_t hidden_size = 0;
  int64_t max_positions = 0;
  int64_t heads = 0;
  int64_t key_heads = 0;
  // The deviation of a new matrix.
  double initializer_range = 0;
  // The type in which config.json says that the weights are stored.
  at::ScalarType stored_dtype = at::kFloat;
  std::function<Model(const LayerFactory&)> build;
};

// Refuses another architecture by name.
absl::StatusOr<Architecture> ReadArchitecture(const io::Json& config,
                                              const Variant& variant = {});

}  // namespace temper::models

#endif  // TEMPER_MODELS_ARCHITECTURE_H_
