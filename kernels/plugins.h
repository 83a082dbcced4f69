// The `kernel` plugin family, which `kernel_config` chooses from.

#ifndef TEMPER_KERNELS_PLUGINS_H_
#define TEMPER_KERNELS_PLUGINS_H_

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/cpu/options.h"  // IWYU pragma: export
#include "kernels/kernels.h"      // IWYU pragma: export
#include "registry/family.h"

namespace temper::kernels {

class Gpu;

struct KernelSettings {
  // Its `bf16` holds for a GPU too.
  CpuOptions cpu;
  // Null for the CPU.
  Gpu* gpu = nullptr;
};

using KernelFamily =
    registry::Family<std::unique_ptr<Kernels>, const KernelSettings&>;

// The name table. A user's config goes through the two functions below, which
// also check the device.
const KernelFamily& KernelPlugins();

// Checks `config`, and returns it with one name and every default filled in.
// Its `name` may be a comma-separated list: every kernel in it must run on
// `device`, and the last, which replaces the others, takes the parameters.
absl::StatusOr<registry::Value> ResolveKernelConfig(
    const registry::Value& config, std::string_view device);

// Returns the kernel set that ResolveKernelConfig selects.
absl::StatusOr<std::unique_ptr<Kernels>> MakeKernels(
    const registry::Value& config, const KernelSettings& settings);

}  // namespace temper::kernels

#endif  // TEMPER_KERNELS_PLUGINS_H_
