// A product is taken in passes, each over a block of rows and a stretch of k.
// In a pass, a task packs one panel of the right operands into its thread's L2
// cache, and streams rows of the left operands past it. A sum waits in the
// output between passes, so no cut changes its chain.

#include "kernels/cpu/product.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/cpu/convert.h"

namespace temper::kernels::cpu {
namespace {

// Rows of words in a panel: 400 KiB. CPUs without AVX-512 have smaller caches,
// and take half.
constexpr int64_t kPanelDepth = 1600;
constexpr int64_t kPassRows = 1024;
// Up to this many rows or columns, a product uses each element of its large
// operand too seldom to pay for copying it.
constexpr int64_t kThin = 32;
constexpr int64_t kLineWords = 16;

// Holds a block between two conversions, in the L1 cache.
constexpr int64_t kStagingWords = 4096;
struct alignas(64) Staging : std::array<float, kStagingWords> {
  Grid Shaped(int64_t rows, int64_t columns) {
    return {data(), rows, columns, RoundUp(columns, kLineWords)};
  }
};

// Calls body(down, across) for blocks of a matrix that fit a Staging.
template <typename Body>
void ForBlocks(int64_t rows, int64_t columns, int64_t block_rows, Body body) {
  const int64_t block_columns = kStagingWords / block_rows;
  for (int64_t i = 0; i < rows; i += block_rows) {
    for (int64_t j = 0; j < columns; j += block_columns) {
      body(Chunk(i, block_rows, rows), Chunk(j, block_columns, columns));
    }
  }
}

// The same memory as bf16 elements, and as pairs of them.
Stored AsHalves(const Grid& words, int64_t columns) {
  return {words.data, Storage::kBFloat16, words.rows, columns,
          2 * words.stride};
}
Grid AsPairs(const Stored& halves) {
  return {static_cast<float*>(static_cast<void*>(halves.Row<uint16_t>(0))),
          halves.rows, CeilDiv(halves.columns, 2), halves.stride / 2};
}

// These return `block` itself if it has the type, and else a copy in `staging`.
Grid InFp32(CpuIsa isa, const Stored& block, Staging& staging) {
  if (block.storage == Storage::kFloat32) return block.AsGrid();
  const Grid wide = staging.Shaped(block.rows, block.columns);
  WidenBlock(isa, block, wide);
  return wide;
}
Stored InBf16(CpuIsa isa, const Stored& block, Staging& staging) {
  if (block.storage == Storage::kBFloat16 && block.columns % 2 == 0 &&
      block.stride % 2 == 0) {
    return block;
  }
  const Stored halves =
      AsHalves(staging.Shaped(block.rows, block.columns), block.columns);
  RoundBlock(isa, InFp32(isa, block, staging), halves, /*whole_pairs=*/true);
  return halves;
}

void PackFp32(CpuIsa isa, const Operand& matrix, const Grid& out) {
  const Stored& stored = matrix.stored;
  if (!matrix.transposed) return WidenBlock(isa, stored, out);
  Staging staging;
  ForBlocks(stored.rows, stored.columns, 16, [&](Range down, Range across) {
    TransposeBlock(isa, InFp32(isa, stored.Block(down, across), staging),
                   out.Block(across, down));
  });
}

// Packs a right operand in bf16, pairing rows.
void PackRightPairs(CpuIsa isa, const Operand& right, const Grid& out) {
  const Stored& stored = right.stored;
  Staging staging;
  ForBlocks(stored.rows, stored.columns, right.transposed ? 16 : 64,
            [&](Range down, Range across) {
              const Stored halves =
                  InBf16(isa, stored.Block(down, across), staging);
              if (right.transposed) {
                TransposeBlock(isa, AsPairs(halves),
                               out.Block({across.begin / 2}, down));
              } else {
                PairRows(isa, halves, out.Block({down.begin / 2}, across));
              }
            });
}

// Packs a left operand in bf16, pairing columns.
void PackLeftPairs(CpuIsa isa, const Operand& left, const Grid& out) {
  const Stored halves = AsHalves(out, left.columns());
  if (!left.transposed) {
    return RoundBlock(isa, left.stored.AsGrid(), halves, /*whole_pairs=*/true);
  }
  Staging staging;
  ForBlocks(left.rows(), left.columns(), 64, [&](Range down, Range across) {
    const Grid wide = staging.Shaped(down.count, across.count);
    TransposeBlock(isa, left.Block(down, across).stored.AsGrid(), wide);
    RoundBlock(isa, wide, halves.Block(down, across), /*whole_pairs=*/true);
  });
}

struct Task {
  Range rows;
  Range columns;
};

// Cuts the output into whole panels at first, so that each is packed once, and
// into ever fewer rows towards the end, so that the threads finish together.
std::vector<Task> PlanTasks(int64_t rows, int64_t columns, int threads) {
  int64_t left = rows * CeilDiv(columns, kPanelColumns);
  const int64_t unit = left >= kTileRows * threads ? kTileRows : kTileRows / 4;
  std::vector<Task> tasks;
  for (int64_t column = 0; column < columns; column += kPanelColumns) {
    for (int64_t row = 0; row < rows; row = tasks.back().rows.end()) {
      const int64_t share = RoundUp(CeilDiv(left, threads), unit);
      tasks.push_back(
          {Chunk(row, share, rows), Chunk(column, kPanelColumns, columns)});
      left -= tasks.back().rows.count;
    }
  }
  return tasks;
}

class BlockedProduct {
 public:
  BlockedProduct(Workers& workers, bool pairs, bool thin)
      : workers_(workers),
        pairs_(pairs),
        thin_(thin),
        panels_(workers.Borrow(workers.threads() * kPanelWords)) {}

