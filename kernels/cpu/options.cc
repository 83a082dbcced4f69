#include "kernels/cpu/options.h"

#include "base/status.h"
#include "hwy/targets.h"

namespace temper::kernels {

std::string_view CpuIsaName(CpuIsa isa) {
  if (isa == CpuIsa::kAuto) return "auto";
  return isa == CpuIsa::kAvx2 ? "avx2" : "avx512";
}

absl::StatusOr<CpuOptions> ResolveCpuOptions(const CpuOptions& wanted) {
  if (wanted.threads < 1) {
    return Refuse("threads is %d, but must be at least 1.", wanted.threads);
  }
  const int64_t supported = hwy::SupportedTargets();
  if ((supported & HWY_AVX2) == 0) {
    return absl::FailedPreconditionError(
        "This CPU lacks AVX2 with FMA, which the fused kernels need. In a "
        "virtual machine, pass the host's CPU features through; otherwise set "
        "kernel_config to {name: reference}, which is much slower.");
  }
  const bool avx512 =
      wanted.isa != CpuIsa::kAvx2 && (supported & HWY_AVX3) != 0;
  const bool has_bf16 =
      avx512 ? (supported & HWY_AVX3_ZEN4) != 0 : wanted.emulate_bf16;
  return CpuOptions{.threads = wanted.threads,
                    .isa = avx512 ? CpuIsa::kAvx512 : CpuIsa::kAvx2,
                    .bf16 = wanted.bf16 && has_bf16,
                    .emulate_bf16 = wanted.emulate_bf16};
}

}  // namespace temper::kernels
