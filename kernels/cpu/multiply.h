// The inner loops of matrix products, on one thread.

#ifndef TEMPER_KERNELS_CPU_MULTIPLY_H_
#define TEMPER_KERNELS_CPU_MULTIPLY_H_

#include <cstdint>

#include "absl/types/span.h"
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

// One stretch of k. Element (i, k) of its left operand is left[i][k], or
// left[k][i] if `left_transposed`.
struct Segment {
  Grid left;
  bool left_transposed = false;
  Grid right;
};

// Where a sum starts, and what is done to it at its end.
struct Ends {
  bool accumulate = false;
  float scale = 1;
  const float* bias = nullptr;
  Grid addend;

  Ends Block(Range down, Range across) const {
    return {accumulate, scale, bias == nullptr ? nullptr : bias + across.begin,
            addend.Block(down, across)};
  }
};

// Writes the sum of the segments' products to `out`: one chain of fused
// multiply-adds an element, in order of k.
void Multiply(CpuIsa isa, absl::Span<const Segment> segments, const Grid& out,
              const Ends& ends = {});

// Applies the scale, the bias and the addend to sums that are already in `out`.
inline void Finish(CpuIsa isa, const Grid& out, Ends ends) {
  ends.accumulate = true;
  Multiply(isa, {}, out, ends);
}

// As Multiply, where each word of an operand holds k and k + 1 in bf16. With
// AVX-512, requires AVX512-BF16.
void MultiplyPairs(CpuIsa isa, absl::Span<const Segment> segments,
                   const Grid& out, const Ends& ends);

// Adds the dot product of row i of `left` and row j of `right` to out[i][j].
// `right` may not be in 4 bits.
void AddDots(CpuIsa isa, const Grid& left, const Stored& right,
             const Grid& out);

}  // namespace temper::kernels::cpu

#endif  // TEMPER_KERNELS_CPU_MULTIPLY_H_
