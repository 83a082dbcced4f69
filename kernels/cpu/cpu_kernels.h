// The tuned kernels for x86 CPUs.

#ifndef TEMPER_KERNELS_CPU_CPU_KERNELS_H_
#define TEMPER_KERNELS_CPU_CPU_KERNELS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/cpu/options.h"  // IWYU pragma: export
#include "kernels/kernels.h"

namespace temper::kernels {

// Returns kernels that own their threads and scratch space, and use what
// ResolveCpuOptions(options) gives.
absl::StatusOr<std::unique_ptr<Kernels>> MakeCpuKernels(
    const CpuOptions& options);

}  // namespace temper::kernels

#endif  // TEMPER_KERNELS_CPU_CPU_KERNELS_H_
