// A matmul runs in passes, each over a block of rows and a range of k. In a
// pass, a task packs one panel of the right operands into its thread's L2
// cache, and streams rows of the left operands past it. Partial sums are kept
// in the output between passes, so the blocking never changes the order of a
// sum.

#include "kernels/cpu/matmul.h"

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/cpu/amx.h"
#include "kernels/cpu/convert.h"
#include "kernels/cpu/decode_matmul.h"
#include "kernels/cpu/int8_matmul.h"
#include "kernels/cpu/pack.h"
#include "kernels/cpu/strips.h"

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
constexpr PanelShape kInt8Panel{1024, kInt8Columns, kInt8Columns};

constexpr int64_t kPassRows = 1024;
// Whole cache lines, and whole tiles in either direction.
constexpr int64_t kSliceColumns = 48;

// Whether rows this far apart all fall into one set of the L1 cache.
bool Collides(int64_t stride) { return stride % 1024 == 0; }

struct Task {
  Range rows;
  Range columns;
};

// Splits the output into tasks. The first are whole panels, so that each panel
// is packed once. Later ones have fewer and fewer rows, so that the threads
// finish together.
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

// Like MultiplyPairs, for an `out` that fits one AMX block. AVX2 emulates it.
void MultiplyOnAmx(CpuIsa isa, absl::Span<const Segment> segments,
                   const View& out, const Epilogue& epilogue) {
  alignas(64) std::array<float, kAmxRows * kAmxColumns> sums{};
  const View block{sums.data(), kAmxRows, kAmxColumns};
  const View used = block.Block({0, out.rows}, {0, out.columns});
  if (epilogue.accumulate) UpcastBlock(isa, AsStored(out), used);
  for (const Segment& segment : segments) {
    if (isa == CpuIsa::kAvx2) {
      MultiplyPairs(isa, {segment}, block, {.accumulate = true});
    } else {
      AddOnAmx(segment.left, segment.right, block);
    }
  }
  UpcastBlock(isa, AsStored(used), out);
  Finish(isa, out, epilogue);
}

bool StartsWithInt8(absl::Span<const Operands> operands) {
  return !operands.empty() &&
         operands.front().right.stored.storage == StorageType::kInt8;
}

class BlockedMatmul {
 public:
  BlockedMatmul(Workers& workers, MatmulKind kind, bool int8)
      : workers_(workers),
        isa_(workers.isa()),
        amx_(kind == MatmulKind::kAmx),
        pairs_(amx_ || kind == MatmulKind::kBf16),
        shape_(int8   ? kInt8Panel
               : amx_ ? kAmxPanel
                      : PanelOf(isa_)),
        space_(workers.Borrow(workers.threads() * panel_words())) {}

  void Run(absl::Span<const Operands> operands, const View& out,
           const Epilogue& epilogue) {
    const int64_t pass_rows =
        RoundUp(CeilDiv(out.rows, CeilDiv(out.rows, kPassRows)), kTileRows);
    for (int64_t row = 0; row < out.rows; row += pass_rows) {
      const Range rows = Chunk(row, pass_rows, out.rows);
      RunRows(operands, rows, out.Rows(rows),
              epilogue.Block(rows, {0, out.columns}));
    }
  }

 private:
  template <typename T>
  using Few = absl::InlinedVector<T, 8>;

  // Some packed columns of all the right operands of a pass.
  struct Strip {
    Range columns;
    Few<Segment> segments;
  };
  using Panel = absl::InlinedVector<Strip, 2>;

  int64_t panel_words() const { return shape_.depth * shape_.columns; }

  int64_t Words(int64_t depth) const {
    return pairs_ ? RoundUp(CeilDiv(depth, 2), amx_ ? kAmxDepth : 1) : depth;
  }

  // Splits the operands along k into passes, and runs them in order.
  void RunRows(absl::Span<const Operands> operands, Range rows, const View& out,
               Epilogue epilogue) {
    // Its weights are packed already, so it joins the first pass as a whole.
    if (StartsWithInt8(operands)) {
      const auto& [left, right] = operands.front();
      int8_.emplace(workers_, left.stored.AsView().Rows(rows), right);
      operands.remove_prefix(1);
    }
    Few<Operands> pass;
    int64_t room = shape_.depth;
    for (const auto& [left, right] : operands) {
      for (Range k; k.end() < left.columns();) {
        if (room == 0) {
          RunPass(pass, out, {.accumulate = epilogue.accumulate});
          epilogue.accumulate = true;
          pass.clear();
          room = shape_.depth;
        }
        k = Chunk(k.end(), pairs_ ? 2 * room : room, left.columns());
        pass.push_back({left.Block(rows, k), right.Block(k, {0, out.columns})});
        room -= Words(k.count);
      }
    }
    RunPass(pass, out, epilogue);
  }

