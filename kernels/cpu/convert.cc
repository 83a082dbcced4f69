#include "kernels/cpu/convert.h"

#include <algorithm>
#include <array>
#include <bit>

#include "kernels/cpu/multiply.h"
#include "kernels/four_bit.h"

#define HWY_TARGET_INCLUDE "kernels/cpu/convert.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::kernels::cpu::HWY_NAMESPACE {
namespace {

// Short rows far apart defeat the hardware's prefetcher.
constexpr int64_t kRowsAhead = 32;
constexpr int64_t kStripColumns =
    StripColumns(kLanes == 16 ? CpuIsa::kAvx512 : CpuIsa::kAvx2);

// Backward packs every weight in strips, whose rows are too short for a loop.
template <typename T>
void UpcastStrip(const Stored in, const View out) {
  for (int64_t row = 0; row < in.rows; ++row) {
    const T* from = in.Row<T>(row);
    // Starts from the end, because the previous strip has already fetched the
    // start.
    HWY_UNROLL(4)
    for (int64_t at = kStripColumns - 1; at >= 0; at -= 64 / int{sizeof(T)}) {
      __builtin_prefetch(from + kRowsAhead * in.stride + at);
    }
    HWY_UNROLL(4)
    for (int64_t at = 0; at < kStripColumns; at += kLanes) {
      Lanes{at}.Store(Lanes{at}.Load(from), out[row]);
    }
  }
}

template <typename T>
void UpcastRows(const Stored in, const View out) {
  if (in.columns == kStripColumns) return UpcastStrip<T>(in, out);
  for (int64_t row = 0; row < in.rows; ++row) {
    const T* from = in.Row<T>(row);
    float* to = out[row];
    ForLanes(in.columns, [&](Lanes lanes) TEMPER_INLINE {
      __builtin_prefetch(from + kRowsAhead * in.stride + lanes.at);
      lanes.Store(lanes.Load(from), to);
    });
  }
}

// Decodes weights [first, first + count) of one block, by looking their codes
// up among the 16 values that the block can hold. `kHighFirst` says which
// nibble of a byte comes first.
template <bool kHighFirst>
HWY_INLINE void DecodeRun(const uint8_t* codes, int64_t first, int64_t count,
                          Vec low_values, Vec high_values, float* to) {
  const hn::Repartition<uint64_t, Floats> pairs;
  const hn::Rebind<uint8_t, decltype(pairs)> bytes;
  int64_t at = 0;
  for (; first % 2 == 0 && at + kLanes <= count; at += kLanes) {
    const auto both =
        hn::PromoteTo(pairs, hn::LoadU(bytes, codes + first / 2 + at / 2));
    const auto spread = kHighFirst
                            ? hn::ShiftRight<4>(both) | hn::ShiftLeft<32>(both)
                            : both | hn::ShiftLeft<28>(both);
    const auto index = hn::BitCast(kWords, spread) & hn::Set(kWords, 15);
    const auto lanes = hn::IndicesFromVec(kFloats, index);
    hn::StoreU(kLanes == 16 ? hn::TableLookupLanes(low_values, lanes)
                            : hn::TwoTablesLookupLanes(kFloats, low_values,
                                                       high_values, lanes),
               kFloats, to + at);
  }
  if (HWY_LIKELY(at == count)) return;
  std::array<float, 16> values;
  hn::StoreU(low_values, kFloats, values.data());
  hn::StoreU(high_values, kFloats, values.data() + 16 - kLanes);
  for (; at < count; ++at) {
    const uint8_t both = codes[(first + at) / 2];
    to[at] =
        values[((first + at) % 2 == 0) == kHighFirst ? both >> 4 : both & 15];
  }
}

void DecodeRows(const Stored in, const View out) {
  const FourBitFormat format = *in.format;
  const int block_bits =
      std::countr_zero(static_cast<uint64_t>(format.block_size));
  const auto* codes = static_cast<const uint8_t*>(in.data);
  const float* values = CodeValues(format.code).data();
  const Vec low_values = hn::LoadU(kFloats, values);
  const Vec high_values = hn::LoadU(kFloats, values + 16 - kLanes);
  for (int64_t row = 0; row < in.rows; ++row) {
    const int64_t first = in.first + row * in.stride;
    int64_t block = first >> block_bits;
    for (int64_t at = 0; at < in.columns; ++block) {
      __builtin_prefetch(codes + (first + at + kRowsAhead * in.stride) / 2);
      const int64_t end =
          std::min(in.columns, (block + 1) * format.block_size - first);
      const Vec scale = Splat(in.scales[block]);
      DecodeRun<true>(codes, first + at, end - at,
                      Round(low_values * scale, format.rounding),
                      Round(high_values * scale, format.rounding),
                      out[row] + at);
      at = end;
    }
  }
}

// E4M3 is fp16 with one bit less of exponent, and so 2^8 times as large.
HWY_INLINE Vec LoadE4m3(const uint8_t* codes, Lanes l) {
  const hn::Rebind<uint8_t, Floats> bytes;
  const hn::Rebind<uint16_t, Floats> shorts;
  const auto code = hn::PromoteTo(
      shorts, l.count == kLanes ? hn::LoadU(bytes, codes + l.at)
                                : hn::LoadN(bytes, codes + l.at, l.count));
  // Adding the sign's bit moves it up by one place.
  const auto bits = hn::ShiftLeft<7>(code + (code & hn::Set(shorts, 0x80)));
  const Vec value =
      hn::PromoteTo(kFloats,
                    hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), bits)) *
      Splat(256);
  // The largest code stands for NaN.
  return hn::IfThenElse(hn::Abs(value) > Splat(448), hn::NaN(kFloats), value);
}

