// Frozen weights in int8, packed for integer matmuls.
//
// Both operands of a matmul are quantised along the dimension that it sums
// over, with a scale for each token and for each output. First, each run of 64
// values is multiplied by a Hadamard matrix. That spreads an outlier over its
// run, and cancels in the product. Forward and backward sum over different
// dimensions of a weight, so it is held twice.
//
// Each output's mean weight is taken out first, and multiplied in fp32.
// Embeddings share a large mean, which cancels in the head's backward only if
// the rounded gradients still add up to zero. They do not, and training then
// drifts.
//
// A weight's scale also keeps the sum of the codes 2i and 2i + 1 within 128.
// AVX2 adds the products of such a pair in 16 bits, which then cannot saturate.

#ifndef TEMPER_KERNELS_INT8_H_
#define TEMPER_KERNELS_INT8_H_

#include <cstdint>

namespace temper::kernels {

inline constexpr int64_t kHadamardSize = 64;

// A longer sum is split into blocks, each with scales of its own.
inline constexpr int64_t kInt8Depth = 2048;

// One block of one copy of a weight: `outputs` vectors of `depth` values. Both
// counts are padded with zeros to a multiple of 64. From byte `first` on, it
// holds the codes, and then three arrays with an entry for each output: its
// fp32 scale, its fp32 mean, and the int32 sum of its codes.
struct Int8Layout {
  // Outputs whose codes are interleaved, four values of k at a time.
  static constexpr int64_t kGroup = 16;

  static constexpr int64_t Padded(int64_t size) {
    return (size + kHadamardSize - 1) / kHadamardSize * kHadamardSize;
  }

  int64_t CodeAt(int64_t output, int64_t k) const {
    return first + output / kGroup * kGroup * Padded(depth) +
           k / 4 * 4 * kGroup + output % kGroup * 4 + k % 4;
  }
  int64_t scales_at() const { return first + Padded(outputs) * Padded(depth); }
  int64_t means_at() const { return scales_at() + 4 * Padded(outputs); }
  int64_t sums_at() const { return means_at() + 4 * Padded(outputs); }

  int64_t outputs = 0;
  int64_t depth = 0;
  int64_t first = 0;
};

// Describes a [rows, columns] matrix held as one run of bytes: the copy for
// forward, and then the copy for backward.
struct Int8Format {
  // Returns the block that starts at `k`, which is 0 or where a block ends.
  Int8Layout Block(bool forward, int64_t k) const;
  int64_t bytes() const;

  int64_t rows = 0;
  int64_t columns = 0;
};

// Writes the weights of one row, as the copy for forward has them.
void Dequantize(const Int8Format& format, const uint8_t* bytes, int64_t row,
                float* weights);

}  // namespace temper::kernels

#endif  // TEMPER_KERNELS_INT8_H_