  void RunPass(absl::Span<const Operands> pass, const View& out,
               const Epilogue& epilogue) {
    Few<Workers::Scratch> copies;
    Few<View> lefts;
    for (const Operands& product : pass) {
      lefts.push_back(PrepareLeft(product.left, out.columns <= kThin, copies));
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
      Stream(lefts, rows, panel, out, epilogue);
    });
    int8_.reset();
  }

  // Returns `left` with rows that run along k: in place, or else as a copy.
  View PrepareLeft(const Operand& left, bool thin,
                   Few<Workers::Scratch>& copies) {
    const bool spread = !thin && Collides(left.stored.stride);
    if (!pairs_ && !left.transposed && !spread) {
      return left.stored.AsView();
    }
    const int64_t words = Words(left.columns());
    int64_t stride = RoundUp(words, kLineWords);
    if (Collides(stride)) stride += kLineWords;
    const int64_t readable_rows = left.rows() + (amx_ ? kAmxRows : 0);
    copies.push_back(workers_.Borrow(readable_rows * stride));
    const View copy{copies.back().get(), left.rows(), words, stride};
    workers_.ForRanges(
        CeilDiv(copy.rows, kLineWords), kLineWords * words, [&](Range lines) {
          const Range rows = Chunk(lines.begin * kLineWords,
                                   lines.count * kLineWords, copy.rows);
          (pairs_ ? PackLeftPairs : PackFp32)(
              isa_, left.Block(rows, {0, left.columns()}), copy.Rows(rows));
        });
    return copy;
  }

  Panel Pack(absl::Span<const Operands> pass, Range all, float* space) const {
    Panel panel;
    for (Range columns{all.begin}; columns.end() < all.end();) {
      columns = Chunk(columns.end(), shape_.strip_columns, all.end());
      Strip& strip = panel.emplace_back(Strip{columns});
      for (const auto& [left, right] : pass) {
        const Operand block = right.Block({0, right.rows()}, columns);
        View packed{space, Words(right.rows()), columns.count,
                    RoundUp(columns.count, amx_ ? kAmxColumns : 8)};
        space = packed[packed.rows];
        if (block.stored.storage == StorageType::kPacked &&
            IsInPlace(block.stored, pairs_)) {
          packed.data = WordsOf(block.stored).data;
          packed.stride = PackedFormat::kStrip;
        } else {
          (pairs_ ? PackRightPairs : PackFp32)(isa_, block, packed);
        }
        strip.segments.push_back({.right = packed});
      }
    }
    return panel;
  }

  // Takes a few rows at a time, which later strips then find in the cache.
  void Stream(absl::Span<const View> lefts, Range all, Panel& panel,
              const View& out, const Epilogue& epilogue) const {
    for (Range rows{all.begin}; rows.end() < all.end();) {
      rows = Chunk(rows.end(), amx_ ? kAmxRows : 2 * kTileRows, all.end());
      for (auto& [columns, segments] : panel) {
        for (size_t i = 0; i < segments.size(); ++i) {
          segments[i].left = lefts[i].Rows(rows);
        }
        const View block = out.Block(rows, columns);
        Epilogue ends = epilogue.Block(rows, columns);
        if (int8_) {
          int8_->Multiply(rows.begin, columns.begin, block, ends.accumulate);
          ends.accumulate = true;
        }
        if (amx_) {
          MultiplyOnAmx(isa_, segments, block, ends);
        } else if (pairs_) {
          MultiplyPairs(isa_, segments, block, ends);
        } else {
          Multiply(isa_, segments, block, ends);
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
  std::optional<Int8Product> int8_;
};

// Computes the gradient of a LoRA factor, where k runs over tokens. Each task
// copies a slice of the large operand into the L1 cache, because its rows would
// map to too few cache sets if they were read in place.
void ThinGradient(Workers& workers, const Operands& product, const View& out,
                  const Epilogue& epilogue) {
  const CpuIsa isa = workers.isa();
  const bool tall = out.columns <= kThin;
  const Stored& large = (tall ? product.left : product.right).stored;
  const View small = (tall ? product.right : product.left).stored.AsView();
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
      const View copy = staging.Shaped(k.count, slice.count);
      UpcastBlock(isa, large.Block(k, slice), copy);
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

bool IsThinGradient(absl::Span<const Operands> operands, const View& out) {
  if (operands.size() != 1 || std::min(out.rows, out.columns) > kThin)
    return false;
  const auto& [left, right] = operands.front();
  return left.transposed && left.columns() > 0 && !right.transposed &&
         right.stored.storage == StorageType::kFloat32;
}

bool IsPacked(const Operands& product) {
  return !product.left.transposed &&
         product.right.stored.storage == StorageType::kPacked;
}

}  // namespace

void Matmul(Workers& workers, absl::Span<const Operands> operands,
            const View& out, const Epilogue& epilogue, MatmulKind kind) {
  if (out.rows == 0 || out.columns == 0) return;
  // Beside int8 there is only an adapter's thin product. Keeping it in fp32
  // costs little, and gives the same bits on every CPU.
  const bool int8 = StartsWithInt8(operands);
  // Only the columns decide whether this is thin. Rows are tokens, and a
  // token's result must not depend on how many there are.
  if (int8 || out.columns <= kThin) kind = MatmulKind::kFp32;
  if (out.rows <= kMostDecodeRows && kind != MatmulKind::kAmx &&
      !operands.empty() && std::ranges::all_of(operands, IsPacked)) {
    return DecodeMatmul(workers, operands, out, epilogue,
                        kind == MatmulKind::kBf16);
  }
  if (IsThinGradient(operands, out)) {
    return ThinGradient(workers, operands.front(), out, epilogue);
  }
  BlockedMatmul(workers, kind, int8).Run(operands, out, epilogue);
}

void Upcast(Workers& workers, const Operand& matrix, const View& out) {
  workers.ForRanges(out.rows, out.columns, [&](Range rows) {
    PackFp32(workers.isa(), matrix.Block(rows, {0, out.columns}),
             out.Rows(rows));
  });
}

}  // namespace temper::kernels::cpu
