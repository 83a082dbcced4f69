// The loss that spreads tokens evenly over a model's experts, as Transformers
// has it: the number of experts times the sum over them of f * p. Over all the
// layers and tokens of a micro-batch, f is how often the expert was chosen, and
// p is its mean probability. Even routing gives top_k.

#ifndef TEMPER_TRAIN_STEP_LOAD_BALANCING_H_
#define TEMPER_TRAIN_STEP_LOAD_BALANCING_H_

#include <cstdint>
#include <vector>

#include "base/status.h"
#include "distributed/collectives.h"
#include "models/routing.h"
#include "models/stage.h"

namespace temper::train {

// What the routers did in a step.
struct ExpertUse {
  // The micro-batches' losses, weighted by their tokens.
  double loss = 0;
  // The tokens of the busiest expert of any layer, over an even share.
  double max_load = 0;
  // The experts, of all layers, that got no token.
  int64_t unused = 0;
};

// Follows one step on one rank.
class LoadBalancing {
 public:
  // The step has `tokens` in all, in `passes`. The ranks of `context`
  // share each of those.
  LoadBalancing(const models::Model& model, double coefficient, int64_t tokens,
                int64_t passes, distributed::Group& context);

  // Takes the log of this rank's part of a pass, and sets the gradient
  // in it. All ranks of `context` call it together.
  absl::Status Add(int64_t pass, models::RouterLog& log);

  // All ranks of `world` call it together.
  absl::StatusOr<ExpertUse> Finish(distributed::Group& world);

 private:
  const models::Model& model_;
  const double coefficient_;
  const double tokens_;
  distributed::Group& context_;
  // Each is filled by one rank, so their sum does not depend on the ranks.
  std::vector<double> losses_;
  // [layers, experts]: the tokens that each got on this rank.
  std::vector<int64_t> loads_;
};

}  // namespace temper::train

#endif  // TEMPER_TRAIN_STEP_LOAD_BALANCING_H_
