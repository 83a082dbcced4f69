// A product is taken in passes, each over a block of rows and a stretch of k.
// In a pass, a task packs one panel of the right operands into its thread's L2
// cache, and streams rows of the left operands past it. A sum waits in the
// output between passes, so no cut changes its chain.

#include "kernels/cpu/product.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/cpu/amx.h"
#include "kernels/cpu/convert.h"
#include "kernels/cpu/pack.h"

namespace temper::kernels::cpu {
namespace {

// A panel takes up to two fifths of the L2 cache of the CPUs that have `isa`.
struct PanelShape {
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t strip_columns = 0;
};
constexpr PanelShape PanelOf(CpuIsa isa) {
  const int64_t strip = StripColumns(isa);
  return isa == CpuIsa::kAvx2 ? PanelShape{1024, 2 * strip, strip}
                              : PanelShape{1600, strip, strip};
}
constexpr PanelShape kAmxPanel{100 * kAmxDepth, kAmxColumns, kAmxColumns};

constexpr int64_t kPassRows = 1024;
// Whole cache lines, and whole tiles in either direction.
constexpr int64_t kSliceColumns = 48;

// Whether rows this far apart all fall into one set of the L1 cache.
bool Collides(int64_t stride) { return stride % 1024 == 0; }

struct Task {
  Range rows;
  Range columns;
};

// Cuts the output into whole panels at first, so that each is packed once, and
// into ever fewer rows towards the end, so that the threads finish together.
std::vector<Task> PlanTasks(int64_t rows, int64_t columns,
                            int64_t panel_columns, int threads, bool amx) {
  int64_t left = rows * CeilDiv(columns, panel_columns);
  int64_t unit = std::clamp<int64_t>(left / threads, 1, 4);
  if (left >= 8 * kTileRows * threads) unit = 2 * kTileRows;
  if (amx) unit = kAmxRows;
  std::vector<Task> tasks;
  for (int64_t column = 0; column < columns; column += panel_columns) {
    for (int64_t row = 0; row < rows; row = tasks.back().rows.end()) {
      const int64_t share = RoundUp(CeilDiv(left, threads), unit);
      tasks.push_back(
          {Chunk(row, share, rows), Chunk(column, panel_columns, columns)});
      left -= tasks.back().rows.count;
    }
  }
  return tasks;
}

// As MultiplyPairs, for an `out` within one of AMX's blocks. AVX2 emulates it.
void MultiplyOnAmx(CpuIsa isa, absl::Span<const Segment> segments,
                   const Grid& out, const Ends& ends) {
  alignas(64) std::array<float, kAmxRows * kAmxColumns> sums{};
  const Grid block{sums.data(), kAmxRows, kAmxColumns};
  const Grid used = block.Block({0, out.rows}, {0, out.columns});
  if (ends.accumulate) WidenBlock(isa, AsStored(out), used);
  for (const Segment& segment : segments) {
    if (isa == CpuIsa::kAvx2) {
      MultiplyPairs(isa, {segment}, block, {.accumulate = true});
    } else {
      AddOnAmx(segment.left, segment.right, block);
    }
  }
  WidenBlock(isa, AsStored(used), out);
  Finish(isa, out, ends);
}

class BlockedProduct {
 public:
  BlockedProduct(Workers& workers, ProductKind kind)
      : workers_(workers),
        isa_(workers.isa()),
        amx_(kind == ProductKind::kAmx),
        pairs_(amx_ || kind == ProductKind::kBf16),
        shape_(amx_ ? kAmxPanel : PanelOf(isa_)),
        space_(workers.Borrow(workers.threads() * panel_words())) {}

  void Run(absl::Span<const Factors> terms, const Grid& out, const Ends& ends) {
    const int64_t pass_rows =
        RoundUp(CeilDiv(out.rows, CeilDiv(out.rows, kPassRows)), kTileRows);
    for (int64_t row = 0; row < out.rows; row += pass_rows) {
      const Range rows = Chunk(row, pass_rows, out.rows);
      RunRows(terms, rows, out.Rows(rows), ends.Block(rows, {0, out.columns}));
    }
  }

