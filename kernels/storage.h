// How a weight's elements are stored. Matmuls read every kind in place, so code
// above the kernels passes a Storage along without looking inside it.

#ifndef TEMPER_KERNELS_STORAGE_H_
#define TEMPER_KERNELS_STORAGE_H_

#include <cstdint>

#include "kernels/block_scaled.h"
#include "kernels/four_bit.h"
#include "kernels/int8.h"
#include "kernels/packed.h"

namespace temper::kernels {

enum class StorageType : uint8_t {
  kFloat32,
  kBFloat16,
  kFloat16,
  kFourBit,
  kInt8,
  kBlockScaled,
  kPacked
};

struct Storage {
  StorageType type = StorageType::kFloat32;
  // Each is set if `type` names it.
  FourBitFormat four_bit;
  Int8Format int8;
  BlockScaledFormat scaled;
  PackedFormat packed;

  // A quantised or packed matrix is held as a 1-D tensor of bytes() bytes. Any
  // other is held as an ordinary tensor.
  bool quantized() const {
    return type == StorageType::kFourBit || is_int8() || is_block_scaled();
  }
  bool is_packed() const { return type == StorageType::kPacked; }
  bool is_int8() const { return type == StorageType::kInt8; }
  bool is_block_scaled() const { return type == StorageType::kBlockScaled; }

  // These three require quantized() or is_packed().
  int64_t rows() const {
    return Visit([](const auto& format) { return format.rows; });
  }
  int64_t columns() const {
    return Visit([](const auto& format) { return format.columns; });
  }
  int64_t bytes() const {
    return Visit([](const auto& format) { return format.bytes(); });
  }

 private:
  template <typename Function>
  int64_t Visit(Function of_format) const {
    if (is_packed()) return of_format(packed);
    if (is_block_scaled()) return of_format(scaled);
    return is_int8() ? of_format(int8) : of_format(four_bit);
  }
};

inline Storage StorageOf(const BlockScaledFormat& format) {
  return {.type = StorageType::kBlockScaled, .scaled = format};
}

inline Storage StorageOf(const FourBitFormat& format) {
  return {StorageType::kFourBit, format};
}

inline Storage StorageOf(const Int8Format& format) {
  return {.type = StorageType::kInt8, .int8 = format};
}

}  // namespace temper::kernels

#endif  // TEMPER_KERNELS_STORAGE_H_
