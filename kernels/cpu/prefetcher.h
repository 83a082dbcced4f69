// Fetches the weights that a matmul needs next while its inner loop runs. A
// burst of prefetches would stall that loop for as long as the loads would.

#ifndef TEMPER_KERNELS_CPU_PREFETCHER_H_
#define TEMPER_KERNELS_CPU_PREFETCHER_H_

#include <cstdint>

#include "kernels/cpu/views.h"

namespace temper::kernels::cpu {

// Walks over `count` runs of `bytes`, which start `step` bytes apart.
struct Prefetcher {
  static Prefetcher Over(const void* first, int64_t size) {
    constexpr int64_t kRun = 192;
    return {static_cast<const char*>(first), kRun, kRun, size / kRun};
  }

  // Walks over nothing if `block` is quantised or packed.
  static Prefetcher Over(const Stored& block) {
    const bool halves = block.storage == StorageType::kBFloat16 ||
                        block.storage == StorageType::kFloat16;
    if (!halves && block.storage != StorageType::kFloat32) return {};
    if (block.columns == 0) return {};
    const int64_t size = halves ? 2 : 4;
    const char* first =
        static_cast<const char*>(block.data) + size * block.first;
    if (block.columns == block.stride) {
      return Over(first, size * block.rows * block.columns);
    }
    return {first, size * block.columns, size * block.stride, block.rows};
  }

  // Fetches up to four cache lines of the next run into the L2 cache.
  void Next() {
    if (count == 0) return;
    Fetch(0);
    Fetch(bytes > 64 ? 64 : 0);
    Fetch(bytes > 128 ? 128 : 0);
    Fetch(bytes - 1);
    at += step;
    --count;
  }

  const char* at = nullptr;
  int64_t bytes = 0;
  int64_t step = 0;
  int64_t count = 0;

 private:
  void Fetch(int64_t offset) const {
    __builtin_prefetch(at + offset, /*rw=*/0, /*locality=*/2);
  }
};

}  // namespace temper::kernels::cpu

#endif  // TEMPER_KERNELS_CPU_PREFETCHER_H_