 private:
  template <typename T>
  using Few = absl::InlinedVector<T, 8>;

  // What a thread has packed: some columns of every term of a pass.
  struct Strip {
    Range columns;
    Few<Segment> segments;
  };
  using Panel = absl::InlinedVector<Strip, 2>;

  int64_t panel_words() const { return shape_.depth * shape_.columns; }

  int64_t Words(int64_t depth) const {
    return pairs_ ? RoundUp(CeilDiv(depth, 2), amx_ ? kAmxDepth : 1) : depth;
  }

  // Fills one pass after another with the terms, in order of k.
  void RunRows(absl::Span<const Factors> terms, Range rows, const Grid& out,
               Ends ends) {
    Few<Factors> pass;
    int64_t room = shape_.depth;
    for (const auto& [left, right] : terms) {
      for (Range k; k.end() < left.columns();) {
        if (room == 0) {
          RunPass(pass, out, {.accumulate = ends.accumulate});
          ends.accumulate = true;
          pass.clear();
          room = shape_.depth;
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
    Few<Grid> lefts;
    for (const Factors& term : pass) {
      lefts.push_back(PrepareLeft(term.left, out.columns <= kThin, copies));
    }
    const std::vector<Task> tasks = PlanTasks(
        out.rows, out.columns, shape_.columns, workers_.threads(), amx_);
    std::vector<Panel> panels(workers_.threads());
    workers_.Run(std::ssize(tasks), [&](int64_t task, int thread) {
      const auto [rows, columns] = tasks[task];
      Panel& panel = panels[thread];
      if (panel.empty() || panel.front().columns.begin != columns.begin) {
        panel = Pack(pass, columns, space_.get() + thread * panel_words());
      }
      Stream(lefts, rows, panel, out, ends);
    });
  }

  // Returns `left` with rows that run along k: in place, or else as a copy.
  Grid PrepareLeft(const Operand& left, bool thin,
                   Few<Workers::Scratch>& copies) {
    const bool spread = !thin && Collides(left.stored.stride);
    if (!pairs_ && !left.transposed && !spread) {
      return left.stored.AsGrid();
    }
    const int64_t words = Words(left.columns());
    int64_t stride = RoundUp(words, kLineWords);
    if (Collides(stride)) stride += kLineWords;
    const int64_t readable_rows = left.rows() + (amx_ ? kAmxRows : 0);
    copies.push_back(workers_.Borrow(readable_rows * stride));
    const Grid copy{copies.back().get(), left.rows(), words, stride};
    workers_.ForRanges(
        CeilDiv(copy.rows, kLineWords), kLineWords * words, [&](Range lines) {
          const Range rows = Chunk(lines.begin * kLineWords,
                                   lines.count * kLineWords, copy.rows);
          (pairs_ ? PackLeftPairs : PackFp32)(
              isa_, left.Block(rows, {0, left.columns()}), copy.Rows(rows));
        });
    return copy;
  }

  Panel Pack(absl::Span<const Factors> pass, Range all, float* space) const {
    Panel panel;
    for (Range columns{all.begin}; columns.end() < all.end();) {
      columns = Chunk(columns.end(), shape_.strip_columns, all.end());
      Strip& strip = panel.emplace_back(Strip{columns});
      for (const auto& [left, right] : pass) {
        const Grid packed{space, Words(right.rows()), columns.count,
                          RoundUp(columns.count, amx_ ? kAmxColumns : 8)};
        (pairs_ ? PackRightPairs : PackFp32)(
            isa_, right.Block({0, right.rows()}, columns), packed);
        strip.segments.push_back({.right = packed});
        space = packed[packed.rows];
      }
    }
    return panel;
  }

  // Takes a few rows at a time, which later strips then find in the cache.
  void Stream(absl::Span<const Grid> lefts, Range all, Panel& panel,
              const Grid& out, const Ends& ends) const {
    for (Range rows{all.begin}; rows.end() < all.end();) {
      rows = Chunk(rows.end(), amx_ ? kAmxRows : 2 * kTileRows, all.end());
      for (auto& [columns, segments] : panel) {
        for (size_t i = 0; i < segments.size(); ++i) {
          segments[i].left = lefts[i].Rows(rows);
        }
        const Grid block = out.Block(rows, columns);
        if (amx_) {
          MultiplyOnAmx(isa_, segments, block, ends.Block(rows, columns));
        } else if (pairs_) {
          MultiplyPairs(isa_, segments, block, ends.Block(rows, columns));
        } else {
          Multiply(isa_, segments, block, ends.Block(rows, columns));
        }
      }
    }
  }

  Workers& workers_;
  CpuIsa isa_;
  bool amx_;
  bool pairs_;
  PanelShape shape_;
  Workers::Scratch space_;
};

// The gradient of a low-rank factor, where k counts tokens. A task takes a
// slice of the large operand through the L1 cache: read in place, its rows
// would fall into too few of the cache's sets.
void ThinGradient(Workers& workers, const Factors& term, const Grid& out,
                  const Ends& ends) {
  const CpuIsa isa = workers.isa();
  const bool tall = out.columns <= kThin;
  const Stored& large = (tall ? term.left : term.right).stored;
  const Grid small = (tall ? term.right : term.left).stored.AsGrid();
  const int64_t width =
      std::clamp(large.columns / workers.threads() / kLineWords * kLineWords,
                 kLineWords, kSliceColumns);
  const int64_t slices = CeilDiv(large.columns, width);
  // Where threads outnumber slices, they share the rows of a slice's output.
  const int64_t rows = tall ? width : out.rows;
  const int64_t height =
      std::max<int64_t>(rows / CeilDiv(workers.threads(), slices), 1);
  const int64_t parts = CeilDiv(rows, height);
  workers.Run(slices * parts, [&](int64_t task, int) {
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
      const Grid copy = staging.Shaped(k.count, slice.count);
      WidenBlock(isa, large.Block(k, slice), copy);
      Ends part = k.end() == large.rows ? ends.Block(down, across) : Ends();
      part.accumulate = ends.accumulate || k.begin > 0;
      Multiply(isa,
               {tall ? Segment{copy, true, small.Rows(k)}
                     : Segment{small.Block(k, down), true, copy}},
               out.Block(down, across), part);
    }
  });
}

bool IsThinGradient(absl::Span<const Factors> terms, const Grid& out) {
  if (terms.size() != 1 || std::min(out.rows, out.columns) > kThin)
    return false;
  const auto& [left, right] = terms.front();
  return left.transposed && left.columns() > 0 && !right.transposed &&
         right.stored.storage == Storage::kFloat32;
}

// Adds `term` to `out`, reading each stored row of its right operand once.
void AddByDots(CpuIsa isa, const Factors& term, const Grid& out) {
  const Grid left = term.left.stored.AsGrid();
  const Stored& right = term.right.stored;
  if (right.storage != Storage::kFourBit) return AddDots(isa, left, right, out);
  Staging staging;
  ForBlocks(right.rows, right.columns, 4, [&](Range down, Range across) {
    const Grid wide = InFp32(isa, right.Block(down, across), staging);
    AddDots(isa, left.Columns(across), AsStored(wide), out.Columns(down));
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
    // With no segments, this writes zeros.
    if (!ends.accumulate) Multiply(workers.isa(), {}, block);
    for (const auto& [left, right] : terms) {
      AddByDots(workers.isa(), {left, right.Block({0, right.rows()}, columns)},
                block);
    }
    Finish(workers.isa(), block, ends.Block(rows, columns));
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
  if (IsThinGradient(terms, out)) {
    return ThinGradient(workers, terms.front(), out, ends);
  }
  // Few rows do not make a product thin. They are tokens, whose results must
  // not depend on how many there are.
  BlockedProduct(workers, out.columns > kThin ? kind : ProductKind::kFp32)
      .Run(terms, out, ends);
}

void Widen(Workers& workers, const Operand& matrix, const Grid& out) {
  workers.ForRanges(out.rows, out.columns, [&](Range rows) {
    PackFp32(workers.isa(), matrix.Block(rows, {0, out.columns}),
             out.Rows(rows));
  });
}

}  // namespace temper::kernels::cpu