void DecodeScaledRows(const Stored in, const View out) {
  const BlockScaledFormat& format = *in.scaled;
  const auto* codes = static_cast<const uint8_t*>(in.data);
  const Vec low_values = hn::LoadU(kFloats, kE2m1Values.data());
  const Vec high_values = hn::LoadU(kFloats, kE2m1Values.data() + 16 - kLanes);
  const int64_t top = in.first / format.columns;
  const int64_t left = in.first % format.columns;
  const int64_t blocks_across = format.blocks_across();
  const int64_t first_block = left / format.block_columns;
  for (int64_t row = 0; row < in.rows; ++row) {
    const int64_t first = in.first + row * in.stride;
    const int64_t grid_row = (top + row) / format.block_rows * blocks_across;
    for (int64_t at = 0, block = first_block; at < in.columns; ++block) {
      __builtin_prefetch(codes + ((first + at + kRowsAhead * in.stride) >>
                                  (format.mxfp4 ? 1 : 0)));
      const int64_t end =
          std::min(in.columns, (block + 1) * format.block_columns - left);
      const Vec scale = Splat(format.Scale(grid_row + block));
      if (format.mxfp4) {
        DecodeRun<false>(codes, first + at, end - at,
                         Round(low_values * scale, format.rounding),
                         Round(high_values * scale, format.rounding),
                         out[row] + at);
      } else {
        ForLanes(end - at, [&](Lanes l) TEMPER_INLINE {
          l.Store(
              Round(LoadE4m3(codes + first + at, l) * scale, format.rounding),
              out[row] + at);
        });
      }
      at = end;
    }
  }
}

HWY_MAYBE_UNUSED void UpcastBlock(const Stored& in, const View& out) {
  switch (in.storage) {
    case StorageType::kFloat32:
      return UpcastRows<float>(in, out);
    case StorageType::kBFloat16:
      return UpcastRows<hwy::bfloat16_t>(in, out);
    case StorageType::kFloat16:
      return UpcastRows<hwy::float16_t>(in, out);
    case StorageType::kFourBit:
      return DecodeRows(in, out);
    case StorageType::kBlockScaled:
      return DecodeScaledRows(in, out);
    case StorageType::kInt8:
    case StorageType::kPacked:
      HWY_ABORT("This matrix is not stored in rows.");
  }
}

// Swaps the odd groups of kGroup lanes in `a` with the even ones in `b`.
template <int kGroup>
HWY_INLINE void SwapGroups(Vec& a, Vec& b) {
  const Vec first = a;
  if constexpr (kGroup == 1) {
    a = hn::InterleaveEven(kFloats, first, b);
    b = hn::InterleaveOdd(kFloats, first, b);
  } else if constexpr (kGroup == 2) {
    const hn::Repartition<double, Floats> wide;
    const auto x = hn::BitCast(wide, a);
    const auto y = hn::BitCast(wide, b);
    a = hn::BitCast(kFloats, hn::InterleaveLower(wide, x, y));
    b = hn::BitCast(kFloats, hn::InterleaveUpper(wide, x, y));
  } else if constexpr (2 * kGroup == kLanes) {
    a = hn::ConcatLowerLower(kFloats, b, first);
    b = hn::ConcatUpperUpper(kFloats, b, first);
  } else {
    a = hn::InterleaveEvenBlocks(kFloats, first, b);
    b = hn::InterleaveOddBlocks(kFloats, first, b);
  }
}

