// One figure of a step.

#ifndef TEMPER_TRAIN_METRIC_H_
#define TEMPER_TRAIN_METRIC_H_

#include <string>

namespace temper::train {

struct Metric {
  std::string name;
  double value = 0;
  // Whether it is written without a fraction.
  bool count = false;
};

}  // namespace temper::train

#endif  // TEMPER_TRAIN_METRIC_H_
