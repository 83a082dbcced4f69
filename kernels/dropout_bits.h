// The random bits behind dropout, shared by every kernel set. Stored runs and
// golden values depend on them.

#ifndef TEMPER_KERNELS_DROPOUT_BITS_H_
#define TEMPER_KERNELS_DROPOUT_BITS_H_

#include <cstdint>

#include "base/random.h"

namespace temper::kernels {

// Decides for the elements of one token's row.
class DropoutRow {
 public:
  // Requires 0 <= probability < 1.
  constexpr DropoutRow(float probability, uint64_t module_key,
                       uint64_t token_key)
      : threshold_(static_cast<uint32_t>(probability * 0x1p32)),
        key_(RandomKey(module_key).Bits(token_key)) {}

  // Two rounds of multiply and shift, each keyed. They are 32 bits wide so that
  // a loop over columns vectorises on any CPU.
  constexpr bool Keeps(uint32_t column) const {
    uint32_t bits = column * 0x9e3779b9U + static_cast<uint32_t>(key_);
    bits = (bits ^ (bits >> 16)) * 0x85ebca6bU;
    bits += static_cast<uint32_t>(key_ >> 32);
    bits = (bits ^ (bits >> 13)) * 0xc2b2ae35U;
    return (bits ^ (bits >> 16)) >= threshold_;
  }

 private:
  uint32_t threshold_;
  uint64_t key_;
};

}  // namespace temper::kernels

#endif  // TEMPER_KERNELS_DROPOUT_BITS_H_