  void Run(absl::Span<const Factors> terms, const Grid& out, const Ends& ends) {
    const int64_t pass_rows =
        RoundUp(CeilDiv(out.rows, CeilDiv(out.rows, kPassRows)), kTileRows);
    for (int64_t row = 0; row < out.rows; row += pass_rows) {
      const Range rows = Chunk(row, pass_rows, out.rows);
      RunRows(terms, rows, out.Rows(rows), ends.Block(rows, {0, out.columns}));
    }
  }

 private:
  static constexpr int64_t kPanelWords = kPanelDepth * kPanelColumns;

  template <typename T>
  using Few = absl::InlinedVector<T, 8>;

  int64_t Words(int64_t depth) const {
    return pairs_ ? CeilDiv(depth, 2) : depth;
  }

  // Fills one pass after another with the terms, in order of k.
  void RunRows(absl::Span<const Factors> terms, Range rows, const Grid& out,
               Ends ends) {
    const int64_t depth =
        workers_.isa() == CpuIsa::kAvx2 ? kPanelDepth / 2 : kPanelDepth;
    Few<Factors> pass;
    int64_t room = depth;
    for (const auto& [left, right] : terms) {
      for (Range k; k.end() < left.columns();) {
        if (room == 0) {
          RunPass(pass, out, {.accumulate = ends.accumulate});
          ends.accumulate = true;
          pass.clear();
          room = depth;
        }
        k = Chunk(k.end(), pairs_ ? 2 * room : room, left.columns());
        pass.push_back({left.Block(rows, k), right.Block(k, {0, out.columns})});
        room -= Words(k.count);
      }
    }
    RunPass(pass, out, ends);
  }

  void RunPass(absl::Span<const Factors> pass, const Grid& out,
               const Ends& ends) {
    Few<Workers::Scratch> copies;
    Few<Segment> segments;
    for (const Factors& term : pass) {
      segments.push_back(PrepareLeft(term.left, copies));
    }
    const std::vector<Task> tasks =
        PlanTasks(out.rows, out.columns, workers_.threads());
    workers_.Run(std::ssize(tasks), [&](int64_t task, int thread) {
      RunTask(pass, segments, tasks[task], out, ends,
              panels_.get() + thread * kPanelWords);
    });
  }

  // Returns a segment that reads `left` in place, or else a copy of it.
  Segment PrepareLeft(const Operand& left, Few<Workers::Scratch>& copies) {
    if (!pairs_ && (!left.transposed || thin_)) {
      return {left.stored.AsGrid(), left.transposed};
    }
    const int64_t words = Words(left.columns());
    const int64_t stride = RoundUp(words, kLineWords);
    copies.push_back(workers_.Borrow(left.rows() * stride));
    const Grid copy{copies.back().get(), left.rows(), words, stride};
    workers_.ForRanges(
        CeilDiv(copy.rows, kLineWords), kLineWords * words, [&](Range lines) {
          const Range rows = Chunk(lines.begin * kLineWords,
                                   lines.count * kLineWords, copy.rows);
          (pairs_ ? PackLeftPairs : PackFp32)(
              workers_.isa(), left.Block(rows, {0, left.columns()}),
              copy.Rows(rows));
        });
    return {copy};
  }

