// Quantises to int8 and multiplies in it, as kernels/int8.h describes. Integer
// sums are exact, so every instruction set gives the same bits.

#ifndef TEMPER_KERNELS_CPU_INT8_MATMUL_H_
#define TEMPER_KERNELS_CPU_INT8_MATMUL_H_

#include <cstdint>

#include "base/status.h"
#include "base/thread_pool.h"
#include "kernels/cpu/prefetcher.h"
#include "kernels/cpu/views.h"
#include "kernels/cpu/workers.h"
#include "kernels/int8.h"

namespace temper::kernels {

// Like Quantize in four_bit.h. Also refuses a CPU without AVX2.
absl::Status Quantize(const Int8Format& format, StorageType source,
                      const void* weights, ThreadPool& pool, uint8_t* bytes);

namespace cpu {

// Blocks of the output must start at a multiple of this many columns.
inline constexpr int64_t kInt8Columns = 64;

// The product of fp32 or bf16 rows and one block of a matrix in int8.
class Int8Product {
 public:
  // `product` has the whole width of the matrix, and the depth of one block.
  Int8Product(Workers& workers, const Operands& product);

  // The methods below run on the calling thread.

  // Quantises those rows of the left operand, which Multiply then reads.
  void Prepare(Range rows) const;

  // Writes or adds to `out` the block of the product that starts at `row` and
  // `column`, and has at most kInt8Columns.
  void Multiply(int64_t row, int64_t column, const View& out, bool accumulate,
                Prefetcher& prefetcher) const;

  // Returns a walk over the codes that Multiply reads for `column`.
  Prefetcher PrefetcherOf(int64_t column) const;

  // What the micro-kernel reads.
  struct Packed {
    Int8Layout layout;
    const uint8_t* weights = nullptr;
    // Each word holds four codes of a row. The row's scale and its sum follow
    // them.
    View left;
  };

 private:
  const CpuIsa isa_;
  const bool vnni_;
  const Stored left_;
  Workers::Scratch space_;
  Packed packed_;
};

}  // namespace cpu
}  // namespace temper::kernels

#endif  // TEMPER_KERNELS_CPU_INT8_MATMUL_H_
