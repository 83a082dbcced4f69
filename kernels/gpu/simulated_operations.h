// CPU stand-ins for the ATen operations that exist only on CUDA. Each insists
// on what LibTorch's own insists on, and takes its arguments in schema order.

#ifndef TEMPER_KERNELS_GPU_SIMULATED_OPERATIONS_H_
#define TEMPER_KERNELS_GPU_SIMULATED_OPERATIONS_H_

#include <optional>
#include <string_view>
#include <vector>

#include "ATen/core/ivalue.h"

namespace temper::kernels::simulated {

// Returns the results, or nothing if `name` is not such an operation.
std::optional<std::vector<at::Tensor>> RunCudaOnly(
    std::string_view name, c10::ArrayRef<c10::IValue> arguments);

}  // namespace temper::kernels::simulated

#endif  // TEMPER_KERNELS_GPU_SIMULATED_OPERATIONS_H_
