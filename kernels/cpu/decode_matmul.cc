#include "kernels/cpu/decode_matmul.h"

#include <algorithm>
#include <array>

#include "absl/container/inlined_vector.h"
#include "kernels/cpu/pack.h"
#include "kernels/cpu/strips.h"

#define HWY_TARGET_INCLUDE "kernels/cpu/decode_matmul.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kStrip = PackedFormat::kStrip;
constexpr int kMostRows = 6;

// As many of a strip's vectors as leave room in the registers.
constexpr int VectorsOf(int rows) {
  if (kLanes == 16) return 4;
  if (rows == 1) return 8;
  return rows <= 3 ? 4 : 2;
}

// Walks over memory that is needed next, one step for each line of weights that
// a tile reads.
struct LineFetcher {
  const char* at;
  int64_t step;

  HWY_INLINE void Next() {
    __builtin_prefetch(at, /*rw=*/0, /*locality=*/2);
    at += step;
  }
};

template <bool kPairs, int kRows>
HWY_NOINLINE void MultiplyRows(const View left, const View right,
                               const View out, bool accumulate,
                               LineFetcher& shared) {
  constexpr int kVectors = VectorsOf(kRows);
  LineFetcher prefetcher = shared;
  for (int64_t column = 0; column < kStrip; column += kVectors * kLanes) {
    std::array<std::array<Vec, kVectors>, kRows> sums;
    const auto for_each_sum = [&](auto body) TEMPER_INLINE {
      HWY_UNROLL(6)
      for (int i = 0; i < kRows; ++i) {
        HWY_UNROLL(8)
        for (int v = 0; v < kVectors; ++v) body(sums[i][v], i, v);
      }
    };
    for_each_sum([&](Vec& sum, int i, int v) TEMPER_INLINE {
      sum = accumulate ? hn::LoadU(kFloats, out[i] + column + v * kLanes)
                       : Splat(0);
    });
    const float* weights = right.data + column;
    for (int64_t k = 0; k < right.rows; ++k, weights += kStrip) {
      std::array<Vec, kVectors> across;
      HWY_UNROLL(8)
      for (int v = 0; v < kVectors; ++v) {
        across[v] = hn::LoadU(kFloats, weights + v * kLanes);
        if (v * kLanes % kLineWords == 0) prefetcher.Next();
      }
      for_each_sum([&](Vec& sum, int i, int v) TEMPER_INLINE {
        sum = MultiplyAdd<kPairs>(Splat(left[i][k]), across[v], sum);
      });
    }
    for_each_sum([&](Vec& sum, int i, int v) TEMPER_INLINE {
      hn::StoreU(sum, kFloats, out[i] + column + v * kLanes);
    });
  }
  shared = prefetcher;
}

// Multiplies by a block that is a whole strip wide, and meanwhile fetches the
// `next` words.
template <bool kPairs>
void MultiplyStrip(const View& left, const View& right, const View& out,
                   bool accumulate, absl::Span<const float> next) {
  constexpr std::array kByRows = {
      &MultiplyRows<kPairs, 1>, &MultiplyRows<kPairs, 2>,
      &MultiplyRows<kPairs, 3>, &MultiplyRows<kPairs, 4>,
      &MultiplyRows<kPairs, 5>, &MultiplyRows<kPairs, kMostRows>};
  int64_t tiles = CeilDiv(out.rows, kMostRows);
  const int64_t lines = tiles * right.rows * kStrip / kLineWords;
  LineFetcher prefetcher{reinterpret_cast<const char*>(next.data()),
                         CeilDiv(std::ssize(next) * 4, lines)};
  for (Range rows; tiles > 0; --tiles) {
    rows = {rows.end(), CeilDiv(out.rows - rows.end(), tiles)};
    kByRows[rows.count - 1](left.Rows(rows), right, out.Rows(rows), accumulate,
                            prefetcher);
  }
}

}  // namespace
}  // namespace temper::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::kernels::cpu {
namespace {

constexpr int64_t kStrip = PackedFormat::kStrip;

// Adds left * right to `out`, a block of the L1 cache at a time. `right` is one
// strip, and `more` says whether this thread takes the next one too.
void AddStrip(CpuIsa isa, const View& left, const Stored& right,
              const View& out, bool pairs, bool accumulate, bool more) {
  const int64_t per_word = pairs ? 2 : 1;
  const int64_t depth = kStagingWords / kStrip * per_word;
  Staging staging;
  for (Range k; k.end() < right.rows; accumulate = true) {
    k = Chunk(k.end(), depth, right.rows);
    const Stored block = right.Block(k, {0, right.columns});
    const Range words{k.begin / per_word, CeilDiv(k.count, per_word)};
    const View stored = WordsOf(block);
    View weights = stored;
    if (!IsInPlace(block, pairs)) {
      weights = staging.Shaped(words.count, right.columns);
      ReadStrips(isa, block, pairs, weights);
    }
    if (right.columns < kStrip) {
      (pairs ? MultiplyPairs : Multiply)(
          isa, {{left.Columns(words), false, weights}}, out,
          {.accumulate = accumulate});
      continue;
    }
    absl::Span<const float> next(stored[stored.rows],
                                 depth / right.packed->per_word() * kStrip);
    if (k.end() == right.rows) {
      next = {WordsOf(right).data + right.packed->strip_words(),
              more ? next.size() : 0};
    }
    (pairs ? TEMPER_FOR_BF16_ISA(isa, MultiplyStrip<true>)
           : TEMPER_FOR_ISA(isa, MultiplyStrip<false>))(
        left.Columns(words), weights, out, accumulate, next);
  }
}

}  // namespace

void DecodeMatmul(Workers& workers, absl::Span<const Operands> operands,
                  const View& out, const Epilogue& epilogue, bool pairs) {
  const CpuIsa isa = workers.isa();
  absl::InlinedVector<Workers::Scratch, 2> copies;
  absl::InlinedVector<View, 2> lefts;
  for (const auto& [left, right] : operands) {
    View& view = lefts.emplace_back(pairs ? PairsInPlace(left.stored)
                                          : left.stored.AsView());
    if (view) continue;
    const int64_t words = CeilDiv(left.columns(), 2);
    const int64_t stride = RoundUp(words, kLineWords);
    copies.push_back(workers.Borrow(out.rows * stride));
    view = {copies.back().get(), out.rows, words, stride};
    PackLeftPairs(isa, left, view);
  }
  // A task starts with nothing fetched, so only a large matrix has more tasks
  // than there are threads.
  constexpr int64_t kStripsOfTask = 16;
  const int64_t strips = CeilDiv(out.columns, kStrip);
  const int64_t threads = workers.threads();
  const int64_t tasks = std::min(
      strips, threads * std::max<int64_t>(strips / threads / kStripsOfTask, 1));
  workers.Run(tasks, [&](int64_t task, int) {
    const int64_t end = (task + 1) * strips / tasks;
    for (int64_t strip = task * strips / tasks; strip < end; ++strip) {
      const Range columns = Chunk(strip * kStrip, kStrip, out.columns);
      const View block = out.Columns(columns);
      for (size_t i = 0; i < operands.size(); ++i) {
        const Stored& right = operands[i].right.stored;
        AddStrip(isa, lefts[i], right.Block({0, right.rows}, columns), block,
                 pairs, epilogue.accumulate || i > 0, strip + 1 < end);
      }
      if (epilogue.scale != 1 || epilogue.bias != nullptr || epilogue.addend) {
        Finish(isa, block, epilogue.Block({0, out.rows}, columns));
      }
    }
  });
}

}  // namespace temper::kernels::cpu
#endif  // HWY_ONCE
