// A matmul runs in passes, each over a block of rows and a range of k. In a
// pass, a thread packs one panel of the right operands into its L2 cache, and
// streams rows of the left operands past it while it prefetches the next panel.
// Partial sums are kept in the output between passes, so the blocking never
// changes the order of a sum.

#include "kernels/cpu/matmul.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/cpu/amx.h"
#include "kernels/cpu/convert.h"
#include "kernels/cpu/decode_matmul.h"
#include "kernels/cpu/int8_matmul.h"
#include "kernels/cpu/pack.h"
#include "kernels/cpu/strips.h"
#include "kernels/cpu/thin_matmul.h"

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

// Beside int8, a panel is as wide as that of the codes.
constexpr PanelShape Widened(PanelShape shape, bool int8) {
  if (int8) shape.columns = kInt8Columns;
  return shape;
}

constexpr int64_t kPassRows = 1024;

// Whether rows this far apart all fall into one set of the L1 cache.
bool Collides(int64_t stride) { return stride % 1024 == 0; }

// Returns how many rows of a panel a task takes. `rows` counts those of all
// panels together.
int64_t TaskRows(int64_t rows, int threads) {
  const int64_t tiles = std::min<int64_t>(rows / threads / kTileRows / 4, 4);
  return tiles > 0 ? tiles * kTileRows : TileRows(rows, threads);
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

bool IsFp32(const Operand& x) {
  return x.stored.storage == StorageType::kFloat32;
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
        shape_(Widened(amx_ ? kAmxPanel : PanelOf(isa_), int8)),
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
  // A thread changes its own all the time, so it shares no cache line.
  struct alignas(64) Panel {
    absl::InlinedVector<Strip, 3> strips;
    Prefetcher next;
  };

  int64_t panel_words() const { return shape_.depth * shape_.columns; }

  int64_t Words(int64_t depth) const {
    return pairs_ ? RoundUp(CeilDiv(depth, 2), amx_ ? kAmxDepth : 1) : depth;
  }

  // Splits the operands along k into passes, and runs them in order.
  void RunRows(absl::Span<const Operands> operands, Range rows, const View& out,
               Epilogue epilogue) {
    // These weights are packed already. Each block is a pass of its own, but
    // the last joins the other operands.
    if (StartsWithInt8(operands)) {
      const auto& [left, right] = operands.front();
      for (Range k; k.end() < left.columns();) {
        if (int8_) {
          RunPass({}, out, {.accumulate = epilogue.accumulate});
          epilogue.accumulate = true;
        }
        k = {k.end(),
             right.stored.int8->Block(right.transposed, k.end()).depth};
        int8_.emplace(workers_, Operands{left.Block(rows, k),
                                         right.Block(k, {0, out.columns})});
      }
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
    const Few<View> lefts = PrepareLefts(pass, out, copies);
    const int64_t count = CeilDiv(out.columns, shape_.columns);
    const int64_t height =
        amx_ ? kAmxRows : TaskRows(count * out.rows, workers_.threads());
    const int64_t parts = CeilDiv(out.rows, height);
    std::vector<Panel> panels(workers_.threads());
    workers_.RunInShares(count * parts, [&](int64_t task, int thread) {
      const Range rows = Chunk(task % parts * height, height, out.rows);
      const Range columns =
          Chunk(task / parts * shape_.columns, shape_.columns, out.columns);
      Panel& panel = panels[thread];
      if (panel.strips.empty() ||
          panel.strips.front().columns.begin != columns.begin) {
        panel = Pack(pass, columns, space_.get() + thread * panel_words());
        panel.next = PrefetcherOfPanel(
            pass, Chunk(columns.end(), shape_.columns, out.columns));
      }
      Epilogue rest = epilogue;
      if (int8_) {
        int8_->Multiply(rows.begin, columns.begin, out.Block(rows, columns),
                        std::exchange(rest.accumulate, true), panel.next);
      }
      Multiply(lefts, rows, panel, out, rest);
    });
    int8_.reset();
  }

  // Returns `left` if it is stored as the micro-kernels read it, and else null.
  // AMX reads past the edges.
  View InPlace(const Operand& left) const {
    if (left.transposed || amx_) return {};
    if (pairs_) return PairsInPlace(left.stored);
    return IsFp32(left) ? left.stored.AsView() : View();
  }

  // Returns the left operands with rows that run along k: in place, or else as
  // copies.
  Few<View> PrepareLefts(absl::Span<const Operands> pass, const View& out,
                         Few<Workers::Scratch>& copies) {
    Few<View> lefts;
    Few<size_t> copied;
    for (const auto& [left, right] : pass) {
      if (const View view = InPlace(left);
          view && (out.columns <= kThin || !Collides(view.stride))) {
        lefts.push_back(view);
        continue;
      }
      const int64_t words = Words(left.columns());
      int64_t stride = RoundUp(words, kLineWords);
      if (Collides(stride)) stride += kLineWords;
      const int64_t readable_rows = out.rows + (amx_ ? kAmxRows : 0);
      copies.push_back(workers_.Borrow(readable_rows * stride));
      copied.push_back(lefts.size());
      lefts.push_back({copies.back().get(), out.rows, words, stride});
    }
    if (copied.empty() && !int8_) return lefts;
    // A transposed operand is read in whole cache lines.
    const int64_t height =
        !copied.empty() && pass[copied.front()].left.transposed
            ? kLineWords
            : TileRows(out.rows, workers_.threads());
    workers_.RunInShares(CeilDiv(out.rows, height), [&](int64_t task, int) {
      const Range rows = Chunk(task * height, height, out.rows);
      if (int8_) int8_->Prepare(rows);
      for (const size_t i : copied) {
        const Operand& left = pass[i].left;
        (pairs_ ? PackLeftPairs : PackFp32)(
            isa_, left.Block(rows, {0, left.columns()}), lefts[i].Rows(rows));
      }
    });
    return lefts;
  }

  // Only the first operand is large enough to matter.
  Prefetcher PrefetcherOfPanel(absl::Span<const Operands> pass,
                               Range columns) const {
    if (columns.count == 0) return {};
    if (int8_) return int8_->PrefetcherOf(columns.begin);
    if (pass.empty()) return {};
    const Operand& right = pass.front().right;
    const Stored block = right.Block({0, right.rows()}, columns).stored;
    if (block.storage != StorageType::kPacked) return Prefetcher::Over(block);
    const View words = WordsOf(block);
    return Prefetcher::Over(words.data, 4 * words.rows * words.stride);
  }

  Panel Pack(absl::Span<const Operands> pass, Range all, float* space) const {
    Panel panel;
    for (Range columns{all.begin}; columns.end() < all.end();) {
      columns = Chunk(columns.end(), shape_.strip_columns, all.end());
      Strip& strip = panel.strips.emplace_back(Strip{columns});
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

  // `rows` are few, so later strips find them in the cache.
  void Multiply(absl::Span<const View> lefts, Range rows, Panel& panel,
                const View& out, const Epilogue& epilogue) const {
    for (auto& [columns, segments] : panel.strips) {
      for (size_t i = 0; i < segments.size(); ++i) {
        segments[i].left = lefts[i].Rows(rows);
        segments[i].prefetcher = &panel.next;
      }
      const View block = out.Block(rows, columns);
      const Epilogue ends = epilogue.Block(rows, columns);
      if (amx_) {
        MultiplyOnAmx(isa_, segments, block, ends);
      } else {
        (pairs_ ? MultiplyPairs : cpu::Multiply)(isa_, segments, block, ends);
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

bool CanDecode(absl::Span<const Operands> operands, MatmulKind kind) {
  return kind != MatmulKind::kAmx &&
         std::ranges::all_of(operands, [&](const Operands& product) {
           const auto& [left, right] = product;
           return !left.transposed &&
                  (IsFp32(left) || kind == MatmulKind::kBf16) &&
                  right.stored.storage == StorageType::kPacked;
         });
}

}  // namespace

void Matmul(Workers& workers, absl::Span<const Operands> operands,
            const View& out, const Epilogue& epilogue, MatmulKind kind) {
  if (out.rows == 0 || out.columns == 0) return;
  // A thin product gains by bf16 only if its left operand is rounded already.
  // Only the columns decide whether it is thin. Rows are tokens, and a token's
  // result must not depend on how many there are.
  const bool rounded = !operands.empty() && !IsFp32(operands.front().left);
  if (out.columns <= kThin && !rounded) kind = MatmulKind::kFp32;
  if (out.rows <= kMostDecodeRows && !operands.empty() &&
      CanDecode(operands, kind)) {
    return DecodeMatmul(workers, operands, out, epilogue,
                        kind == MatmulKind::kBf16);
  }
  // A thin gradient is summed in fp32, token by token, whatever its operands.
  if (operands.size() == 1 && operands.front().left.transposed &&
      std::min(out.rows, out.columns) <= kThin) {
    const auto& [left, right] = operands.front();
    if (!right.transposed && IsThinGradient(left.stored, right.stored)) {
      return ThinGradient(workers, left.stored, right.stored, out, epilogue);
    }
    kind = MatmulKind::kFp32;
  }
  BlockedMatmul(workers, kind, StartsWithInt8(operands))
      .Run(operands, out, epilogue);
}

void Upcast(Workers& workers, const Operand& matrix, const View& out) {
  workers.ForRanges(out.rows, out.columns, [&](Range rows) {
    PackFp32(workers.isa(), matrix.Block(rows, {0, out.columns}),
             out.Rows(rows));
  });
}

}  // namespace temper::kernels::cpu
