// The operations that work element by element or on a few rows, on all threads.
// kernels/kernels.h says what each computes.

#ifndef TEMPER_KERNELS_CPU_ROW_KERNELS_H_
#define TEMPER_KERNELS_CPU_ROW_KERNELS_H_

#include <cstdint>
#include <memory>

#include "absl/types/span.h"
#include "kernels/adamw_step.h"
#include "kernels/cpu/views.h"
#include "kernels/cpu/workers.h"
#include "kernels/gate.h"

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

// Where kernels.h allows an undefined tensor, the argument here may be null.
class RowKernels {
 public:
  virtual ~RowKernels() = default;

  virtual void Add(const float* term, float* sum, int64_t size) = 0;

  // Adds row i of `x` to row indices[i] of `sums`; to row 0 if `indices` is
  // null.
  virtual void AddRows(View x, const int32_t* indices, View sums) = 0;

  virtual void Normalize(View x, Norm norm, const float* bias, View out) = 0;
  virtual void NormalizeBackward(View d_output, View x, Norm norm,
                                 View d_residual, View d_x, float* d_gain) = 0;

  virtual void Rope(View x, int64_t head_dim, View cos, View sin,
                    bool backward) = 0;

  // `gate`, `up` and `out` are all in fp32, or all in bf16.
  virtual void Glu(Gate function, Stored gate, Stored up, Stored out) = 0;
  virtual void GluBackward(Gate function, View d_output, Stored gate,
                           Stored up) = 0;

  virtual void ClampedGlu(ClampedGate gate, View x, View out) = 0;
  virtual void ClampedGluBackward(ClampedGate gate, View d_output, View x) = 0;

  virtual void RowDots(View a, View b, float* dots) = 0;

  virtual void SoftCap(View x, float cap, View out) = 0;
  virtual void SoftCapBackward(View d_output, View x, float cap) = 0;

  // `taps` and `d_taps` have a row for each tap.
  virtual void Convolve(View x, View taps, const float* bias,
                        const int32_t* positions, View out) = 0;
  virtual void ConvolveBackward(View d_output, View x, View taps,
                                const int32_t* positions, View d_x,
                                View d_taps) = 0;

  // Also writes the derivatives by `x` to `slopes`, unless that is null.
  virtual void LogDecay(View x, const float* bias, const float* log_rate,
                        View out, View slopes) = 0;

  virtual void Gelu(View x, View out) = 0;
  virtual void GeluBackward(View d_output, View x, View d_x) = 0;

  // Writes each row's sum of squares, and returns the number of zeros in `x`.
  virtual int64_t Summarize(View x, float* row_squares) = 0;

  virtual void AdamW(absl::Span<const AdamWRun> runs,
                     const AdamWFactors& factors) = 0;
};

// `workers` must outlive the result.
std::unique_ptr<RowKernels> MakeRowKernels(Workers& workers);

}  // namespace temper::kernels::cpu

#endif  // TEMPER_KERNELS_CPU_ROW_KERNELS_H_
