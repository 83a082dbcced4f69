#include "kernels/cpu/multiply.h"

#include <array>

#define HWY_TARGET_INCLUDE "kernels/cpu/multiply.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::kernels::cpu::HWY_NAMESPACE {
namespace {

// Left to itself, the compiler reorders an unrolled tile until it runs out of
// registers, and rebuilds addresses at every step. These two prevent that.
template <bool kPairs>
HWY_INLINE void AddInPlace(Vec a, Vec b, Vec& sum) {
  if constexpr (kPairs) {
    sum = MultiplyAdd<kPairs>(a, b, sum);
    asm volatile("" : "+v"(sum.raw));
  } else {
    asm volatile("vfmadd231ps %2, %1, %0"
                 : "+v"(sum.raw)
                 : "v"(a.raw), "v"(b.raw));
  }
}
HWY_INLINE void Pin(const float*& address) { asm volatile("" : "+r"(address)); }

// The rows of a full tile. Three quarters of the registers hold sums, in the
// shape that needs the fewest loads.
constexpr int kWideVectors = kLanes == 16 ? 4 : 3;
constexpr int FullRows(int vectors) {
  if (vectors == 1) return 12;
  return vectors == 3 ? 4 : 6;
}
static_assert(kWideVectors * kLanes ==
              StripColumns(kLanes == 16 ? CpuIsa::kAvx512 : CpuIsa::kAvx2));

// The sums of kRows rows by kVectors vectors, held in registers. A tile of one
// vector may be cut short by the edge of the output.
template <bool kPairs, int kRows, int kVectors>
class Tile {
 public:
  static HWY_NOINLINE void Compute(absl::Span<const Segment> segments,
                                   const View& out, const Epilogue& epilogue,
                                   int64_t row, int64_t column) {
    Tile tile(row, column, out.columns - column);
    tile.Start(out, epilogue);
    for (const Segment& segment : segments) tile.Add(segment);
    tile.Finish(out, epilogue);
  }

 private:
  static constexpr int64_t kColumns = kVectors * kLanes;
  static constexpr int kUnroll = 8;

  HWY_INLINE Tile(int64_t row, int64_t column, int64_t columns_left)
      : row_(row),
        column_(column),
        mask_(hn::FirstN(kFloats, HWY_MIN(columns_left, kLanes))) {}

  template <typename Body>
  HWY_INLINE void ForEachSum(Body body) {
    HWY_UNROLL(12)
    for (int i = 0; i < kRows; ++i) {
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) body(sums_[i][v], i, v * kLanes);
    }
  }

  HWY_INLINE Vec Load(const float* from) const {
    return kVectors == 1 ? hn::MaskedLoad(mask_, kFloats, from)
                         : hn::LoadU(kFloats, from);
  }

  HWY_INLINE float* Corner(const View& view) const {
    return view[row_] + column_;
  }

  HWY_INLINE void Start(const View& out, const Epilogue& epilogue) {
    const float* corner = Corner(out);
    if (epilogue.accumulate) {
      ForEachSum([&](Vec& sum, int i, int64_t j) TEMPER_INLINE {
        sum = Load(corner + i * out.stride + j);
      });
    } else {
      ForEachSum([](Vec& sum, int, int64_t) TEMPER_INLINE { sum = Splat(0); });
    }
    Prefetch(corner + kRows * out.stride, out.stride);
    if (epilogue.addend)
      Prefetch(Corner(epilogue.addend), epilogue.addend.stride);
  }

  HWY_INLINE static void Prefetch(const float* corner, int64_t stride) {
    HWY_UNROLL(12)
    for (int i = 0; i < kRows; ++i) {
      HWY_UNROLL(4)
      for (int j = 0; j < kColumns; j += 16) {
        __builtin_prefetch(corner + i * stride + j);
      }
    }
  }

