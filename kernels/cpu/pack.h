// Copies a block of an operand into the layout that products read, on one
// thread.

#ifndef TEMPER_KERNELS_CPU_PACK_H_
#define TEMPER_KERNELS_CPU_PACK_H_

#include <array>
#include <cstdint>

#include "kernels/cpu/options.h"
#include "kernels/cpu/views.h"

namespace temper::kernels::cpu {

inline constexpr int64_t kLineWords = 16;

// Holds a block between two conversions, in the L1 cache.
inline constexpr int64_t kStagingWords = 4096;
struct alignas(64) Staging : std::array<float, kStagingWords> {
  View Shaped(int64_t rows, int64_t columns) {
    return {data(), rows, columns, RoundUp(columns, kLineWords)};
  }
};

// Calls body(down, across) for blocks of a matrix that fit a Staging.
template <typename Body>
void ForBlocks(int64_t rows, int64_t columns, int64_t block_rows, Body body) {
  const int64_t block_columns = kStagingWords / block_rows;
  for (int64_t i = 0; i < rows; i += block_rows) {
    for (int64_t j = 0; j < columns; j += block_columns) {
      body(Chunk(i, block_rows, rows), Chunk(j, block_columns, columns));
    }
  }
}

// Returns `block` itself if it is in fp32, and else a copy in `staging`.
View InFp32(CpuIsa isa, const Stored& block, Staging& staging);

void PackFp32(CpuIsa isa, const Operand& matrix, const View& out);

// Returns the rows of `block` as pairs of bf16, or null if they are not stored
// so.
View PairsInPlace(const Stored& block);

// These round to bf16, and put k and k + 1 in one word. Where `out` is deeper
// than the operand, they fill it up with zeros.
void PackLeftPairs(CpuIsa isa, const Operand& left, const View& out);
void PackRightPairs(CpuIsa isa, const Operand& right, const View& out);

}  // namespace temper::kernels::cpu

#endif  // TEMPER_KERNELS_CPU_PACK_H_
