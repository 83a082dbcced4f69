// What an objective asks of the output head.

#ifndef TEMPER_MODELS_READOUT_H_
#define TEMPER_MODELS_READOUT_H_

#include <cstdint>
#include <functional>
#include <vector>

namespace at {
class Tensor;
}  // namespace at

namespace temper::models {

// The positions at which to run the head, and what to read there.
struct Readout {
  std::vector<int32_t> positions;
  // For each position, the token or label whose log-probability is wanted.
  // Empty for a reward model, whose one output is read directly.
  std::vector<int32_t> targets;
  // The logits are divided by this first.
  double temperature = 1;
  // If set, this stands in for Kernels::CrossEntropy and for `targets`. It is
  // given the logits of a chunk of the positions, and the index of the first.
  std::function<at::Tensor(int64_t first, const at::Tensor& logits,
                           const at::Tensor& weights)>
      read_logits;
};

}  // namespace temper::models

#endif  // TEMPER_MODELS_READOUT_H_
