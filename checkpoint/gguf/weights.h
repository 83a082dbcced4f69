// Rearranges, rounds and quantises a model's weights on their way into GGUF.

#ifndef TEMPER_CHECKPOINT_GGUF_WEIGHTS_H_
#define TEMPER_CHECKPOINT_GGUF_WEIGHTS_H_

#include <cstdint>
#include <vector>

#include "checkpoint/gguf/tensor_plan.h"
#include "checkpoint/rounding.h"
#include "io/gguf_writer.h"
#include "models/parameter.h"

namespace temper::checkpoint {

// Appends `tensors` to `writer`, holding one parameter at a time. `rounding`
// and `seed` apply to the types of 16 bits. Refuses a value that is not finite.
absl::Status WriteGgufWeights(const std::vector<PlannedTensor>& tensors,
                              const models::Sources& weights, Rounding rounding,
                              int64_t seed, int threads,
                              io::GgufWriter& writer);

}  // namespace temper::checkpoint

#endif  // TEMPER_CHECKPOINT_GGUF_WEIGHTS_H_
