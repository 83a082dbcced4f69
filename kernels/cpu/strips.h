// Writes and reads a matrix in a PackedFormat.

#ifndef TEMPER_KERNELS_CPU_STRIPS_H_
#define TEMPER_KERNELS_CPU_STRIPS_H_

#include <optional>

#include "kernels/cpu/views.h"
#include "kernels/cpu/workers.h"
#include "kernels/packed.h"

namespace temper::kernels::cpu {

// Returns nothing for a matrix that cannot be packed: an empty one, one in int8
// or FP8, or one in 4 bits whose blocks do not run down its columns.
std::optional<PackedFormat> PackedFormatOf(const Operand& matrix);

// Writes the whole of `matrix` to `words`, which has format.bytes().
void WriteStrips(Workers& workers, const Operand& matrix,
                 const PackedFormat& format, float* words);

// The functions below take a block of a packed matrix. With `pairs`, each word
// of the result holds two rows in bf16, and the block must start at an even
// row.

// Returns the words that hold `block`, as far as its first strip goes.
View WordsOf(const Stored& block);

// Whether WordsOf(block) is already what ReadStrips would write.
bool IsInPlace(const Stored& block, bool pairs);

// Writes `block` to `out`, in fp32 or as pairs.
void ReadStrips(CpuIsa isa, const Stored& block, bool pairs, const View& out);

}  // namespace temper::kernels::cpu

#endif  // TEMPER_KERNELS_CPU_STRIPS_H_
