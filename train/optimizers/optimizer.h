// How a step's gradients change the weights.

#ifndef TEMPER_TRAIN_OPTIMIZERS_OPTIMIZER_H_
#define TEMPER_TRAIN_OPTIMIZERS_OPTIMIZER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "base/status.h"
#include "models/module_tree.h"

namespace temper::sharding {
class Shards;
}  // namespace temper::sharding

namespace temper::train {

struct Update {
  // From 1.
  int64_t step = 1;
  double learning_rate = 0;
  // What clipping multiplies every gradient by.
  double gradient_scale = 1;
};

// It has no state of its own. Its moments live in each Slice and start at zero,
// so that sharding, checkpoints and the memory plan serve every optimiser.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  // Names the moments of a parameter, each of which has its shape.
  virtual std::vector<std::string> Moments(
      const models::ParameterSpec& parameter) const = 0;

  // Updates every slice. The result must not depend on how parameters are
  // sliced. All ranks call it together.
  virtual absl::Status Apply(const Update& update,
                             sharding::Shards& shards) const = 0;
};

}  // namespace temper::train

#endif  // TEMPER_TRAIN_OPTIMIZERS_OPTIMIZER_H_
