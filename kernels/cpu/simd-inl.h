// Vector helpers whose results do not depend on the width of a vector. Included
// once for each Highway target.

#if defined(TEMPER_KERNELS_CPU_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TEMPER_KERNELS_CPU_SIMD_INL_H_
#undef TEMPER_KERNELS_CPU_SIMD_INL_H_
#else
#define TEMPER_KERNELS_CPU_SIMD_INL_H_
#endif

#include <array>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "hwy/highway.h"
#include "kernels/cpu/views.h"
#include "kernels/four_bit.h"

// For lambdas in inner loops, whose vectors must stay in registers.
#define TEMPER_INLINE __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace temper::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vec = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr hn::RebindToUnsigned<Floats> kWords;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Vec Splat(float value) { return hn::Set(kFloats, value); }

// Returns a * b + sum, fused. With kPairs, each lane of `a` and `b` holds two
// bf16 values, and both products are added.
template <bool kPairs>
HWY_INLINE Vec MultiplyAdd(Vec a, Vec b, Vec sum) {
  if constexpr (kPairs) {
    const hn::Repartition<hwy::bfloat16_t, Floats> pairs;
    const auto x = hn::BitCast(pairs, a);
    const auto y = hn::BitCast(pairs, b);
#if HWY_NATIVE_DOT_BF16
    // Stays unused, since the instruction adds both products to one sum.
    Vec second_sum = hn::Zero(kFloats);
    return hn::ReorderWidenMulAccumulate(kFloats, x, y, sum, second_sum);
#else
    return hn::MulEvenAdd(kFloats, x, y, hn::MulOddAdd(kFloats, x, y, sum));
#endif
  } else {
    return hn::MulAdd(a, b, sum);
  }
}

// One vector's worth of a run, starting at element `at`. Only the last may have
// fewer than kLanes elements; its other lanes load as zero.
struct Lanes {
  int64_t at = 0;
  int64_t count = kLanes;

  template <typename T>
  HWY_INLINE Vec Load(const T* run) const {
    const hn::Rebind<T, Floats> tag;
    const auto stored = count == kLanes ? hn::LoadU(tag, run + at)
                                        : hn::LoadN(tag, run + at, count);
    if constexpr (std::is_same_v<T, float>) {
      return stored;
    } else {
      return hn::PromoteTo(kFloats, stored);
    }
  }

  HWY_INLINE void Store(Vec value, float* run) const {
    if (count == kLanes) {
      hn::StoreU(value, kFloats, run + at);
    } else {
      hn::StoreN(value, kFloats, run + at, count);
    }
  }

  HWY_INLINE void Store(Vec value, hwy::bfloat16_t* run) const {
    const hn::Rebind<hwy::bfloat16_t, Floats> halves;
    if (count == kLanes) {
      hn::StoreU(hn::DemoteTo(halves, value), halves, run + at);
    } else {
      hn::StoreN(hn::DemoteTo(halves, value), halves, run + at, count);
    }
  }

  // Returns `value`, with `filler` in the lanes past the end.
  HWY_INLINE Vec Pad(Vec value, float filler) const {
    if (count == kLanes) return value;
    return hn::IfThenElse(hn::FirstN(kFloats, count), value, Splat(filler));
  }
};

// Calls body(lanes) for each vector of a run of `size` elements.
template <typename Body>
HWY_INLINE void ForLanes(int64_t size, Body body) {
  int64_t at = 0;
  for (; at + kLanes <= size; at += kLanes) body(Lanes{at, kLanes});
  if (at < size) body(Lanes{at, size - at});
}

// Calls body.operator()<T>() with the element type of `x`: fp32 or bf16.
template <typename Body>
HWY_INLINE void WithElement(const Stored& x, const Body& body) {
  if (x.storage == StorageType::kBFloat16) {
    body.template operator()<hwy::bfloat16_t>();
  } else {
    body.template operator()<float>();
  }
}

// A sum is kept in 16 lanes, in as many vectors as that takes.
inline constexpr int64_t kSumLanes = 16;
inline constexpr int kSumVectors = kSumLanes / kLanes;
using PartialSums = std::array<Vec, kSumVectors>;

