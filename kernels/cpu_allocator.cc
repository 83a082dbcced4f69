#include "kernels/cpu_allocator.h"

#include <algorithm>
#include <cstddef>
#include <mutex>

#include "absl/base/no_destructor.h"
#include "c10/core/Allocator.h"
#include "c10/util/Exception.h"
#include "kernels/arena.h"

namespace temper::kernels {
namespace {

struct Heap {
  std::mutex mutex;
  Arena arena;
  MemoryStats stats;
};

// Never destroyed, since tensors may outlive main.
Heap& TheHeap() {
  static absl::NoDestructor<Heap> heap;
  return *heap;
}

void Free(void* block) {
  if (block == nullptr) return;
  Heap& heap = TheHeap();
  const std::scoped_lock lock(heap.mutex);
  heap.stats.allocated_bytes -= static_cast<int64_t>(heap.arena.Free(block));
}

void* Allocate(size_t bytes) {
  if (bytes == 0) return nullptr;
  Heap& heap = TheHeap();
  const std::scoped_lock lock(heap.mutex);
  void* block = heap.arena.Allocate(bytes);
  MemoryStats& stats = heap.stats;
  TORCH_CHECK_WITH(OutOfMemoryError, block != nullptr,
                   "out of memory: no room for a tensor of ", bytes,
                   " bytes beside the ", stats.allocated_bytes, " in use");
  stats.allocated_bytes += static_cast<int64_t>(bytes);
  stats.max_allocated_bytes =
      std::max(stats.max_allocated_bytes, stats.allocated_bytes);
  return block;
}

class ArenaAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* block = Allocate(bytes);
    return {block, block, &Free, c10::Device(c10::DeviceType::CPU)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &Free; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

void InstallCpuAllocator() {
  static absl::NoDestructor<ArenaAllocator> allocator;
  c10::SetAllocator(c10::DeviceType::CPU, allocator.get(), /*priority=*/1);
}

MemoryStats CpuMemoryStats() {
  Heap& heap = TheHeap();
  const std::scoped_lock lock(heap.mutex);
  return heap.stats;
}

void ResetCpuMemoryPeak() {
  Heap& heap = TheHeap();
  const std::scoped_lock lock(heap.mutex);
  heap.stats.max_allocated_bytes = heap.stats.allocated_bytes;
}

void ReleaseFreeCpuMemory() {
  Heap& heap = TheHeap();
  const std::scoped_lock lock(heap.mutex);
  heap.arena.ReleaseFreePages();
}

}  // namespace temper::kernels
