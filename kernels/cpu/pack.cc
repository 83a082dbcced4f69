#include "kernels/cpu/pack.h"

#include <algorithm>

#include "kernels/cpu/convert.h"

namespace temper::kernels::cpu {
namespace {

// The same memory as bf16 elements, and as pairs of them.
Stored AsHalves(const Grid& words, int64_t columns) {
  return {words.data, Storage::kBFloat16, words.rows, columns,
          2 * words.stride};
}
Grid AsPairs(const Stored& halves) {
  return {reinterpret_cast<float*>(halves.Row<uint16_t>(0)), halves.rows,
          CeilDiv(halves.columns, 2), halves.stride / 2};
}

// Returns `block` itself if it is in whole pairs of bf16, and else a copy.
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

void FillWithZeros(const Grid& block) {
  for (int64_t row = 0; row < block.rows; ++row) {
    std::fill_n(block[row], block.columns, 0.0F);
  }
}

}  // namespace

Grid InFp32(CpuIsa isa, const Stored& block, Staging& staging) {
  if (block.storage == Storage::kFloat32) return block.AsGrid();
  const Grid wide = staging.Shaped(block.rows, block.columns);
  WidenBlock(isa, block, wide);
  return wide;
}

void PackFp32(CpuIsa isa, const Operand& matrix, const Grid& out) {
  const Stored& stored = matrix.stored;
  if (!matrix.transposed) return WidenBlock(isa, stored, out);
  if (stored.storage == Storage::kFloat32 ||
      stored.storage == Storage::kBFloat16) {
    return TransposeBlock(isa, stored, out);
  }
  Staging staging;
  ForBlocks(stored.rows, stored.columns, 16, [&](Range down, Range across) {
    TransposeBlock(isa,
                   AsStored(InFp32(isa, stored.Block(down, across), staging)),
                   out.Block(across, down));
  });
}

void PackRightPairs(CpuIsa isa, const Operand& right, const Grid& out) {
  const int64_t pairs = CeilDiv(right.rows(), 2);
  FillWithZeros(out.Rows({pairs, out.rows - pairs}));
  const Stored& stored = right.stored;
  Staging staging;
  ForBlocks(stored.rows, stored.columns, right.transposed ? 16 : 64,
            [&](Range down, Range across) {
              const Stored halves =
                  InBf16(isa, stored.Block(down, across), staging);
              if (right.transposed) {
                TransposeBlock(isa, AsStored(AsPairs(halves)),
                               out.Block({across.begin / 2}, down));
              } else {
                PairRows(isa, halves, out.Block({down.begin / 2}, across));
              }
            });
}

void PackLeftPairs(CpuIsa isa, const Operand& left, const Grid& out) {
  const int64_t pairs = CeilDiv(left.columns(), 2);
  FillWithZeros(out.Columns({pairs, out.columns - pairs}));
  const Stored halves = AsHalves(out, left.columns());
  if (!left.transposed) {
    return RoundBlock(isa, left.stored.AsGrid(), halves, /*whole_pairs=*/true);
  }
  Staging staging;
  ForBlocks(left.rows(), left.columns(), 64, [&](Range down, Range across) {
    const Grid wide = staging.Shaped(down.count, across.count);
    TransposeBlock(isa, left.Block(down, across).stored, wide);
    RoundBlock(isa, wide, halves.Block(down, across), /*whole_pairs=*/true);
  });
}

}  // namespace temper::kernels::cpu
