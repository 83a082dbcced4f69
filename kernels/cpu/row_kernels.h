// The operations that work element by element or row by row. Each does what
// its namesake in kernels/kernels.h does, on all threads.

#ifndef TEMPER_KERNELS_CPU_ROW_KERNELS_H_
#define TEMPER_KERNELS_CPU_ROW_KERNELS_H_

#include <cstdint>
#include <memory>

#include "absl/types/span.h"
#include "kernels/adamw_step.h"
#include "kernels/cpu/views.h"
#include "kernels/cpu/workers.h"

namespace temper::kernels::cpu {

// LayerNorm if `centered`, and otherwise RmsNorm.
struct Norm {
  bool centered = false;
  float epsilon = 0;
  const float* gain = nullptr;
};

struct AdamWRun {
  float* weight = nullptr;
  const float* gradient = nullptr;
  float* mean = nullptr;
  float* variance = nullptr;
  int64_t size = 0;
  float decay = 1;
};

// An argument that kernels.h lets be undefined may be null or absent here.
class RowKernels {
 public:
  virtual ~RowKernels() = default;

  virtual void Add(const float* term, float* sum, int64_t size) = 0;

  // Adds row i of `x` to row indices[i] of `sums`; to row 0 if `indices` is
  // null.
  virtual void AddRows(Grid x, const int32_t* indices, Grid sums) = 0;

  virtual void Normalize(Grid x, Norm norm, const float* bias, Grid out) = 0;
  virtual void NormalizeBackward(Grid d_output, Grid x, Norm norm,
                                 Grid d_residual, Grid d_x, float* d_gain) = 0;

  virtual void Rope(Grid x, Grid cos, Grid sin, bool backward) = 0;

  virtual void SwiGlu(Grid gate, Grid up, Grid out) = 0;
  virtual void SwiGluBackward(Grid d_output, Grid gate, Grid up) = 0;

  virtual void Gelu(Grid x, Grid out) = 0;
  virtual void GeluBackward(Grid d_output, Grid x, Grid d_x) = 0;

  virtual void Dropout(Grid x, float probability, uint64_t module_key,
                       const int64_t* token_keys, Grid out) = 0;

  virtual void CrossEntropy(Grid logits, const int32_t* targets,
                            const float* weights, float* log_probabilities) = 0;

  // Returns the number of zeros.
  virtual int64_t Summarize(Grid x, float* row_squares) = 0;

  virtual void AdamW(absl::Span<const AdamWRun> runs,
                     const AdamWFactors& factors) = 0;
};

// `workers` must outlive the result.
std::unique_ptr<RowKernels> MakeRowKernels(Workers& workers);

}  // namespace temper::kernels::cpu

#endif  // TEMPER_KERNELS_CPU_ROW_KERNELS_H_
