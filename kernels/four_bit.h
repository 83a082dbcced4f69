// Weights in 4 bits, coded as bitsandbytes codes them.

#ifndef TEMPER_KERNELS_FOUR_BIT_H_
#define TEMPER_KERNELS_FOUR_BIT_H_

#include <array>
#include <cstdint>

namespace temper::kernels {

enum class FourBitCode : uint8_t { kNf4, kFp4 };

// The type to which a decoded weight is rounded before it is multiplied.
enum class FourBitRounding : uint8_t { kFloat16, kBFloat16, kFloat32 };

// Describes a [rows, columns] matrix held as one run of bytes, so that ranks
// can slice it anywhere. The bytes hold the codes (two a byte, row-major, the
// first in the high nibble), then the scales of the blocks.
struct FourBitFormat {
  int64_t rows = 0;
  int64_t columns = 0;
  FourBitCode code = FourBitCode::kNf4;
  FourBitRounding rounding = FourBitRounding::kFloat16;
  // Weights that share a scale. Blocks run on across rows.
  int64_t block_size = 64;
  // Whether the scales are themselves quantised, to 8 bits.
  bool nested = true;

  int64_t bytes() const;
};

// Returns what each of the 16 codes stands for, before scaling.
const std::array<float, 16>& CodeValues(FourBitCode code);

// Writes the scales of blocks [first, first + count) of the matrix in `bytes`.
// A weight is CodeValues()[its code] * its block's scale in fp32, then rounded.
void DecodeScales(const FourBitFormat& format, const uint8_t* bytes,
                  int64_t first, int64_t count, float* scales);

// Writes weights [first, first + count), counted row-major, of the matrix in
// `bytes`. Plain scalar code: the twin of the widening inside the product.
void Dequantize(const FourBitFormat& format, const uint8_t* bytes,
                int64_t first, int64_t count, float* weights);

}  // namespace temper::kernels

#endif  // TEMPER_KERNELS_FOUR_BIT_H_
