// The plain twin of every operation, written with ATen for any device. It is
// what the tuned kernels are tested against, and is neither fast nor frugal.

#ifndef TEMPER_KERNELS_REFERENCE_H_
#define TEMPER_KERNELS_REFERENCE_H_

#include <memory>

#include "kernels/kernels.h"

namespace temper::kernels {

// Always computes in fp32, and sums in whatever order ATen does.
std::unique_ptr<Kernels> MakeReferenceKernels(Device& device = HostDevice());

}  // namespace temper::kernels

#endif  // TEMPER_KERNELS_REFERENCE_H_
