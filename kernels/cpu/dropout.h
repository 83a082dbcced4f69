// Applies dropout to a block of a matrix, on one thread.

#ifndef TEMPER_KERNELS_CPU_DROPOUT_H_
#define TEMPER_KERNELS_CPU_DROPOUT_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "kernels/cpu/options.h"
#include "kernels/cpu/views.h"
#include "kernels/dropout_bits.h"

namespace temper::kernels::cpu {

class Dropout {
 public:
  // The arguments are those of a DropoutMask.
  Dropout(CpuIsa isa, float probability, uint64_t module_key,
          absl::Span<const int64_t> token_keys);

  // Writes or adds to `out` what dropout leaves of `block`, which starts at
  // `row` and `column` of the matrix, and is in fp32 or bf16.
  void Apply(const Stored& block, int64_t row, int64_t column, const View& out,
             bool accumulate = false) const;

 private:
  CpuIsa isa_;
  float factor_;
  std::vector<DropoutRow> rows_;
};

}  // namespace temper::kernels::cpu

#endif  // TEMPER_KERNELS_CPU_DROPOUT_H_
