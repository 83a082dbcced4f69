#include "kernels/cpu/strips.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>

#include "kernels/cpu/convert.h"

#define HWY_TARGET_INCLUDE "kernels/cpu/strips.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kStrip = PackedFormat::kStrip;

// Each reader's Row(k) returns a function from a column to the fp32 values of
// row k from that column on.

template <StorageType kElement>
struct FloatReader {
  const float* words;

  HWY_INLINE auto Row(int64_t k) const {
    constexpr bool kWhole = kElement == StorageType::kFloat32;
    return [row = words + (kWhole ? k : k >> 1) * kStrip,
            shift = hn::Set(kWords, (k & 1) * 16)](int64_t at) TEMPER_INLINE {
      const Vec word = hn::LoadU(kFloats, row + at);
      if constexpr (kWhole) return word;
      const auto half = hn::BitCast(kWords, word) >> shift;
      if constexpr (kElement == StorageType::kBFloat16) {
        return hn::BitCast(kFloats, hn::ShiftLeft<16>(half));
      }
      return hn::PromoteTo(
          kFloats,
          hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(),
                      hn::TruncateTo(hn::Rebind<uint16_t, Floats>(), half)));
    };
  }
};

template <FourBitRounding kRounding>
struct CodeReader {
  HWY_INLINE CodeReader(const PackedFormat& format, const float* first)
      : words(first),
        scales(first + format.word_rows() * kStrip),
        block_shift(std::countr_zero(static_cast<uint64_t>(format.block_rows))),
        swap(format.high_first ? 1 : 0),
        low(hn::LoadU(kFloats, format.code_values->data())),
        high(hn::LoadU(kFloats, format.code_values->data() + 16 - kLanes)) {}

  HWY_INLINE const float* ScalesOf(int64_t k) const {
    return scales + (k >> block_shift) * kStrip;
  }

  // Looks up the lowest four bits of each lane.
  HWY_INLINE Vec Values(hn::Vec<decltype(kWords)> lanes) const {
    const auto codes = hn::IndicesFromVec(kFloats, lanes & hn::Set(kWords, 15));
    return kLanes == 16 ? hn::TableLookupLanes(low, codes)
                        : hn::TwoTablesLookupLanes(kFloats, low, high, codes);
  }

  HWY_INLINE auto Row(int64_t k) const {
    return [this, row = words + (k >> 3) * kStrip, scale = ScalesOf(k),
            shift = hn::Set(kWords, ((k & 7) ^ swap) * 4)](
               int64_t at) TEMPER_INLINE {
      const auto word = hn::BitCast(kWords, hn::LoadU(kFloats, row + at));
      return Round(Values(word >> shift) * hn::LoadU(kFloats, scale + at),
                   kRounding);
    };
  }

  const float* words;
  const float* scales;
  int block_shift;
  int swap;
  Vec low, high;
};

// Rounds both to bf16 as RoundBlock does, and puts them side by side.
HWY_INLINE Vec Paired(Vec even, Vec odd) {
  const hn::Repartition<hwy::bfloat16_t, Floats> both;
  const hn::Repartition<uint16_t, Floats> shorts;
  const auto lane = hn::Iota(shorts, 0);
  const auto from = hn::ShiftRight<1>(lane) +
                    (lane & hn::Set(shorts, 1)) * hn::Set(shorts, kLanes);
  return hn::BitCast(
      kFloats, hn::TableLookupLanes(
                   hn::BitCast(shorts, hn::OrderedDemote2To(both, even, odd)),
                   hn::IndicesFromVec(shorts, from)));
}

template <typename Values>
HWY_INLINE void WriteRow(Values values, int64_t columns, float* to) {
  if (columns == kStrip) {
    HWY_UNROLL(8)
    for (int64_t at = 0; at < kStrip; at += kLanes) {
      hn::StoreU(values(at), kFloats, to + at);
    }
  } else {
    ForLanes(columns,
             [&](Lanes l) TEMPER_INLINE { l.Store(values(l.at), to); });
  }
}

template <bool kPairs, typename Reader>
HWY_INLINE void ReadRows(const Reader reader, Range rows, const View out) {
  float* to = out.data;
  for (int64_t k = rows.begin; k < rows.end();
       k += kPairs ? 2 : 1, to += out.stride) {
    if constexpr (kPairs) {
      WriteRow([even = reader.Row(k), odd = reader.Row(k + 1)](int64_t at)
                   TEMPER_INLINE { return Paired(even(at), odd(at)); },
               out.columns, to);
    } else {
      WriteRow(reader.Row(k), out.columns, to);
    }
  }
}

// Whether each of a strip's `scales` is 0, or at least `least` and small enough
// that no code, which is at most 6, takes it past fp16's range.
HWY_INLINE bool AllWithin(const float* scales, float least) {
  bool normal = true;
  for (int64_t at = 0; at < kStrip; at += kLanes) {
    const Vec scale = hn::Abs(hn::LoadU(kFloats, scales + at));
    normal &= hn::AllTrue(
        kFloats, hn::And(scale < Splat(0x1p13F),
                         hn::Or(scale == Splat(0), scale >= Splat(least))));
  }
  return normal;
}

