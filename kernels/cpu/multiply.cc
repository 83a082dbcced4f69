#include "kernels/cpu/multiply.h"

#include <array>

#define HWY_TARGET_INCLUDE "kernels/cpu/multiply.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::kernels::cpu::HWY_NAMESPACE {
namespace {

// The sums of kRows rows by kVectors vectors, held in registers. A tile of one
// vector may be cut short by the edge of the output.
template <bool kPairs, int kRows, int kVectors>
class Tile {
 public:
  static HWY_NOINLINE void Compute(absl::Span<const Segment> segments,
                                   const Grid& out, const Ends& ends,
                                   int64_t row, int64_t column) {
    Tile tile(row, column, out.columns - column);
    tile.Start(out, ends);
    for (const Segment& segment : segments) tile.Add(segment);
    tile.Finish(out, ends);
  }

 private:
  HWY_INLINE Tile(int64_t row, int64_t column, int64_t columns_left)
      : row_(row),
        column_(column),
        mask_(hn::FirstN(kFloats, HWY_MIN(columns_left, kLanes))) {}

  template <typename Body>
  HWY_INLINE void ForEachSum(Body body) {
    HWY_UNROLL(8)
    for (int i = 0; i < kRows; ++i) {
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) body(sums_[i][v], i, v * kLanes);
    }
  }

  HWY_INLINE Vec Load(const float* from) const {
    return kVectors == 1 ? hn::MaskedLoad(mask_, kFloats, from)
                         : hn::LoadU(kFloats, from);
  }

  HWY_INLINE float* Corner(const Grid& grid) const {
    return grid[row_] + column_;
  }

  HWY_INLINE void Start(const Grid& out, const Ends& ends) {
    const float* corner = Corner(out);
    if (ends.accumulate) {
      ForEachSum([&](Vec& sum, int i, int64_t j) TEMPER_INLINE {
        sum = Load(corner + i * out.stride + j);
      });
    } else {
      ForEachSum([&](Vec& sum, int i, int64_t j) TEMPER_INLINE {
        sum = hn::Zero(kFloats);
        __builtin_prefetch(corner + i * out.stride + j);
      });
    }
  }

  HWY_INLINE void Add(const Segment& segment) {
    const bool transposed = segment.left_transposed;
    const int64_t row_step = transposed ? 1 : segment.left.stride;
    const int64_t k_step = transposed ? segment.left.stride : 1;
    const float* left = segment.left.data + row_ * row_step;
    const float* right = segment.right.data + column_;
    for (int64_t k = segment.right.rows; k > 0; --k) {
      ForEachSum([&](Vec& sum, int i, int64_t j) TEMPER_INLINE {
        sum = MultiplyAdd<kPairs>(Splat(left[i * row_step]), Load(right + j),
                                  sum);
      });
      left += k_step;
      right += segment.right.stride;
    }
  }

  HWY_INLINE void Finish(const Grid& out, const Ends& ends) {
    if (ends.scale != 1) {
      ForEachSum([&](Vec& sum, int, int64_t)
                     TEMPER_INLINE { sum *= Splat(ends.scale); });
    }
    if (ends.bias != nullptr) {
      ForEachSum([&](Vec& sum, int, int64_t j)
                     TEMPER_INLINE { sum += Load(ends.bias + column_ + j); });
    }
    if (ends.addend) {
      ForEachSum([&](Vec& sum, int i, int64_t j) TEMPER_INLINE {
        sum += Load(Corner(ends.addend) + i * ends.addend.stride + j);
      });
    }
    float* corner = Corner(out);
    const int64_t stride = out.stride;
    ForEachSum([&](Vec& sum, int i, int64_t j) TEMPER_INLINE {
      if constexpr (kVectors == 1) {
        hn::BlendedStore(sum, mask_, kFloats, corner + i * stride);
      } else {
        hn::StoreU(sum, kFloats, corner + i * stride + j);
      }
    });
  }

  int64_t row_;
  int64_t column_;
  hn::Mask<Floats> mask_;
  std::array<std::array<Vec, kVectors>, kRows> sums_;
};

// Covers `columns` of the rows from `row` on with tiles, and the last few rows
// with lower ones.
template <bool kPairs, int kRows, int kVectors>
void Cover(absl::Span<const Segment> segments, const Grid& out,
           const Ends& ends, int64_t row, Range columns) {
  for (; row + kRows <= out.rows; row += kRows) {
    for (int64_t column = columns.begin; column < columns.end();
         column += kVectors * kLanes) {
      Tile<kPairs, kRows, kVectors>::Compute(segments, out, ends, row, column);
    }
  }
  if constexpr (kRows > 1) {
    Cover<kPairs, kRows / 2, kVectors>(segments, out, ends, row, columns);
  }
}

template <bool kPairs>
void Multiply(absl::Span<const Segment> segments, const Grid& out,
              const Ends& ends) {
  // Three quarters of the registers hold sums.
  constexpr int kVectors = kLanes == 16 ? 4 : 2;
  const int64_t narrow = out.columns % (kVectors * kLanes);
  const int64_t wide = out.columns - narrow;
  if (wide > 0) Cover<kPairs, 6, kVectors>(segments, out, ends, 0, {0, wide});
  if (narrow > 0) Cover<kPairs, 8, 1>(segments, out, ends, 0, {wide, narrow});
}

// Takes kRows rows of `right` at a time, which hides the latency of their sums.
template <typename T, int kRows = 4>
void AddDotsFrom(const Grid& left, const Stored& right, const Grid& out,
                 int64_t row) {
  for (; row + kRows <= right.rows; row += kRows) {
    const T* rows = right.Row<T>(row);
    for (int64_t i = 0; i < left.rows; ++i) {
      std::array<PartialSums, kRows> sums{};
      ForSumLanes(left.columns, [&](Lanes lanes, int part) TEMPER_INLINE {
        const Vec x = lanes.Load(left[i]);
        HWY_UNROLL(4)
        for (int j = 0; j < kRows; ++j) {
          sums[j][part] =
              hn::MulAdd(x, lanes.Load(rows + j * right.stride), sums[j][part]);
        }
      });
      HWY_UNROLL(4)
      for (int j = 0; j < kRows; ++j) out[i][row + j] += Total(sums[j]);
    }
  }
  if constexpr (kRows > 1) AddDotsFrom<T, 1>(left, right, out, row);
}

HWY_MAYBE_UNUSED void AddDots(const Grid& left, const Stored& right,
                              const Grid& out) {
  if (right.storage == Storage::kBFloat16) {
    AddDotsFrom<hwy::bfloat16_t>(left, right, out, 0);
  } else if (right.storage == Storage::kFloat16) {
    AddDotsFrom<hwy::float16_t>(left, right, out, 0);
  } else {
    AddDotsFrom<float>(left, right, out, 0);
  }
}

}  // namespace
}  // namespace temper::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::kernels::cpu {

void Multiply(CpuIsa isa, absl::Span<const Segment> segments, const Grid& out,
              const Ends& ends) {
  TEMPER_FOR_ISA(isa, Multiply<false>)(segments, out, ends);
}

void MultiplyPairs(CpuIsa isa, absl::Span<const Segment> segments,
                   const Grid& out, const Ends& ends) {
  TEMPER_FOR_BF16_ISA(isa, Multiply<true>)(segments, out, ends);
}

void AddDots(CpuIsa isa, const Grid& left, const Stored& right,
             const Grid& out) {
  TEMPER_FOR_ISA(isa, AddDots)(left, right, out);
}

}  // namespace temper::kernels::cpu
#endif  // HWY_ONCE
