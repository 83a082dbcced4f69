// An ATen device for tests, which computes on the CPU but is as strict as CUDA:
// an operation that mixes its tensors with the CPU's throws, and new memory is
// full of NaN. It also stands in for the operations that only CUDA has.

#ifndef TEMPER_KERNELS_GPU_SIMULATED_ATEN_H_
#define TEMPER_KERNELS_GPU_SIMULATED_ATEN_H_

#include <cstdint>

#include "ATen/core/Tensor.h"
#include "kernels/cpu_allocator.h"

namespace temper::kernels::simulated {

// Installs the device on first use. Everything here is thread-safe.
at::Device DeviceId();

// Returns a CPU tensor that shares the memory of the device's `x`.
at::Tensor OnHost(const at::Tensor& x);

// Returns a copy of the CPU's `x` on the device, with the same strides.
at::Tensor OnDevice(const at::Tensor& x);

// How often ATen would have made the host wait for a real GPU.
int64_t BlockingCalls();

// How many operations ATen has run on the device. Views are not counted.
int64_t Operations();

MemoryStats Memory();
void ResetPeak();

}  // namespace temper::kernels::simulated

#endif  // TEMPER_KERNELS_GPU_SIMULATED_ATEN_H_
