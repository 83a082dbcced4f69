// Seeded inputs for the tests and benchmarks of kernels.

#ifndef TEMPER_KERNELS_SAMPLES_H_
#define TEMPER_KERNELS_SAMPLES_H_

#include <cstdint>
#include <vector>

#include "base/random.h"
#include "kernels/kernels.h"

namespace temper::kernels {

// Two with one seed make the same inputs in the same order.
class Samples {
 public:
  explicit Samples(uint64_t seed = 0) : random_(RandomKey(seed)) {}

  // Returns fp32 values that are uniform in (-bound, bound).
  at::Tensor Values(at::IntArrayRef sizes, float bound = 1);

  // Returns `count` int32 indices below `bound`.
  at::Tensor Indices(int64_t count, int64_t bound);

  // Returns Values({format.rows, format.columns}) in 4 bits.
  Matrix FourBit(const FourBitFormat& format);

  Qkv Heads(int64_t queries, int64_t keys, int64_t heads, int64_t key_heads,
            int64_t head_dim);

 private:
  Random random_;
};

// Returns the spans of documents that attend to themselves.
std::vector<AttentionSpan> DocumentSpans(const std::vector<int64_t>& lengths);

}  // namespace temper::kernels

#endif  // TEMPER_KERNELS_SAMPLES_H_
