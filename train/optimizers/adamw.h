// AdamW, with weight decay on matrices only.

#ifndef TEMPER_TRAIN_OPTIMIZERS_ADAMW_H_
#define TEMPER_TRAIN_OPTIMIZERS_ADAMW_H_

#include <memory>
#include <vector>

#include "absl/types/span.h"
#include "registry/fields.h"
#include "train/optimizers/optimizer.h"

namespace temper::kernels {
class Kernels;
}  // namespace temper::kernels

namespace temper::sharding {
struct Slice;
}  // namespace temper::sharding

namespace temper::train {

struct AdamWParams {
  std::vector<double> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0.01;

  void Declare(registry::Fields& f);
  absl::Status Validate() const;
};

absl::StatusOr<std::shared_ptr<const Optimizer>> MakeAdamW(
    const AdamWParams& params);

// For optimisers that leave some parameters to AdamW.
std::vector<std::string> AdamWMoments();
void ApplyAdamW(const AdamWParams& params, const Update& update,
                absl::Span<const sharding::Slice> slices,
                kernels::Kernels& kernels);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_OPTIMIZERS_ADAMW_H_
