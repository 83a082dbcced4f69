// The allocator of CPU tensors. It keeps freed memory, so that a steady step
// has no page faults, and counts exactly what tensors hold.

#ifndef TEMPER_KERNELS_CPU_ALLOCATOR_H_
#define TEMPER_KERNELS_CPU_ALLOCATOR_H_

#include <cstdint>

namespace temper::kernels {

// Bytes that tensors asked for, in the whole process. Mapped files and the
// kernels' scratch space are not counted, so that the figures do not depend on
// the threads or the instruction set.
struct MemoryStats {
  int64_t allocated_bytes = 0;
  int64_t max_allocated_bytes = 0;
};

// Makes LibTorch take every later CPU tensor from this allocator. Call it
// before starting threads that make tensors; a second call does nothing.
void InstallCpuAllocator();

// These and the allocator itself are thread-safe.
MemoryStats CpuMemoryStats();

// Lowers max_allocated_bytes to allocated_bytes.
void ResetCpuMemoryPeak();

// Gives the pages that no tensor holds back to the system. For use after a
// phase whose peak will not come again, such as loading.
void ReleaseFreeCpuMemory();

}  // namespace temper::kernels

#endif  // TEMPER_KERNELS_CPU_ALLOCATOR_H_
