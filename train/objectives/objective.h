// What a run minimises. An objective decides what to read from the model's head
// and how much each value weighs. The step knows nothing else about it.

#ifndef TEMPER_TRAIN_OBJECTIVES_OBJECTIVE_H_
#define TEMPER_TRAIN_OBJECTIVES_OBJECTIVE_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "data/micro_batch.h"
#include "models/readout.h"

namespace temper::train {

// The model's head, after a micro-batch has run through the stages. `depth` is
// 0, or a depth of multi-token prediction. Under context parallelism, a
// position that another rank holds reads as 0. Without multi-token prediction,
// a position must have a target, or be the last of its document.
class Head {
 public:
  virtual ~Head() = default;

  virtual std::vector<float> Read(int depth,
                                  const models::Readout& readout) = 0;

  // When training, adds -sum(weights * values) to the loss. If `sum` is not
  // null, the values are subtracted from it by the end of the step. Unlike
  // Read, this does not synchronise with the GPU.
  virtual void Train(int depth, const models::Readout& readout,
                     absl::Span<const float> weights, double* sum) = 0;
};

// A metric is a sum over a step's micro-batches, divided by a count.
struct MetricSums {
  // Each metric's denominator for the whole step.
  absl::Span<const double> counts;
  // Each metric's numerator, which the objective adds to.
  absl::Span<double> sums;
  // Reference log-probabilities by Document::index. See ComputeReference.
  absl::Span<double> reference;
};

// Figures of an evaluation, by name.
using Scores = std::vector<std::pair<std::string, double>>;

class Objective {
 public:
  virtual ~Objective() = default;

  // The names that are logged. The first is the loss.
  virtual std::vector<std::string> metrics() const = 0;

  // The size of MetricSums: one for each metric, then any that Score needs.
  virtual size_t num_sums() const { return metrics().size(); }

  // Returns what an evaluation reports beside the loss.
  virtual Scores Score(absl::Span<const double> /*sums*/,
                       absl::Span<const double> /*counts*/) const {
    return {};
  }

  // Adds what `batch` contributes to the count of each metric.
  virtual void Count(const data::MicroBatch& batch,
                     absl::Span<double> counts) const = 0;

  // Trains on `batch`, so that the step's losses add up to their mean.
  virtual void Apply(const data::MicroBatch& batch, Head& head,
                     const MetricSums& totals) const = 0;

  // Whether Apply compares with the model as it stood before step 1. If so,
  // ComputeReference is first run on that model, and sets the batch's
  // `reference` values.
  virtual bool needs_reference() const { return false; }
  virtual void ComputeReference(const data::MicroBatch& /*batch*/,
                                Head& /*head*/,
                                const MetricSums& /*totals*/) const {}
};

}  // namespace temper::train

#endif  // TEMPER_TRAIN_OBJECTIVES_OBJECTIVE_H_
