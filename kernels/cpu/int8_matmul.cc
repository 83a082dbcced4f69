#include "kernels/cpu/int8_matmul.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/cpu/pack.h"

#define HWY_TARGET_INCLUDE "kernels/cpu/int8_matmul.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToSigned<Floats> kInts;
using Ints = hn::Vec<decltype(kInts)>;
using Run = std::array<Vec, kHadamardSize / kLanes>;

// One stage of the Hadamard transform, between lanes that are kHalf apart.
template <int kHalf>
HWY_INLINE Vec Butterfly(Vec x) {
  const auto lanes = hn::Iota(kWords, 0);
  const auto half = hn::Set(kWords, kHalf);
  const Vec sign = hn::IfThenElse(
      hn::RebindMask(kFloats, hn::TestBit(lanes, half)), Splat(-1), Splat(1));
  return hn::MulAdd(
      x, sign,
      hn::TableLookupLanes(x, hn::IndicesFromVec(kFloats, lanes ^ half)));
}

// The stages come in the same order at any vector width.
template <int kHalf = 1>
HWY_INLINE void Rotate(Run& run) {
  HWY_UNROLL(8)
  for (size_t i = 0; i < run.size(); ++i) {
    constexpr size_t kApart = kHalf / kLanes;
    if constexpr (kApart == 0) {
      run[i] = Butterfly<kHalf>(run[i]);
    } else if ((i & kApart) == 0) {
      const Vec low = run[i];
      run[i] = low + run[i | kApart];
      run[i | kApart] = low - run[i | kApart];
    }
  }
  if constexpr (2 * kHalf < kHadamardSize) Rotate<2 * kHalf>(run);
}

struct Quantized {
  // Not finite if a value is not.
  float scale;
  float sum;
};

// Writes the codes of `row`. A weight's are signed, and others have 128 added.
template <bool kWeight, typename T = float>
Quantized QuantizeRow(const T* row, int64_t depth, int8_t* codes) {
  alignas(64) std::array<float, kInt8Depth> space;
  float* rotated = space.data();
  // As integers, NaN and infinity are above every other magnitude.
  Ints largest = hn::Zero(kInts);
  float sum = 0;
  const auto rotate = [&](int64_t first, auto load) TEMPER_INLINE {
    Run run;
    HWY_UNROLL(8)
    for (size_t i = 0; i < run.size(); ++i) run[i] = load(first + i * kLanes);
    Rotate(run);
    // The first value that a run rotates into is its sum.
    sum += hn::GetLane(run[0]);
    HWY_UNROLL(8)
    for (size_t i = 0; i < run.size(); ++i) {
      largest = hn::Max(largest, hn::BitCast(kInts, hn::Abs(run[i])));
      if constexpr (kWeight) {
        const Vec pair = run[i] + hn::Reverse2(kFloats, run[i]);
        largest = hn::Max(largest, hn::BitCast(kInts, hn::Abs(pair)));
      }
      hn::StoreU(run[i], kFloats, rotated + first + i * kLanes);
    }
  };
  int64_t first = 0;
  for (; first + kHadamardSize <= depth; first += kHadamardSize) {
    rotate(first,
           [&](int64_t at) TEMPER_INLINE { return Lanes{at}.Load(row); });
  }
  if (first < depth) {
    rotate(first, [&](int64_t at) TEMPER_INLINE {
      return Lanes{at, std::clamp<int64_t>(depth - at, 0, kLanes)}.Load(row);
    });
  }

  constexpr float kLargestCode = 127;
  // Below this the factor would overflow, and the row counts as zero.
  constexpr float kLeast = 1e-30F;
  const auto most = std::bit_cast<float>(hn::ReduceMax(kInts, largest));
  const Vec factor = Splat(most > kLeast ? kLargestCode / most : 0);
  const hn::Rebind<uint8_t, Floats> narrow;
  for (int64_t at = 0; at < Int8Layout::Padded(depth); at += kLanes) {
    const Ints code = hn::NearestInt(Lanes{at}.Load(rotated) * factor);
    hn::StoreU(
        hn::TruncateTo(
            narrow,
            hn::BitCast(kWords, code + hn::Set(kInts, kWeight ? 0 : 128))),
        narrow, reinterpret_cast<uint8_t*>(codes) + at);
  }
  return {most / kLargestCode, sum};
}

// Takes the mean out of `row` and writes its codes. Returns its scale and mean.
std::pair<float, float> QuantizeWeights(float* row, int64_t depth,
                                        int8_t* codes) {
  const float mean =
      Sum(depth, [&](Lanes l) TEMPER_INLINE { return l.Load(row); }) /
      static_cast<float>(depth);
  ForLanes(depth, [&](Lanes l) TEMPER_INLINE {
    l.Store(l.Load(row) - Splat(mean), row);
  });
  // The weight's scale carries the factor of both rotations.
  return {QuantizeRow<true>(row, depth, codes).scale / kHadamardSize, mean};
}

