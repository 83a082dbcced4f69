// What the CPU kernels run on: threads, scratch space and an instruction set.

#ifndef TEMPER_KERNELS_CPU_WORKERS_H_
#define TEMPER_KERNELS_CPU_WORKERS_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/thread_pool.h"
#include "kernels/arena.h"
#include "kernels/cpu/options.h"
#include "kernels/cpu/views.h"

namespace temper::kernels::cpu {

// Names the version of `name` that Highway compiled for `isa`.
#define TEMPER_FOR_ISA(isa, name) \
  ((isa) == CpuIsa::kAvx2 ? N_AVX2::name : N_AVX3::name)
// The same for work in bf16, which AVX2 only emulates.
#define TEMPER_FOR_BF16_ISA(isa, name) \
  ((isa) == CpuIsa::kAvx2 ? N_AVX2::name : N_AVX3_ZEN4::name)

// Not thread-safe: one thread calls it, and it runs the tasks on its pool.
class Workers {
 public:
  struct Return {
    Arena* arena;
    void operator()(float* block) const { arena->Free(block); }
  };
  using Scratch = std::unique_ptr<float, Return>;

  // `options` must come from ResolveCpuOptions.
  explicit Workers(const CpuOptions& options);

  CpuIsa isa() const { return isa_; }
  bool vnni() const { return vnni_; }
  int threads() const { return pool_.threads(); }

  // The number of tasks in the last loop, which bounds the threads it can use.
  int64_t last_task_count() const { return last_task_count_; }

  // As ThreadPool::Run.
  void Run(int64_t tasks, ThreadPool::Body body);

  // Like Run, but each thread starts on its own share of consecutive tasks, and
  // only then helps the others. So a thread can tell what it will need next,
  // and finds in its cache the rows that it wrote in the last loop.
  void RunInShares(int64_t tasks, ThreadPool::Body body);

  // Splits [0, items) into ranges and runs `body` on them in parallel. Each
  // item has `item_size` elements, which sets how many items are worth a task.
  void ForRanges(int64_t items, int64_t item_size,
                 absl::FunctionRef<void(Range)> body);

  // Returns uninitialised space, aligned to a cache line. Not for use in a
  // task.
  Scratch Borrow(int64_t floats);

 private:
  // The tasks of a thread's share that no one has taken yet.
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end = 0;
  };

  CpuIsa isa_;
  bool vnni_;
  int64_t last_task_count_ = 0;
  std::vector<Share> shares_;
  Arena arena_;
  ThreadPool pool_;
};

}  // namespace temper::kernels::cpu

#endif  // TEMPER_KERNELS_CPU_WORKERS_H_
