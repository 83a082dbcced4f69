// Matrices as plain pointers. A view owns nothing, and a const view can still
// write its elements.

#ifndef TEMPER_KERNELS_CPU_VIEWS_H_
#define TEMPER_KERNELS_CPU_VIEWS_H_

#include <cstdint>

#include "kernels/storage.h"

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
struct View {
  float* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = columns;

  explicit operator bool() const { return data != nullptr; }
  float* operator[](int64_t row) const { return data + row * stride; }

  // A block of a null view is null.
  View Block(Range down, Range across) const {
    if (data == nullptr) return {};
    return {(*this)[down.begin] + across.begin, down.count, across.count,
            stride};
  }
  View Rows(Range down) const { return Block(down, {0, columns}); }
  View Columns(Range across) const { return Block({0, rows}, across); }
};

// A view of rows in any storage type, aligned only to the size of an element.
// A matrix in int8 is read only in the blocks of its format.
struct Stored {
  void* data = nullptr;
  StorageType storage = StorageType::kFloat32;
  int64_t rows = 0;
  int64_t columns = 0;
  // The distance between rows, and the offset of the first row, in elements.
  int64_t stride = columns;
  int64_t first = 0;
  // For kFourBit: the whole matrix's format, and the scale of each block.
  const FourBitFormat* format = nullptr;
  const float* scales = nullptr;
  // For kBlockScaled: the whole matrix's format.
  const BlockScaledFormat* scaled = nullptr;
  // For kPacked and kInt8: the same.
  const PackedFormat* packed = nullptr;
  const Int8Format* int8 = nullptr;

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
  View AsView() const { return {Row<float>(0), rows, columns, stride}; }
};

inline Stored AsStored(const View& view) {
  return {view.data, StorageType::kFloat32, view.rows, view.columns,
          view.stride};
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

// `left` is fp32 or bf16.
struct Operands {
  Operand left;
  Operand right;
};

}  // namespace temper::kernels::cpu

#endif  // TEMPER_KERNELS_CPU_VIEWS_H_