// Writes the rows of Int8Product::Packed::left.
void QuantizeRows(const Stored& x, const View& codes) {
  WithElement(x, [&]<typename T>() {
    for (int64_t row = 0; row < x.rows; ++row) {
      const auto [scale, sum] = QuantizeRow<false>(
          x.Row<T>(row), x.columns, reinterpret_cast<int8_t*>(codes[row]));
      codes[row][codes.columns] = scale;
      codes[row][codes.columns + 1] = sum;
    }
  });
}

// Adds four products to each lane of `sum`. `x` is unsigned.
template <bool kVnni>
HWY_INLINE void AddProducts(Ints x, Ints weights, Ints& sum) {
  if constexpr (!kVnni) {
    const hn::Repartition<int16_t, Floats> shorts;
    const auto pairs = hn::SatWidenMulPairwiseAdd(
        shorts, hn::BitCast(hn::Repartition<uint8_t, Floats>(), x),
        hn::BitCast(hn::Repartition<int8_t, Floats>(), weights));
    sum += hn::WidenMulPairwiseAdd(kInts, pairs, hn::Set(shorts, 1));
    asm volatile("" : "+v"(sum.raw));
  } else {
#if HWY_TARGET == HWY_AVX2
    asm volatile("%{vex%} vpdpbusd %2, %1, %0"
                 : "+x"(sum.raw)
                 : "x"(x.raw), "x"(weights.raw));
#else
    asm volatile("vpdpbusd %2, %1, %0"
                 : "+v"(sum.raw)
                 : "v"(x.raw), "v"(weights.raw));
#endif
  }
}

constexpr int kVectors = kLanes == 16 ? 4 : 2;

template <typename T>
HWY_INLINE const T* At(const uint8_t* bytes, int64_t offset) {
  return reinterpret_cast<const T*>(bytes + offset);
}

// Computes kRows rows by kVectors vectors in registers, for the corner of
// `out`.
template <bool kVnni, int kRows>
HWY_NOINLINE void Tile(const Int8Product::Packed& packed, int64_t row,
                       int64_t column, const View& out, bool accumulate,
                       Prefetcher& prefetcher) {
  const auto& [layout, weights, left] = packed;
  std::array<const int32_t*, kVectors> right;
  std::array<std::array<Ints, kVectors>, kRows> sums;
  HWY_UNROLL(4)
  for (int v = 0; v < kVectors; ++v) {
    const int64_t output = column + v * kLanes;
    right[v] = At<int32_t>(weights, layout.CodeAt(output, 0));
    // Undoes the 128 that makes each code of the left operand unsigned.
    const Ints start = hn::Neg(hn::ShiftLeft<7>(
        hn::LoadU(kInts, At<int32_t>(weights, layout.sums_at()) + output)));
    HWY_UNROLL(6)
    for (int i = 0; i < kRows; ++i) {
      sums[i][v] = start;
      __builtin_prefetch(out[i] + v * kLanes);
    }
  }
  const float* rows = left[row];
  const int64_t stride = left.stride;
  const int64_t words = left.columns;
  constexpr int kUnroll = 8;
  for (int64_t first = 0; first < words; first += kUnroll) {
    prefetcher.Next();
    HWY_UNROLL(8)
    for (int u = 0; u < kUnroll; ++u) {
      const int64_t word = first + u;
      std::array<Ints, kVectors> across;
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) {
        across[v] = hn::LoadU(kInts, right[v] + word * Int8Layout::kGroup);
      }
      HWY_UNROLL(6)
      for (int i = 0; i < kRows; ++i) {
        const Ints down = hn::BitCast(kInts, Splat(rows[i * stride + word]));
        HWY_UNROLL(4)
        for (int v = 0; v < kVectors; ++v) {
          AddProducts<kVnni>(down, across[v], sums[i][v]);
        }
      }
    }
  }
  const float* scales = At<float>(weights, layout.scales_at()) + column;
  const float* means = At<float>(weights, layout.means_at()) + column;
  HWY_UNROLL(4)
  for (int v = 0; v < kVectors; ++v) {
    const int64_t at = v * kLanes;
    const Lanes lanes{at, std::clamp<int64_t>(out.columns - at, 0, kLanes)};
    const Vec scale = Lanes{at}.Load(scales);
    const Vec mean = Lanes{at}.Load(means);
    HWY_UNROLL(6)
    for (int i = 0; i < kRows; ++i) {
      const float* figures = rows + i * stride + words;
      const Vec start = hn::MulAdd(mean, Splat(figures[1]),
                                   accumulate ? lanes.Load(out[i]) : Splat(0));
      lanes.Store(hn::MulAdd(hn::ConvertTo(kFloats, sums[i][v]),
                             scale * Splat(figures[0]), start),
                  out[i]);
    }
  }
}