// Returns a normal number's bits, whose upper half is then its bf16. Integer
// instructions do that in a third of the time that conversions take.
template <FourBitRounding kRounding>
HWY_INLINE auto RoundedUpperHalf(Vec x) {
  // By way of fp16, every lower half from 0x7000 to 0x9000 becomes a tie.
  constexpr uint32_t kTies =
      kRounding == FourBitRounding::kFloat16 ? 0x1000 : 0;
  const auto bits = hn::BitCast(kWords, x);
  return hn::MaskedAddOr(bits + hn::Set(kWords, 0x7fff - kTies),
                         hn::TestBit(bits, hn::Set(kWords, 0x10000)), bits,
                         hn::Set(kWords, 0x8000 + kTies));
}

// Writes the four rows of pairs that one row of a whole strip's words holds.
template <FourBitRounding kRounding>
HWY_INLINE void ReadEightCodes(const CodeReader<kRounding>& reader, int64_t k,
                               float* to, int64_t stride) {
  const float* scales = reader.ScalesOf(k);
  for (int64_t at = 0; at < kStrip; at += kLanes) {
    auto word = hn::BitCast(
        kWords, hn::LoadU(kFloats, reader.words + (k >> 3) * kStrip + at));
    const Vec scale = hn::LoadU(kFloats, scales + at);
    const auto half = [&](int nibble) TEMPER_INLINE {
      return RoundedUpperHalf<kRounding>(
          reader.Values(word >> hn::Set(kWords, (nibble ^ reader.swap) * 4)) *
          scale);
    };
    HWY_UNROLL(4)
    for (int pair = 0; pair < 4; ++pair) {
      const auto both =
          hn::OrAnd(hn::ShiftRight<16>(half(2 * pair)), half(2 * pair + 1),
                    hn::Set(kWords, 0xffff0000));
      hn::StoreU(hn::BitCast(kFloats, both), kFloats, to + pair * stride + at);
    }
  }
}

template <bool kPairs, FourBitRounding kRounding>
HWY_INLINE void ReadCodes(const PackedFormat& format, const float* words,
                          Range rows, const View out) {
  const CodeReader<kRounding> reader(format, words);
  if (!kPairs || out.columns < kStrip || (rows.begin | rows.count) % 8 != 0) {
    return ReadRows<kPairs>(reader, rows, out);
  }
  const auto nonzero = [](Vec codes) TEMPER_INLINE {
    return hn::IfThenElse(codes == Splat(0), Splat(1), hn::Abs(codes));
  };
  // From this scale on, every code but 0 gives a normal number.
  const float least =
      (kRounding == FourBitRounding::kFloat16 ? 0x1p-13F : 0x1p-125F) /
      hn::ReduceMin(kFloats,
                    hn::Min(nonzero(reader.low), nonzero(reader.high)));
  constexpr int64_t kWordsOfLine = 16;
  // Unpacking takes longer than the matmul, which leaves time to fetch ahead.
  const auto fetch_in_next_strip =
      [ahead = format.strip_words()](const float* row) TEMPER_INLINE {
        for (int64_t at = 0; at < kStrip; at += kWordsOfLine) {
          __builtin_prefetch(row + ahead + at, /*rw=*/0, /*locality=*/2);
        }
      };
  bool normal = false;
  for (int64_t k = rows.begin; k < rows.end(); k += 8) {
    if (k == rows.begin || (k & (format.block_rows - 1)) == 0) {
      normal = AllWithin(reader.ScalesOf(k), least);
      fetch_in_next_strip(reader.ScalesOf(k));
    }
    fetch_in_next_strip(words + (k >> 3) * kStrip);
    const View four = out.Rows({(k - rows.begin) / 2, 4});
    if (normal) {
      ReadEightCodes(reader, k, four.data, four.stride);
    } else {
      ReadRows<kPairs>(reader, {k, 8}, four);
    }
  }
}

