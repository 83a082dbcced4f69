#include "kernels/int8.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace temper::kernels {
namespace {

// In a sum over a vocabulary, the target's gradient sets the scale of its
// block, and rounds those of most other tokens there to zero. So such blocks
// are short.
int64_t BlockDepth(int64_t depth) {
  constexpr int64_t kSmallestVocabulary = 30'000;
  return depth < kSmallestVocabulary ? kInt8Depth : kInt8Depth / 4;
}

// The bytes of a copy's blocks up to `k`.
int64_t BytesBefore(int64_t outputs, int64_t depth, int64_t k) {
  const int64_t blocks = (k + BlockDepth(depth) - 1) / BlockDepth(depth);
  return Int8Layout::Padded(outputs) * (Int8Layout::Padded(k) + 12 * blocks);
}

using Run = std::array<int16_t, kHadamardSize>;

// The transform is its own inverse, but for a factor that the scales carry. A
// sum of 64 codes fits 16 bits.
template <int kHalf = 1>
void Rotate(Run& run) {
  for (int block = 0; block < kHadamardSize; block += 2 * kHalf) {
    for (int i = block; i < block + kHalf; ++i) {
      const int low = run[i];
      run[i] = static_cast<int16_t>(low + run[i + kHalf]);
      run[i + kHalf] = static_cast<int16_t>(low - run[i + kHalf]);
    }
  }
  if constexpr (2 * kHalf < kHadamardSize) Rotate<2 * kHalf>(run);
}

void DequantizeBlock(const Int8Layout& layout, const uint8_t* bytes,
                     int64_t row, float* weights) {
  float scale = 0;
  std::memcpy(&scale, bytes + layout.scales_at() + 4 * row, sizeof(scale));
  float mean = 0;
  std::memcpy(&mean, bytes + layout.means_at() + 4 * row, sizeof(mean));
  for (int64_t first = 0; first < layout.depth; first += kHadamardSize) {
    std::array<int8_t, kHadamardSize> codes;
    const uint8_t* from = bytes + layout.CodeAt(row, first);
    for (int k = 0; k < kHadamardSize; k += 4) {
      std::memcpy(&codes[k], from + k * Int8Layout::kGroup, 4);
    }
    Run run;
    std::ranges::copy(codes, run.begin());
    Rotate(run);
    for (int64_t k = 0; k < std::min(kHadamardSize, layout.depth - first);
         ++k) {
      weights[first + k] = static_cast<float>(run[k]) * scale + mean;
    }
  }
}

}  // namespace

Int8Layout Int8Format::Block(bool forward, int64_t k) const {
  const int64_t outputs = forward ? rows : columns;
  const int64_t depth = forward ? columns : rows;
  return {outputs, std::min(BlockDepth(depth), depth - k),
          (forward ? 0 : BytesBefore(rows, columns, columns)) +
              BytesBefore(outputs, depth, k)};
}

int64_t Int8Format::bytes() const {
  return BytesBefore(rows, columns, columns) + BytesBefore(columns, rows, rows);
}

void Dequantize(const Int8Format& format, const uint8_t* bytes, int64_t row,
                float* weights) {
  for (int64_t k = 0; k < format.columns;) {
    const Int8Layout block = format.Block(/*forward=*/true, k);
    DequantizeBlock(block, bytes, row, weights + k);
    k += block.depth;
  }
}

}  // namespace temper::kernels