// Without VNNI, the steps of a product take the registers of two rows.
template <bool kVnni, int kRows = kVnni ? 6 : 4>
void Cover(const Int8Product::Packed& packed, int64_t row, int64_t column,
           const View& out, bool accumulate, Prefetcher& prefetcher) {
  const int64_t whole = out.rows - out.rows % kRows;
  for (int64_t j = 0; j < out.columns; j += kVectors * kLanes) {
    for (int64_t i = 0; i < whole; i += kRows) {
      Tile<kVnni, kRows>(packed, row + i, column + j,
                         out.Block({i, kRows}, {j, out.columns - j}),
                         accumulate, prefetcher);
    }
  }
  if constexpr (kRows > 1) {
    if (whole == out.rows) return;
    Cover<kVnni, (kRows + 1) / 2>(packed, row + whole, column,
                                  out.Rows({whole, out.rows - whole}),
                                  accumulate, prefetcher);
  }
}

}  // namespace
}  // namespace temper::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::kernels {
namespace cpu {
namespace {

// Quantises the rows of `matrix` into the block that `layout` describes.
// Returns whether all their values are finite.
bool QuantizeBlock(CpuIsa isa, const Operand& matrix, const Int8Layout& layout,
                   ThreadPool& pool, uint8_t* bytes) {
  const int64_t depth = Int8Layout::Padded(layout.depth);
  // A transposed matrix is read in whole cache lines.
  constexpr int64_t kRows = 2 * Int8Layout::kGroup;
  std::vector<std::vector<float>> spaces(pool.threads());
  std::atomic<bool> finite = true;
  pool.Run(CeilDiv(layout.outputs, kRows), [&](int64_t task, int thread) {
    const Range rows = Chunk(task * kRows, kRows, layout.outputs);
    spaces[thread].resize(kRows * depth);
    const View values{spaces[thread].data(), rows.count, layout.depth, depth};
    PackFp32(isa, matrix.Block(rows, {0, layout.depth}), values);
    std::vector<int8_t> codes(depth);
    for (int64_t i = 0; i < rows.count; ++i) {
      const auto [scale, mean] = TEMPER_FOR_ISA(isa, QuantizeWeights)(
          values[i], layout.depth, codes.data());
      if (!std::isfinite(scale)) finite = false;
      const int64_t output = rows.begin + i;
      uint8_t* to = bytes + layout.CodeAt(output, 0);
      for (int64_t k = 0; k < depth; k += 4) {
        std::memcpy(to + k * Int8Layout::kGroup, &codes[k], 4);
      }
      const int32_t sum = std::accumulate(codes.begin(), codes.end(), 0);
      std::memcpy(bytes + layout.scales_at() + 4 * output, &scale, 4);
      std::memcpy(bytes + layout.means_at() + 4 * output, &mean, 4);
      std::memcpy(bytes + layout.sums_at() + 4 * output, &sum, 4);
    }
  });
  return finite;
}

}  // namespace

Int8Product::Int8Product(Workers& workers, const Operands& product)
    : isa_(workers.isa()), vnni_(workers.vnni()), left_(product.left.stored) {
  const auto& [stored, forward] = product.right;
  const int64_t words = Int8Layout::Padded(left_.columns) / 4;
  const int64_t stride = words + kLineWords;
  space_ = workers.Borrow(left_.rows * stride);
  packed_ = {
      .layout = stored.int8->Block(
          forward, forward ? stored.first : stored.first / stored.stride),
      .weights = static_cast<const uint8_t*>(stored.data),
      .left = {space_.get(), left_.rows, words, stride}};
}

void Int8Product::Prepare(Range rows) const {
  TEMPER_FOR_ISA(isa_, QuantizeRows)(left_.Block(rows, {0, left_.columns}),
                                     packed_.left.Rows(rows));
}

void Int8Product::Multiply(int64_t row, int64_t column, const View& out,
                           bool accumulate, Prefetcher& prefetcher) const {
  (vnni_ ? TEMPER_FOR_ISA(isa_, Cover<true>)
         : TEMPER_FOR_ISA(isa_, Cover<false>))(packed_, row, column, out,
                                               accumulate, prefetcher);
}

Prefetcher Int8Product::PrefetcherOf(int64_t column) const {
  const Int8Layout& layout = packed_.layout;
  return Prefetcher::Over(packed_.weights + layout.CodeAt(column, 0),
                          kInt8Columns * Int8Layout::Padded(layout.depth));
}

}  // namespace cpu

absl::Status Quantize(const Int8Format& format, StorageType source,
                      const void* weights, ThreadPool& pool, uint8_t* bytes) {
  ABSL_ASSIGN_OR_RETURN(const CpuOptions options, ResolveCpuOptions({}));
  std::memset(bytes, 0, format.bytes());
  for (const bool forward : {true, false}) {
    const cpu::Operand matrix{
        {const_cast<void*>(weights), source, format.rows, format.columns},
        /*transposed=*/!forward};
    for (int64_t k = 0; k < matrix.columns();
         k += format.Block(forward, k).depth) {
      const Int8Layout layout = format.Block(forward, k);
      if (!cpu::QuantizeBlock(
              options.isa, matrix.Block({0, layout.outputs}, {k, layout.depth}),
              layout, pool, bytes)) {
        return Refuse("a weight is not finite, so it cannot be quantised.");
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace temper::kernels
#endif  // HWY_ONCE
