// Inputs and comparisons for the tests and benchmarks of kernels.

#ifndef TEMPER_KERNELS_TESTING_H_
#define TEMPER_KERNELS_TESTING_H_

#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "base/random.h"
#include "base/testing.h"  // IWYU pragma: export
#include "kernels/kernels.h"

namespace temper::kernels {

// Seeded inputs. Equal seeds give the same inputs in the same order.
class Samples {
 public:
  explicit Samples(uint64_t seed = 0) : random_(RandomKey(seed)) {}

  // Returns fp32 values that are uniform in (-bound, bound).
  at::Tensor Values(at::IntArrayRef sizes, float bound = 1);

  // Returns `count` int32 indices below `bound`.
  at::Tensor Indices(int64_t count, int64_t bound);

  // Returns Values({format.rows, format.columns}) in 4 bits.
  Matrix FourBit(const FourBitFormat& format, double scale = 1);

  // Returns random codes and scales in `format`.
  Matrix BlockScaled(BlockScaledFormat format);

  // Returns `values` in int8.
  static Matrix Int8(const at::Tensor& values);

  Qkv Heads(int64_t queries, int64_t keys, int64_t heads, int64_t num_kv_heads,
            int64_t head_dim);

  // Returns int32 positions within documents of `lengths`.
  static at::Tensor Positions(const std::vector<int64_t>& lengths);

  // The decays range from almost none to almost total.
  DeltaRuleInputs ForDeltaRule(const DeltaRuleOptions& options);

 private:
  Random random_;
};

// The most that one rounding to fp32 changes a value by, relatively.
inline constexpr double kRoundoff = std::numeric_limits<float>::epsilon() / 2;

// Succeeds if no element differs by more than `tolerance`, which broadcasts.
::testing::AssertionResult Within(const at::Tensor& found,
                                  const at::Tensor& expected,
                                  const at::Tensor& tolerance);

// The same for `roundings` roundings of the largest element of `expected`.
::testing::AssertionResult WithinRoundings(const at::Tensor& found,
                                           const at::Tensor& expected,
                                           double roundings);

// Tells 0 from -0 too.
::testing::AssertionResult SameBits(const at::Tensor& found,
                                    const at::Tensor& expected);

struct Variant {
  std::string name;
  std::unique_ptr<Kernels> kernels;
};

// Returns the fp32 CPU kernels on each instruction set that this machine has,
// with one, two and many threads.
const std::vector<Variant>& CpuVariants();

// Marks the calling test as skipped if this CPU lacks AVX-512. A file that uses
// CpuVariants has one such test, so that its report says what did not run.
void ExpectAvx512VariantsOrSkip();

}  // namespace temper::kernels

#endif  // TEMPER_KERNELS_TESTING_H_
