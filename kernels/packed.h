// A matrix that a CPU has rearranged for use as a matmul's right operand. The
// values stay as they were, so it gives the same bits as the original.

#ifndef TEMPER_KERNELS_PACKED_H_
#define TEMPER_KERNELS_PACKED_H_

#include <array>
#include <cstdint>

#include "kernels/four_bit.h"

namespace temper::kernels {

// Describes a [rows, columns] matrix held as strips of kStrip columns, one
// after another. A strip is rows of kStrip 32-bit words. Each word holds
// per_word() consecutive rows of one column. In 4 bits, the strip ends with a
// row of fp32 scales for each block of rows.
struct PackedFormat {
  static constexpr int64_t kStrip = 64;
  // Zeros pad the rows to a multiple of this, and fill the last strip.
  static constexpr int64_t kPaddedRows = 32;

  int64_t rows = 0;
  int64_t columns = 0;
  // The elements are fp32, bf16, fp16 or kFourBit, and so many bits wide.
  StorageType element{};
  int bits = 32;

  // In 4 bits: what the codes stand for, and the rows that share a scale.
  const std::array<float, 16>* code_values = nullptr;
  FourBitRounding rounding = FourBitRounding::kFloat32;
  int64_t block_rows = 0;
  // Whether the first code of a byte is in its high nibble.
  bool high_first = false;

  int64_t per_word() const { return 32 / bits; }
  int64_t word_rows() const {
    return (rows + kPaddedRows - 1) / kPaddedRows * kPaddedRows / per_word();
  }
  int64_t strip_words() const {
    return kStrip * (word_rows() + (block_rows > 0 ? rows / block_rows : 0));
  }
  int64_t strips() const { return (columns + kStrip - 1) / kStrip; }
  // A whole vector may be loaded from any word.
  int64_t bytes() const { return 4 * (strips() * strip_words() + kStrip); }
};

}  // namespace temper::kernels

#endif  // TEMPER_KERNELS_PACKED_H_