// `words` points at a column in the first row of a strip.
template <bool kPairs>
void ReadStrip(const PackedFormat& format, const float* words, Range rows,
               const View& out) {
  using enum FourBitRounding;
  if (format.element == StorageType::kFloat32) {
    ReadRows<kPairs>(FloatReader<StorageType::kFloat32>{words}, rows, out);
  } else if (format.element == StorageType::kBFloat16) {
    ReadRows<kPairs>(FloatReader<StorageType::kBFloat16>{words}, rows, out);
  } else if (format.element == StorageType::kFloat16) {
    ReadRows<kPairs>(FloatReader<StorageType::kFloat16>{words}, rows, out);
  } else if (format.rounding == kFloat16) {
    ReadCodes<kPairs, kFloat16>(format, words, rows, out);
  } else if (format.rounding == kBFloat16) {
    ReadCodes<kPairs, kBFloat16>(format, words, rows, out);
  } else {
    ReadCodes<kPairs, kFloat32>(format, words, rows, out);
  }
}

}  // namespace
}  // namespace temper::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::kernels::cpu {
namespace {

constexpr int64_t kStrip = PackedFormat::kStrip;

float* TopOf(const Stored& block, int64_t column) {
  return static_cast<float*>(block.data) +
         column / kStrip * block.packed->strip_words() + column % kStrip;
}

// Copies the elements of `part`, which has at most kStrip columns.
void WriteWords(CpuIsa isa, const Operand& part, const PackedFormat& format,
                const View& strip) {
  const Stored& in = part.stored;
  const int64_t per_word = format.per_word();
  auto* bytes = static_cast<char*>(in.data) + in.first * format.bits / 8;
  if (part.transposed && in.columns % per_word == 0 &&
      in.stride % per_word == 0) {
    const View words{reinterpret_cast<float*>(bytes), in.rows,
                     in.columns / per_word, in.stride / per_word};
    return TransposeBlock(isa, AsStored(words), strip);
  }
  const int64_t size = format.bits / 8;
  for (int64_t k = 0; k < part.rows(); ++k) {
    auto* to =
        reinterpret_cast<char*>(strip[k / per_word]) + k % per_word * size;
    for (int64_t j = 0; j < part.columns(); ++j) {
      const int64_t at =
          part.transposed ? j * in.stride + k : k * in.stride + j;
      std::memcpy(to + sizeof(float) * j, bytes + at * size, size);
    }
  }
}

void WriteScales(const Stored& in, const PackedFormat& format, float* scales) {
  for (int64_t j = 0; j < in.rows; ++j) {
    for (int64_t k = 0; k < format.rows; k += format.block_rows) {
      const int64_t at = in.first + j * in.stride + k;
      scales[k / format.block_rows * kStrip + j] =
          in.storage == StorageType::kFourBit
              ? in.scales[at / in.format->block_size]
              : in.scaled->Scale(at / kMxfp4BlockSize);
    }
  }
}

}  // namespace

std::optional<PackedFormat> PackedFormatOf(const Operand& matrix) {
  const Stored& stored = matrix.stored;
  PackedFormat format{matrix.rows(), matrix.columns(), stored.storage};
  if (format.rows == 0 || format.columns == 0) return std::nullopt;
  switch (stored.storage) {
    case StorageType::kFloat32:
      return format;
    case StorageType::kBFloat16:
    case StorageType::kFloat16:
      format.bits = 16;
      return format;
    case StorageType::kFourBit:
      format.code_values = &CodeValues(stored.format->code);
      format.rounding = stored.format->rounding;
      format.block_rows = std::gcd(stored.format->block_size, format.rows);
      format.high_first = true;
      break;
    case StorageType::kBlockScaled:
      if (!stored.scaled->mxfp4 || format.rows % kMxfp4BlockSize != 0) {
        return std::nullopt;
      }
      format.code_values = &kE2m1Values;
      format.rounding = stored.scaled->rounding;
      format.block_rows = kMxfp4BlockSize;
      break;
    default:
      return std::nullopt;
  }
  format.element = StorageType::kFourBit;
  format.bits = 4;
  if (!matrix.transposed || format.block_rows < format.per_word()) {
    return std::nullopt;
  }
  return format;
}

void WriteStrips(Workers& workers, const Operand& matrix,
                 const PackedFormat& format, float* words) {
  workers.ForRanges(format.strips(), format.strip_words(), [&](Range strips) {
    for (int64_t i = strips.begin; i < strips.end(); ++i) {
      const Operand part = matrix.Block(
          {0, format.rows}, Chunk(i * kStrip, kStrip, format.columns));
      const View strip{words + i * format.strip_words(), format.word_rows(),
                       kStrip};
      const int64_t full_rows =
          part.columns() < kStrip ? 0 : format.rows / format.per_word();
      std::fill(strip[full_rows], strip.data + format.strip_words(), 0.0F);
      WriteWords(workers.isa(), part, format, strip);
      if (format.block_rows > 0) {
        WriteScales(part.stored, format, strip[strip.rows]);
      }
    }
  });
}

View WordsOf(const Stored& block) {
  const int64_t per_word = block.packed->per_word();
  const int64_t top = block.first / block.stride / per_word;
  return {TopOf(block, block.first % block.stride) + top * kStrip,
          CeilDiv(block.rows, per_word), block.columns, kStrip};
}

bool IsInPlace(const Stored& block, bool pairs) {
  return block.packed->element ==
             (pairs ? StorageType::kBFloat16 : StorageType::kFloat32) &&
         block.first % block.stride % kStrip + block.columns <= kStrip;
}

void ReadStrips(CpuIsa isa, const Stored& block, bool pairs, const View& out) {
  const Range rows{block.first / block.stride, block.rows};
  const int64_t left = block.first % block.stride;
  const auto read = pairs ? TEMPER_FOR_BF16_ISA(isa, ReadStrip<true>)
                          : TEMPER_FOR_ISA(isa, ReadStrip<false>);
  for (Range part; part.end() < block.columns;) {
    const int64_t column = left + part.end();
    part = Chunk(part.end(), kStrip - column % kStrip, block.columns);
    read(*block.packed, TopOf(block, column), rows, out.Columns(part));
  }
}

}  // namespace temper::kernels::cpu
#endif  // HWY_ONCE
