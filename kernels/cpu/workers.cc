#include "kernels/cpu/workers.h"

#include <algorithm>
#include <new>

namespace temper::kernels::cpu {

Workers::Workers(const CpuOptions& options)
    : isa_(options.isa),
      vnni_(options.vnni),
      shares_(options.threads),
      pool_(options.threads) {}

void Workers::Run(int64_t tasks, ThreadPool::Body body) {
  last_task_count_ = tasks;
  pool_.Run(tasks, body);
}

void Workers::RunInShares(int64_t tasks, ThreadPool::Body body) {
  const int64_t count = threads();
  if (tasks <= count) return Run(tasks, body);
  last_task_count_ = tasks;
  for (int64_t i = 0; i < count; ++i) {
    // The pool publishes these to its threads.
    shares_[i].next.store(i * tasks / count, std::memory_order_relaxed);
    shares_[i].end = (i + 1) * tasks / count;
  }
  pool_.Run(count, [&](int64_t, int thread) {
    for (int64_t i = 0; i < count; ++i) {
      auto& [next, end] = shares_[(thread + i) % count];
      while (next < end) {
        if (const int64_t task = next++; task < end) body(task, thread);
      }
    }
  });
}

void Workers::ForRanges(int64_t items, int64_t item_size,
                        absl::FunctionRef<void(Range)> body) {
  // Handing out a task costs about as much as streaming 1,000 elements.
  constexpr int64_t kLeastElements = 1536;
  constexpr int64_t kTasksPerThread = 4;
  const int64_t step =
      std::max({CeilDiv(items, kTasksPerThread * threads()),
                kLeastElements / std::max<int64_t>(item_size, 1), int64_t{1}});
  RunInShares(CeilDiv(items, step), [&](int64_t task, int) {
    body(Chunk(task * step, step, items));
  });
}

Workers::Scratch Workers::Borrow(int64_t floats) {
  void* block = arena_.Allocate(floats * sizeof(float));
  if (block == nullptr) throw std::bad_alloc();
  return Scratch(static_cast<float*>(block), Return{&arena_});
}

}  // namespace temper::kernels::cpu
