// What an `objective` plugin provides.

#ifndef TEMPER_TRAIN_OBJECTIVES_TASK_H_
#define TEMPER_TRAIN_OBJECTIVES_TASK_H_

#include <cstdint>
#include <functional>
#include <memory>

#include "train/modality.h"
#include "train/objectives/objective.h"

namespace temper::train {

// All but `config` outlive the loaders. Its `global_batch_size` is set.
struct TaskInputs {
  const runtime::Rank& rank;
  const Config& config;
  const checkpoint::BaseModel& base;
  const Modality& modality;
};

// An objective, and what it needs of the data and the model.
struct Task {
  // Takes the number of a classifier's labels, which the data may decide.
  std::function<std::unique_ptr<Objective>(int64_t num_labels)> make_objective;
  data::RowKind rows = data::RowKind::kSupervised;
  models::HeadKind head = models::HeadKind::kTokens;
  // If set, gives the batches in place of Modality::TrainingLoaders.
  std::function<absl::StatusOr<DataLoaders>(const TaskInputs&)> load;

  absl::StatusOr<DataLoaders> Load(const TaskInputs& in) const {
    return load ? load(in)
                : in.modality.TrainingLoaders(in.config, {rows, &in.rank});
  }
};

}  // namespace temper::train

#endif  // TEMPER_TRAIN_OBJECTIVES_TASK_H_
