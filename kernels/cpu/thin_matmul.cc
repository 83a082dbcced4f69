#include "kernels/cpu/thin_matmul.h"

#include <algorithm>
#include <vector>

#include "kernels/cpu/convert.h"
#include "kernels/cpu/pack.h"

namespace temper::kernels::cpu {
namespace {

// Calls body(rows, thread) for a few rows at a time.
template <typename Body>
void ForTiles(Workers& workers, int64_t rows, Body body) {
  const int64_t height = TileRows(rows, workers.threads());
  workers.RunInShares(CeilDiv(rows, height), [&](int64_t task, int thread) {
    body(Chunk(task * height, height, rows), thread);
  });
}

// Whole cache lines and whole tiles, of which a Staging holds kTileRows rows.
constexpr int64_t kBlockColumns = 192;

bool IsSmall(const Stored& x) {
  return x.columns <= kThin && x.storage == StorageType::kFloat32;
}

}  // namespace

void DropThenMultiply(Workers& workers, const Dropout& dropout, const Stored& x,
                      const Operand& right, float scale, const View& out) {
  const int64_t stride = RoundUp(out.columns, 8);
  const int64_t words = RoundUp(x.columns * stride, kLineWords);
  const Workers::Scratch space = workers.Borrow(workers.threads() * words);
  std::vector<View> packed(workers.threads());
  ForTiles(workers, out.rows, [&](Range rows, int thread) {
    View& own = packed[thread];
    if (!own) {
      own = {space.get() + thread * words, x.columns, out.columns, stride};
      PackFp32(workers.isa(), right, own);
    }
    Staging staging;
    for (Range k; k.end() < x.columns;) {
      k = Chunk(k.end(), kBlockColumns, x.columns);
      const View kept = staging.Shaped(rows.count, k.count);
      dropout.Apply(x.Block(rows, k), rows.begin, k.begin, kept);
      Multiply(workers.isa(), {{kept, false, own.Rows(k)}}, out.Rows(rows),
               {.accumulate = k.begin > 0,
                .scale = k.end() == x.columns ? scale : 1});
    }
  });
}

void MultiplyThenDrop(Workers& workers, const Dropout& dropout,
                      const View& left, const View& right, const View& out,
                      bool accumulate) {
  ForTiles(workers, out.rows, [&](Range rows, int) {
    Staging staging;
    for (Range columns; columns.end() < out.columns;) {
      columns = Chunk(columns.end(), kBlockColumns, out.columns);
      const View block = staging.Shaped(rows.count, columns.count);
      Multiply(workers.isa(),
               {{left.Rows(rows), false, right.Columns(columns)}}, block);
      dropout.Apply(AsStored(block), rows.begin, columns.begin,
                    out.Block(rows, columns), accumulate);
    }
  });
}

bool IsThinGradient(const Stored& left, const Stored& right) {
  return left.rows > 0 && (IsSmall(left) || IsSmall(right)) &&
         (right.storage == StorageType::kFloat32 ||
          right.storage == StorageType::kBFloat16);
}

// k runs over tokens. Each task copies a slice of the large operand into the L1
// cache, because its rows would map to too few cache sets if they were read in
// place.
void ThinGradient(Workers& workers, const Stored& left, const Stored& right,
                  const View& out, const Epilogue& epilogue,
                  const Dropout* dropout) {
  const CpuIsa isa = workers.isa();
  const bool tall = dropout == nullptr && IsSmall(right);
  const Stored& large = tall ? left : right;
  const View small = (tall ? right : left).AsView();
  // Whole cache lines and whole tiles.
  const int64_t widest = tall || isa == CpuIsa::kAvx2 ? 48 : 64;
  const int64_t width =
      std::clamp(large.columns / workers.threads() / kLineWords * kLineWords,
                 kLineWords, widest);
  const int64_t slices = CeilDiv(large.columns, width);
  // Where threads outnumber slices, they share the rows of a slice's output.
  const int64_t rows = tall ? width : out.rows;
  const int64_t height =
      std::max<int64_t>(rows / CeilDiv(workers.threads(), slices), 1);
  const int64_t parts = CeilDiv(rows, height);
  workers.RunInShares(slices * parts, [&](int64_t task, int) {
    const Range whole = Chunk(task / parts * width, width, large.columns);
    const int64_t first = task % parts * height;
    const Range down = tall ? Chunk(whole.begin + first, height, whole.end())
                            : Chunk(first, height, out.rows);
    if (down.count <= 0) return;
    const Range across = tall ? Range{0, out.columns} : whole;
    const Range slice = tall ? down : whole;
    Staging staging;
    for (Range k; k.end() < large.rows;) {
      k = Chunk(k.end(), kStagingWords / width, large.rows);
      const View copy = staging.Shaped(k.count, slice.count);
      if (dropout != nullptr) {
        dropout->Apply(large.Block(k, slice), k.begin, slice.begin, copy);
      } else {
        UpcastBlock(isa, large.Block(k, slice), copy);
      }
      Epilogue part =
          k.end() == large.rows ? epilogue.Block(down, across) : Epilogue();
      part.accumulate = epilogue.accumulate || k.begin > 0;
      Multiply(isa,
               {tall ? Segment{copy, true, small.Rows(k)}
                     : Segment{small.Block(k, down), true, copy}},
               out.Block(down, across), part);
    }
  });
}

}  // namespace temper::kernels::cpu
