#include "kernels/cpu/pack.h"

#include <algorithm>

#include "kernels/cpu/convert.h"
#include "kernels/cpu/strips.h"

namespace temper::kernels::cpu {
namespace {

// View the same memory as single bf16 elements, or as pairs of them.
Stored AsHalves(const View& words, int64_t columns) {
  return {words.data, StorageType::kBFloat16, words.rows, columns,
          2 * words.stride};
}
View AsPairs(const Stored& halves) {
  return {reinterpret_cast<float*>(halves.Row<uint16_t>(0)), halves.rows,
          CeilDiv(halves.columns, 2), halves.stride / 2};
}

// Returns `block` itself if it is in whole pairs of bf16, and else a copy.
Stored InBf16(CpuIsa isa, const Stored& block, Staging& staging) {
  if (PairsInPlace(block)) return block;
  const Stored halves =
      AsHalves(staging.Shaped(block.rows, block.columns), block.columns);
  RoundBlock(isa, InFp32(isa, block, staging), halves, /*whole_pairs=*/true);
  return halves;
}

void UpcastAny(CpuIsa isa, const Stored& block, const View& out) {
  if (block.storage == StorageType::kPacked) {
    ReadStrips(isa, block, /*pairs=*/false, out);
  } else {
    UpcastBlock(isa, block, out);
  }
}

void FillWithZeros(const View& block) {
  for (int64_t row = 0; row < block.rows; ++row) {
    std::fill_n(block[row], block.columns, 0.0F);
  }
}

}  // namespace

View InFp32(CpuIsa isa, const Stored& block, Staging& staging) {
  if (block.storage == StorageType::kFloat32) return block.AsView();
  const View wide = staging.Shaped(block.rows, block.columns);
  UpcastAny(isa, block, wide);
  return wide;
}

View PairsInPlace(const Stored& block) {
  const bool paired = block.storage == StorageType::kBFloat16 &&
                      block.columns % 2 == 0 && block.stride % 2 == 0;
  return paired ? AsPairs(block) : View();
}

void PackFp32(CpuIsa isa, const Operand& matrix, const View& out) {
  const Stored& stored = matrix.stored;
  if (!matrix.transposed) return UpcastAny(isa, stored, out);
  if (stored.storage == StorageType::kFloat32 ||
      stored.storage == StorageType::kBFloat16) {
    return TransposeBlock(isa, stored, out);
  }
  Staging staging;
  ForBlocks(stored.rows, stored.columns, 16, [&](Range down, Range across) {
    TransposeBlock(isa,
                   AsStored(InFp32(isa, stored.Block(down, across), staging)),
                   out.Block(across, down));
  });
}

void PackRightPairs(CpuIsa isa, const Operand& right, const View& out) {
  const int64_t pairs = CeilDiv(right.rows(), 2);
  FillWithZeros(out.Rows({pairs, out.rows - pairs}));
  const Stored& stored = right.stored;
  if (stored.storage == StorageType::kPacked) {
    return ReadStrips(isa, stored, /*pairs=*/true, out);
  }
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

void PackLeftPairs(CpuIsa isa, const Operand& left, const View& out) {
  const int64_t pairs = CeilDiv(left.columns(), 2);
  FillWithZeros(out.Columns({pairs, out.columns - pairs}));
  const Stored halves = AsHalves(out, left.columns());
  if (!left.transposed && left.stored.storage == StorageType::kFloat32) {
    return RoundBlock(isa, left.stored.AsView(), halves, /*whole_pairs=*/true);
  }
  Staging staging;
  ForBlocks(left.rows(), left.columns(), 64, [&](Range down, Range across) {
    const View wide = staging.Shaped(down.count, across.count);
    PackFp32(isa, left.Block(down, across), wide);
    RoundBlock(isa, wide, halves.Block(down, across), /*whole_pairs=*/true);
  });
}

}  // namespace temper::kernels::cpu
