// How the CPU kernels are set up, and what this machine lets them use.

#ifndef TEMPER_KERNELS_CPU_OPTIONS_H_
#define TEMPER_KERNELS_CPU_OPTIONS_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"

namespace temper::kernels {

enum class CpuIsa : uint8_t { kAuto, kAvx2, kAvx512 };

// Returns "auto", "avx2" or "avx512".
std::string_view CpuIsaName(CpuIsa isa);

struct CpuOptions {
  int threads = 1;
  // The widest instructions that may be used.
  CpuIsa isa = CpuIsa::kAuto;
  // Whether to multiply in bf16 if the instructions in use can.
  bool bf16 = false;
  // For tests: lets AVX2 emulate bf16 products, more slowly than fp32 ones.
  bool emulate_bf16 = false;
};

// Returns what `wanted` comes to on this machine: `isa` is the one in use, and
// `bf16` stays set only with the AVX512-BF16 of AMD's Zen 4 and later, or
// `emulate_bf16`. Refuses a CPU without AVX2 and FMA.
absl::StatusOr<CpuOptions> ResolveCpuOptions(const CpuOptions& wanted);

}  // namespace temper::kernels

#endif  // TEMPER_KERNELS_CPU_OPTIONS_H_
