// The `optimizer` plugins.

#ifndef TEMPER_TRAIN_OPTIMIZERS_OPTIMIZERS_H_
#define TEMPER_TRAIN_OPTIMIZERS_OPTIMIZERS_H_

#include <memory>

#include "registry/family.h"
#include "train/optimizers/optimizer.h"

namespace temper::train {

using OptimizerFamily = registry::Family<std::shared_ptr<const Optimizer>>;

const OptimizerFamily& Optimizers();

}  // namespace temper::train

#endif  // TEMPER_TRAIN_OPTIMIZERS_OPTIMIZERS_H_
