// A short micro-batch must keep 64 threads busy. Few machines that run this
// have as many, so it counts tasks instead of timing them.

#include <algorithm>
#include <atomic>
#include <vector>

#include "base/testing.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/row_kernels.h"

namespace temper::kernels::cpu {
namespace {

constexpr int kThreads = 64;
constexpr int64_t kTokens = 128;
// The shapes of SmolLM2-135M: a larger model has only more to divide.
constexpr int64_t kHidden = 576;
constexpr int64_t kKeys = 192;
constexpr int64_t kInner = 1536;
constexpr int64_t kRank = 16;

class TasksTest : public testing::Test {
 protected:
  View Zeros(int64_t rows, int64_t columns) {
    return {space_.emplace_back(rows * columns).data(), rows, columns};
  }

  Operand Matrix(int64_t rows, int64_t columns, bool transposed) {
    if (transposed) std::swap(rows, columns);
    return {{Zeros(rows, columns).data, StorageType::kFloat32, rows, columns},
            transposed};
  }

  // Returns the tasks of [m, k] times [k, n]; k counts tokens in a gradient.
  int64_t MatmulTasks(int64_t m, int64_t k, int64_t n, bool gradient) {
    Matmul(workers_, {{Matrix(m, k, gradient), Matrix(k, n, !gradient)}},
           Zeros(m, n), {}, MatmulKind::kFp32);
    return workers_.last_task_count();
  }

  std::vector<std::vector<float>> space_;
  Workers workers_{Must(ResolveCpuOptions({.threads = kThreads}))};
};

TEST_F(TasksTest, SharesCoverEveryTaskOnce) {
  for (const int tasks : {0, 1, kThreads, kThreads + 1, 1000}) {
    std::vector<std::atomic<int>> runs(tasks);
    workers_.RunInShares(tasks, [&](int64_t task, int) { ++runs[task]; });
    EXPECT_EQ(std::ranges::count(runs, 1, [](auto& n) { return n.load(); }),
              tasks);
  }
}

TEST_F(TasksTest, ProjectionsAndTheirGradientsHaveATaskForEachThread) {
  for (const int64_t width : {kKeys, kHidden, kInner}) {
    SCOPED_TRACE(width);
    EXPECT_GE(MatmulTasks(kTokens, kHidden, width, false), kThreads);
    EXPECT_GE(MatmulTasks(kTokens, width, kHidden, false), kThreads);
    EXPECT_GE(MatmulTasks(width, kTokens, kHidden, true), kThreads);
  }
}

TEST_F(TasksTest, LowRankProductsHaveATaskForEachThread) {
  for (const int64_t width : {kKeys, kHidden, kInner}) {
    for (const int64_t tasks : {MatmulTasks(kTokens, width, kRank, false),
                                MatmulTasks(width, kTokens, kRank, true),
                                MatmulTasks(kRank, kTokens, width, true)}) {
      EXPECT_GE(tasks, kThreads) << width;
    }
  }
}

TEST_F(TasksTest, AttentionHasATaskForEachThread) {
  const AttentionOptions options{{{0, kTokens, 0, kTokens}}, /*head_dim=*/64};
  const auto make = [&] {
    return AttentionViews{Zeros(kTokens, kHidden), Zeros(kTokens, kKeys),
                          Zeros(kTokens, kKeys), Zeros(kTokens, kHidden)};
  };
  const AttentionViews views = make();
  const View logsumexp = Zeros(kTokens, kHidden / options.head_dim);
  Attention(workers_, options, views, logsumexp);
  EXPECT_GE(workers_.last_task_count(), kThreads);
  AttentionBackward(workers_, options, views, logsumexp, make(),
                    /*bf16=*/false);
  EXPECT_GE(workers_.last_task_count(), kThreads);
}

TEST_F(TasksTest, RowKernelsHaveATaskForEachThread) {
  const std::unique_ptr<RowKernels> rows = MakeRowKernels(workers_);
  const View inner = Zeros(kTokens, kInner);
  rows->Glu(Gate::kSilu, AsStored(inner), AsStored(inner),
            AsStored(Zeros(kTokens, kInner)));
  EXPECT_GE(workers_.last_task_count(), kThreads);
  rows->Normalize(Zeros(kTokens, kHidden), {.epsilon = 1, .gain = inner.data},
                  nullptr, Zeros(kTokens, kHidden));
  EXPECT_GE(workers_.last_task_count(), kThreads);
}

}  // namespace
}  // namespace temper::kernels::cpu