template <int kGroup = 1>
HWY_INLINE void TransposeSquare(std::array<Vec, kLanes>& square) {
  HWY_UNROLL(16)
  for (int i = 0; i < kLanes; ++i) {
    if ((i & kGroup) == 0) SwapGroups<kGroup>(square[i], square[i | kGroup]);
  }
  if constexpr (2 * kGroup < kLanes) TransposeSquare<2 * kGroup>(square);
}

// Reads a few rows side by side, so that it writes whole cache lines.
template <typename T>
void TransposeRows(const Stored in, const View out) {
  constexpr int64_t kSideBySide = 32;
  constexpr int64_t kAhead = 128 / sizeof(T);
  for (int64_t first = 0; first < in.rows; first += kSideBySide) {
    const int64_t rows = Chunk(first, kSideBySide, in.rows).count;
    ForLanes(in.columns, [&](Lanes across) TEMPER_INLINE {
      ForLanes(rows, [&](Lanes down) TEMPER_INLINE {
        const T* from = in.Row<T>(first + down.at);
        std::array<Vec, kLanes> square;
        HWY_UNROLL(16)
        for (int i = 0; i < kLanes; ++i, from += in.stride) {
          square[i] = i < down.count ? across.Load(from) : Splat(0);
          __builtin_prefetch(from + across.at + kAhead);
        }
        TransposeSquare(square);
        float* to = out[across.at] + first;
        HWY_UNROLL(16)
        for (int i = 0; i < kLanes; ++i, to += out.stride) {
          if (i < across.count) down.Store(square[i], to);
        }
      });
    });
  }
}

HWY_MAYBE_UNUSED void TransposeBlock(const Stored& in, const View& out) {
  if (in.storage == StorageType::kBFloat16) {
    TransposeRows<hwy::bfloat16_t>(in, out);
  } else {
    TransposeRows<float>(in, out);
  }
}

HWY_MAYBE_UNUSED void RoundBlock(const View in, const Stored out,
                                 bool whole_pairs) {
  const hn::Rebind<hwy::bfloat16_t, Floats> halves;
  const hn::Repartition<hwy::bfloat16_t, Floats> twice;
  for (int64_t row = 0; row < in.rows; ++row) {
    auto* to = out.Row<hwy::bfloat16_t>(row);
    int64_t first = 0;
    for (; first + 2 * kLanes <= in.columns; first += 2 * kLanes) {
      hn::StoreU(hn::OrderedDemote2To(twice, Lanes{first}.Load(in[row]),
                                      Lanes{first + kLanes}.Load(in[row])),
                 twice, to + first);
    }
    ForLanes(in.columns - first, [&](Lanes lanes) TEMPER_INLINE {
      lanes.at += first;
      hn::StoreN(hn::DemoteTo(halves, lanes.Load(in[row])), halves,
                 to + lanes.at,
                 whole_pairs ? RoundUp(lanes.count, 2) : lanes.count);
    });
  }
}

HWY_MAYBE_UNUSED void PairRows(const Stored in, const View out) {
  for (int64_t row = 0; row < in.rows; row += 2) {
    const auto* even = in.Row<hwy::bfloat16_t>(row);
    const auto* odd = even + in.stride;
    const bool has_odd = row + 1 < in.rows;
    ForLanes(in.columns, [&](Lanes lanes) TEMPER_INLINE {
      __builtin_prefetch(even + kRowsAhead * in.stride + lanes.at);
      __builtin_prefetch(odd + kRowsAhead * in.stride + lanes.at);
      // A bf16 value is the upper half of the same value in fp32.
      const auto low =
          hn::ShiftRight<16>(hn::BitCast(kWords, lanes.Load(even)));
      const Vec high = has_odd ? lanes.Load(odd) : Splat(0);
      lanes.Store(hn::Or(hn::BitCast(kFloats, low), high), out[row / 2]);
    });
  }
}

}  // namespace
}  // namespace temper::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::kernels::cpu {

void UpcastBlock(CpuIsa isa, const Stored& in, const View& out) {
  TEMPER_FOR_ISA(isa, UpcastBlock)(in, out);
}

void TransposeBlock(CpuIsa isa, const Stored& in, const View& out) {
  TEMPER_FOR_ISA(isa, TransposeBlock)(in, out);
}

void RoundBlock(CpuIsa isa, const View& in, const Stored& out,
                bool whole_pairs) {
  TEMPER_FOR_BF16_ISA(isa, RoundBlock)(in, out, whole_pairs);
}

void PairRows(CpuIsa isa, const Stored& in, const View& out) {
  TEMPER_FOR_BF16_ISA(isa, PairRows)(in, out);
}

}  // namespace temper::kernels::cpu
#endif  // HWY_ONCE
