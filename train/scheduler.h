// The `scheduler` plugins: how the learning rate changes over a run.

#ifndef TEMPER_TRAIN_SCHEDULER_H_
#define TEMPER_TRAIN_SCHEDULER_H_

#include <cstdint>
#include <functional>

#include "registry/family.h"

namespace temper::train {

struct Scheduler {
  // The share of `learning_rate` at a step, counted from 1. As in Transformers,
  // a warm-up starts at 0.
  std::function<double(int64_t step)> factor;
  // Whether a longer run would have had other rates for the same steps.
  bool depends_on_length = false;
  int64_t warmup_steps = 0;
};

// Entry points take the number of steps in the run.
using SchedulerFamily = registry::Family<Scheduler, int64_t>;
const SchedulerFamily& Schedulers();

}  // namespace temper::train

#endif  // TEMPER_TRAIN_SCHEDULER_H_