  // Adds one k, whose left elements are left(0), left(1) and so on.
  template <typename Left>
  HWY_INLINE void Step(Left left, const float* right) {
    std::array<Vec, kVectors> across;
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) across[v] = Load(right + v * kLanes);
    HWY_UNROLL(12)
    for (int i = 0; i < kRows; ++i) {
      const Vec down = Splat(left(i));
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) {
        AddInPlace<kPairs>(down, across[v], sums_[i][v]);
      }
    }
  }

  // Where a core runs two threads, each instruction beside the multiply-adds
  // costs about 4%. So whole tiles are unrolled, with constant offsets.
  HWY_INLINE void Add(const Segment& segment) {
    const bool transposed = segment.left_transposed;
    const int64_t row_step = transposed ? 1 : segment.left.stride;
    const int64_t k_step = transposed ? segment.left.stride : 1;
    const int64_t right_step = segment.right.stride;
    const float* left = segment.left.data + row_ * row_step;
    const float* right = segment.right.data + column_;
    int64_t depth = segment.right.rows;
    if constexpr (kRows == FullRows(kVectors)) {
      const int64_t rounds = depth / kUnroll;
      depth %= kUnroll;
      if (transposed) {
        AddTransposedRounds(rounds, left, k_step, right, right_step);
      } else if (right_step == kColumns) {
        AddRounds<true>(rounds, left, row_step, right, kColumns,
                        segment.prefetcher);
      } else {
        AddRounds<false>(rounds, left, row_step, right, right_step, nullptr);
      }
    }
    for (; depth > 0; --depth, left += k_step, right += right_step) {
      Step([&](int i) TEMPER_INLINE { return left[i * row_step]; }, right);
    }
  }

  // These two take kUnroll values of k a round, and advance their operands.
  template <bool kGapless>
  HWY_INLINE void AddRounds(int64_t rounds, const float*& left,
                            int64_t row_step, const float*& right,
                            int64_t right_step, Prefetcher* prefetcher) {
    std::array<const float*, kRows> rows;
    HWY_UNROLL(12)
    for (int i = 0; i < kRows; ++i) Pin(rows[i] = left + i * row_step);
    for (; rounds > 0; --rounds) {
      HWY_UNROLL(12)
      for (int u = 0; u < kUnroll; ++u) {
        Step([&](int i) TEMPER_INLINE { return rows[i][u]; }, right);
        right += right_step;
        if (!kGapless || u == kUnroll - 1) Pin(right);
      }
      HWY_UNROLL(12)
      for (const float*& row : rows) {
        Pin(row += kUnroll);
        // The next tile's rows come from the L3 cache or from memory.
        __builtin_prefetch(row + kRows * row_step);
      }
      if (prefetcher != nullptr) prefetcher->Next();
    }
    left = rows[0];
  }

  HWY_INLINE void AddTransposedRounds(int64_t rounds, const float*& left,
                                      int64_t k_step, const float*& right,
                                      int64_t right_step) {
    for (; rounds > 0; --rounds) {
      HWY_UNROLL(12)
      for (int u = 0; u < kUnroll; ++u) {
        Step([&](int i) TEMPER_INLINE { return left[i]; }, right);
        Pin(left += k_step);
        Pin(right += right_step);
      }
    }
  }

  HWY_INLINE void Finish(const View& out, const Epilogue& epilogue) {
    if (epilogue.scale != 1) {
      ForEachSum([&](Vec& sum, int, int64_t)
                     TEMPER_INLINE { sum *= Splat(epilogue.scale); });
    }
    if (epilogue.bias != nullptr) {
      ForEachSum([&](Vec& sum, int, int64_t j) TEMPER_INLINE {
        sum += Load(epilogue.bias + column_ + j);
      });
    }
    if (epilogue.addend) {
      ForEachSum([&](Vec& sum, int i, int64_t j) TEMPER_INLINE {
        sum += Load(Corner(epilogue.addend) + i * epilogue.addend.stride + j);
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

// Computes `columns` of the rows from `row` on, in full tiles and then in
// shorter ones for the remaining rows.
template <bool kPairs, int kVectors, int kRows = FullRows(kVectors)>
void Cover(absl::Span<const Segment> segments, const View& out,
           const Epilogue& epilogue, int64_t row, Range columns) {
  for (; row + kRows <= out.rows; row += kRows) {
    for (int64_t column = columns.begin; column < columns.end();
         column += kVectors * kLanes) {
      Tile<kPairs, kRows, kVectors>::Compute(segments, out, epilogue, row,
                                             column);
    }
  }
  if constexpr (kRows > 1) {
    constexpr int kLower = (kRows + 1) / 2;
    Cover<kPairs, kVectors, kLower>(segments, out, epilogue, row, columns);
  }
}

template <bool kPairs>
void Multiply(absl::Span<const Segment> segments, const View& out,
              const Epilogue& epilogue) {
  const Range wide{0, out.columns - out.columns % (kWideVectors * kLanes)};
  const int64_t rest = out.columns - wide.count;
  const Range middle{wide.end(), rest - rest % (2 * kLanes)};
  const Range narrow{middle.end(), rest - middle.count};
  if (wide.count > 0)
    Cover<kPairs, kWideVectors>(segments, out, epilogue, 0, wide);
  if (middle.count > 0) Cover<kPairs, 2>(segments, out, epilogue, 0, middle);
  if (narrow.count > 0) Cover<kPairs, 1>(segments, out, epilogue, 0, narrow);
}

}  // namespace
}  // namespace temper::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::kernels::cpu {

void Multiply(CpuIsa isa, absl::Span<const Segment> segments, const View& out,
              const Epilogue& epilogue) {
  TEMPER_FOR_ISA(isa, Multiply<false>)(segments, out, epilogue);
}

void MultiplyPairs(CpuIsa isa, absl::Span<const Segment> segments,
                   const View& out, const Epilogue& epilogue) {
  TEMPER_FOR_BF16_ISA(isa, Multiply<true>)(segments, out, epilogue);
}

}  // namespace temper::kernels::cpu
#endif  // HWY_ONCE