  void RunTask(absl::Span<const Factors> pass, Few<Segment> segments,
               const Task& task, const Grid& out, const Ends& ends,
               float* panel) const {
    for (size_t i = 0; i < pass.size(); ++i) {
      Segment& segment = segments[i];
      segment.left = segment.left_transposed ? segment.left.Columns(task.rows)
                                             : segment.left.Rows(task.rows);
      const Operand right =
          pass[i].right.Block({0, pass[i].right.rows()}, task.columns);
      if (thin_ && !right.transposed &&
          right.stored.storage == Storage::kFloat32) {
        segment.right = right.stored.AsGrid();
        continue;
      }
      segment.right = {panel, Words(right.rows()), right.columns(),
                       RoundUp(right.columns(), kLineWords)};
      panel = segment.right[segment.right.rows];
      (pairs_ ? PackRightPairs : PackFp32)(workers_.isa(), right,
                                           segment.right);
    }
    const Grid block = out.Block(task.rows, task.columns);
    const Ends block_ends = ends.Block(task.rows, task.columns);
    if (pairs_) {
      MultiplyPairs(workers_.isa(), segments, block, block_ends);
    } else {
      Multiply(workers_.isa(), segments, block, block_ends);
    }
  }

  Workers& workers_;
  bool pairs_;
  bool thin_;
  Workers::Scratch panels_;
};

// Adds `term` to `out`, reading each stored row of its right operand once.
void AddByDots(CpuIsa isa, const Factors& term, const Grid& out) {
  const Grid left = term.left.stored.AsGrid();
  const Stored& right = term.right.stored;
  if (right.storage != Storage::kFourBit) return AddDots(isa, left, right, out);
  Staging staging;
  ForBlocks(right.rows, right.columns, 4, [&](Range down, Range across) {
    const Grid wide = InFp32(isa, right.Block(down, across), staging);
    AddDots(
        isa, left.Columns(across),
        {wide.data, Storage::kFloat32, wide.rows, wide.columns, wide.stride},
        out.Columns(down));
  });
}

void FewRowsProduct(Workers& workers, absl::Span<const Factors> terms,
                    const Grid& out, const Ends& ends) {
  const Range rows{0, out.rows};
  // Whole cache lines of the output, so that threads do not share one.
  const int64_t lines = CeilDiv(out.columns, kLineWords);
  const int64_t line_size = kLineWords * terms.front().left.columns();
  workers.ForRanges(lines, line_size, [&](Range range) {
    const Range columns =
        Chunk(range.begin * kLineWords, range.count * kLineWords, out.columns);
    const Grid block = out.Columns(columns);
    // With no segments, Multiply applies only the ends.
    if (!ends.accumulate) Multiply(workers.isa(), {}, block);
    for (const auto& [left, right] : terms) {
      AddByDots(workers.isa(), {left, right.Block({0, right.rows()}, columns)},
                block);
    }
    Ends finish = ends.Block(rows, columns);
    finish.accumulate = true;
    Multiply(workers.isa(), {}, block, finish);
  });
}

bool RunsAlongK(const Factors& term) {
  return !term.left.transposed && term.right.transposed;
}

}  // namespace

void Product(Workers& workers, absl::Span<const Factors> terms, const Grid& out,
             const Ends& ends, ProductKind kind) {
  if (out.rows == 0 || out.columns == 0) return;
  if (kind == ProductKind::kFewRows && !terms.empty() &&
      std::ranges::all_of(terms, RunsAlongK)) {
    return FewRowsProduct(workers, terms, out, ends);
  }
  // Rows count only in a weight's gradient. Elsewhere they are tokens, whose
  // results must not depend on how many there are.
  const bool thin =
      out.columns <= kThin ||
      (out.rows <= kThin && !terms.empty() && terms.front().left.transposed);
  BlockedProduct(workers, kind == ProductKind::kBf16 && !thin, thin)
      .Run(terms, out, ends);
}

void Widen(Workers& workers, const Operand& matrix, const Grid& out) {
  workers.ForRanges(out.rows, out.columns, [&](Range rows) {
    PackFp32(workers.isa(), matrix.Block(rows, {0, out.columns}),
             out.Rows(rows));
  });
}

}  // namespace temper::kernels::cpu
