// The micro-kernels of matmuls, on one thread.

#ifndef TEMPER_KERNELS_CPU_MULTIPLY_H_
#define TEMPER_KERNELS_CPU_MULTIPLY_H_

#include <algorithm>
#include <cstdint>

#include "absl/types/span.h"
#include "kernels/cpu/prefetcher.h"
#include "kernels/cpu/views.h"
#include "kernels/cpu/workers.h"

namespace temper::kernels::cpu {

// A right operand is multiplied fastest in strips of this many columns, each
// with no gaps between its rows.
constexpr int64_t StripColumns(CpuIsa isa) {
  return isa == CpuIsa::kAvx2 ? 24 : 64;
}
// A multiple of the rows that are held in registers at once.
inline constexpr int64_t kTileRows = 12;
// A tile is lower than that if a thread would otherwise get none of `rows`.
constexpr int64_t TileRows(int64_t rows, int threads) {
  return std::clamp<int64_t>(rows / threads, 1, kTileRows);
}

// The operands for one range of k. Element (i, k) of the left operand is
// left[i][k], or left[k][i] if `left_transposed`.
struct Segment {
  View left;
  bool left_transposed = false;
  View right;
  // If set, advanced once for every few values of k.
  Prefetcher* prefetcher = nullptr;
};

// The fields of MatmulOptions that say how a sum starts and finishes.
struct Epilogue {
  bool accumulate = false;
  float scale = 1;
  const float* bias = nullptr;
  View addend;

  Epilogue Block(Range down, Range across) const {
    return {accumulate, scale, bias == nullptr ? nullptr : bias + across.begin,
            addend.Block(down, across)};
  }
};

// Writes the sum of the segments' products to `out`. Each element is one chain
// of fused multiply-adds, in order of k.
void Multiply(CpuIsa isa, absl::Span<const Segment> segments, const View& out,
              const Epilogue& epilogue = {});

// Applies the scale, the bias and the addend to sums that are already in `out`.
inline void Finish(CpuIsa isa, const View& out, Epilogue epilogue) {
  epilogue.accumulate = true;
  Multiply(isa, {}, out, epilogue);
}

// Like Multiply, but each 32-bit word of an operand holds elements k and k + 1
// in bf16. With AVX-512, requires AVX512-BF16.
void MultiplyPairs(CpuIsa isa, absl::Span<const Segment> segments,
                   const View& out, const Epilogue& epilogue);

}  // namespace temper::kernels::cpu

#endif  // TEMPER_KERNELS_CPU_MULTIPLY_H_
