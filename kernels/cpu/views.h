// Matrices as plain pointers. Like tensors, views own nothing and do not pass
// their constness on.

#ifndef TEMPER_KERNELS_CPU_VIEWS_H_
#define TEMPER_KERNELS_CPU_VIEWS_H_

#include <cstdint>

#include "kernels/four_bit.h"

namespace temper::kernels::cpu {

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

struct Range {
  int64_t begin = 0;
  int64_t count = 0;

  int64_t end() const { return begin + count; }
};

// Returns up to `most` items from `begin`, of `total` in all.
constexpr Range Chunk(int64_t begin, int64_t most, int64_t total) {
  return {begin, total - begin < most ? total - begin : most};
}

// Rows of 32-bit words: fp32 values, or pairs of bf16 where a function says so.
struct Grid {
  float* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = columns;

  explicit operator bool() const { return data != nullptr; }
  float* operator[](int64_t row) const { return data + row * stride; }

  // The blocks of an absent grid are absent.
  Grid Block(Range down, Range across) const {
    if (data == nullptr) return {};
    return {(*this)[down.begin] + across.begin, down.count, across.count,
            stride};
  }
  Grid Rows(Range down) const { return Block(down, {0, columns}); }
  Grid Columns(Range across) const { return Block({0, rows}, across); }
};

enum class Storage : uint8_t { kFloat32, kBFloat16, kFloat16, kFourBit };

// Rows in any storage type, aligned to their elements only.
struct Stored {
  void* data = nullptr;
  Storage storage = Storage::kFloat32;
  int64_t rows = 0;
  int64_t columns = 0;
  // These two count elements.
  int64_t stride = columns;
  int64_t first = 0;
  // For kFourBit: the whole matrix's format, and the scale of each block.
  const FourBitFormat* format = nullptr;
  const float* scales = nullptr;

  Stored Block(Range down, Range across) const {
    Stored block = *this;
    block.rows = down.count;
    block.columns = across.count;
    block.first += down.begin * stride + across.begin;
    return block;
  }

  template <typename T>
  T* Row(int64_t row) const {
    return static_cast<T*>(data) + first + row * stride;
  }

  // Requires kFloat32.
  Grid AsGrid() const { return {Row<float>(0), rows, columns, stride}; }
};

inline Stored AsStored(const Grid& grid) {
  return {grid.data, Storage::kFloat32, grid.rows, grid.columns, grid.stride};
}

// A stored matrix, or its transpose.
struct Operand {
  Stored stored;
  bool transposed = false;

  int64_t rows() const { return transposed ? stored.columns : stored.rows; }
  int64_t columns() const { return transposed ? stored.rows : stored.columns; }

  Operand Block(Range down, Range across) const {
    return {
        transposed ? stored.Block(across, down) : stored.Block(down, across),
        transposed};
  }
};

}  // namespace temper::kernels::cpu

#endif  // TEMPER_KERNELS_CPU_VIEWS_H_