// Calls body(lanes, part) for each vector of a run, where `part` says which
// vector of a PartialSums its elements belong to.
template <typename Body>
HWY_INLINE void ForSumLanes(int64_t size, Body body) {
  int64_t at = 0;
  for (; at + kSumLanes <= size; at += kSumLanes) {
    HWY_UNROLL(2)
    for (int part = 0; part < kSumVectors; ++part) {
      body(Lanes{at + part * kLanes, kLanes}, part);
    }
  }
  HWY_UNROLL(2)
  for (int part = 0; part < kSumVectors; ++part, at += kLanes) {
    if (at < size) body(Lanes{at, HWY_MIN(size - at, kLanes)}, part);
  }
}

// Adds the upper half of the lanes to the lower, until one is left.
template <typename V>
HWY_INLINE float Fold(V sums) {
  if constexpr (hn::MaxLanes(hn::DFromV<V>()) == 1) {
    return hn::GetLane(sums);
  } else {
    const hn::Half<hn::DFromV<V>> half;
    return Fold(hn::LowerHalf(half, sums) + hn::UpperHalf(half, sums));
  }
}

HWY_INLINE float Total(const PartialSums& sums) {
  static_assert(kSumVectors <= 2);
  return Fold(kSumVectors == 1 ? sums.front() : sums.front() + sums.back());
}

// Returns the sum of term(lanes) over a run.
template <typename Term>
HWY_INLINE float Sum(int64_t size, Term term) {
  PartialSums sums{};
  ForSumLanes(size, [&](Lanes lanes, int part) TEMPER_INLINE {
    sums[part] += lanes.Pad(term(lanes), 0);
  });
  return Total(sums);
}

// The same for a run as long as a vocabulary. It sums in stretches, or the
// small terms would be lost to rounding.
template <typename Term>
HWY_INLINE double LongSum(int64_t size, Term term) {
  constexpr int64_t kStretch = 512;
  double total = 0;
  for (int64_t at = 0; at < size; at += kStretch) {
    total += Sum(HWY_MIN(size - at, kStretch), [&](Lanes l) TEMPER_INLINE {
      return term(Lanes{at + l.at, l.count});
    });
  }
  return total;
}

HWY_INLINE float Largest(const float* run, int64_t size) {
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  Vec peaks = Splat(kLowest);
  ForLanes(size, [&](Lanes l) TEMPER_INLINE {
    peaks = hn::Max(peaks, l.Pad(l.Load(run), kLowest));
  });
  return hn::ReduceMax(kFloats, peaks);
}

// Returns e^x within 2 units in the last place, and 0 where that would be
// subnormal. Requires x < 88.
HWY_INLINE Vec Exp(Vec x) {
  // x = n ln 2 + r. Adding this rounds to an integer, and leaves the exponent
  // field of 2^n in the lowest bits.
  const Vec rounder = Splat(0x1.8p23F + 127);
  const Vec rounded = hn::MulAdd(x, Splat(0x1.715476p0F), rounder);
  const Vec n = rounded - rounder;
  Vec r = hn::NegMulAdd(n, Splat(0x1.62e43p-1F), x);
  r = hn::NegMulAdd(n, Splat(-0x1.05c61p-29F), r);
  Vec series = hn::MulAdd(Splat(1.0F / 5040), r, Splat(1.0F / 720));
  series = hn::MulAdd(series, r, Splat(1.0F / 120));
  series = hn::MulAdd(series, r, Splat(1.0F / 24));
  series = hn::MulAdd(series, r, Splat(1.0F / 6));
  series = hn::MulAdd(series, r, Splat(1.0F / 2));
  series = hn::MulAdd(series, r, Splat(1));
  series = hn::MulAdd(series, r, Splat(1));
  const Vec power =
      hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, rounded)));
  return hn::IfThenZeroElse(x < Splat(-87), series * power);
}

HWY_INLINE Vec Sigmoid(Vec x) {
  const Vec small = Exp(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < Splat(0), small, Splat(1)) / (Splat(1) + small);
}

// Rounds a decoded weight.
HWY_INLINE Vec Round(Vec x, FourBitRounding rounding) {
  if (rounding == FourBitRounding::kFloat16) {
    const hn::Rebind<hwy::float16_t, Floats> halves;
    return hn::PromoteTo(kFloats, hn::DemoteTo(halves, x));
  }
  if (rounding == FourBitRounding::kFloat32) return x;
  const auto bits = hn::BitCast(kWords, x);
  const auto odd = hn::ShiftRight<16>(bits) & hn::Set(kWords, 1);
  return hn::BitCast(kFloats, (bits + odd + hn::Set(kWords, 0x7fff)) &
                                  hn::Set(kWords, 0xffff0000));
}

}  // namespace temper::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TEMPER_KERNELS_CPU_SIMD_INL_H_
