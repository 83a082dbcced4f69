// Runs a round of micro-batches through a model: forward over the stages, the
// objective at the head, and backward in reverse. Along the way it gathers and
// frees weights, recomputes activations and reduces gradients.

#ifndef TEMPER_TRAIN_STEP_ENGINE_H_
#define TEMPER_TRAIN_STEP_ENGINE_H_

#include <functional>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/random.h"
#include "models/routing.h"
#include "sharding/runtime/shards.h"
#include "train/data_loader.h"
#include "train/objectives/objective.h"
#include "train/step/schedule.h"

namespace temper::train {

struct EngineOptions {
  bool reshard_after_forward = true;
  // Keeps only each stage's inputs, and repeats its forward before backward.
  bool recompute = false;
  // If set, called before each stage. Once it returns true, the engine returns
  // Cancelled and must not train again. Only for a job of one rank.
  std::function<bool()> interrupted;
};

// The micro-batches that the ranks run together. Each stage takes a rank's own
// in turn, so they share its gathered weights, and keep the bits that they
// would have alone.
struct Round {
  // This rank's, in order. An idle rank has an empty one.
  std::vector<Batch> batches;
  // The number of each of those in its step.
  std::vector<int64_t> numbers;
  // As in Shards::ReduceGradients.
  std::vector<int> owners;
};

class Engine {
 public:
  // Called at the output head with the rows of the current chunk. This and the
  // next are given the micro-batch's number.
  using AtHead =
      absl::FunctionRef<void(int64_t, const data::MicroBatch&, Head&)>;

  // Called between forward and backward, if the model has experts.
  using AtRouters =
      absl::FunctionRef<absl::Status(int64_t, models::RouterLog&)>;

  // The ranks of `context` share each micro-batch.
  Engine(const models::Model& model, sharding::Shards& shards,
         kernels::Kernels& kernels, distributed::Group& context,
         EngineOptions options);

  // Adds the round's gradients to the step's. All ranks call it together.
  // `dropout` is the step's key.
  absl::Status Train(const Round& round, RandomKey dropout, AtHead at_head,
                     AtRouters at_routers);

  // Forward only, with no dropout.
  absl::Status Evaluate(const Round& round, AtHead at_head);

  // One of these ends a step, and completes the sums that Head::Train was
  // given. This is where a step waits for its GPU.
  absl::StatusOr<sharding::GradientTotals> FinishTraining();
  void Synchronize();

  const models::Model& model() const { return model_; }

 private:
  class MicroBatchState;
  class RoundState;

  // Values on their way from the GPU, to be subtracted from `sum`.
  struct PendingLoss {
    at::Tensor values;
    double* sum = nullptr;
  };

  absl::Status Run(const Round& round,
                   const std::vector<ScheduleEntry>& schedule,
                   std::optional<RandomKey> dropout, AtHead at_head,
                   AtRouters at_routers);

  const models::Model& model_;
  sharding::Shards& shards_;
  kernels::Kernels& kernels_;
  distributed::Group& context_;
  const EngineOptions options_;
  const std::vector<ScheduleEntry> training_;
  const std::vector<ScheduleEntry> evaluation_;
  const bool in_chunks_;
  std::vector<PendingLoss> pending_losses_;
};

}  // namespace temper::train

#endif  // TEMPER_TRAIN_STEP_ENGINE_H_
