// A "reader" is one head of one query. A task takes up to kReaders consecutive
// readers of one key head through the keys, a block at a time. Scores have a
// row for each key and a lane for each reader, so that softmax needs no sum
// across lanes, and keys and values are multiplied where they lie.
//
// Blocks of keys are counted from the start of the span, and a hidden key adds
// an exact zero, so a reader's result does not depend on its task.

#include "kernels/cpu/attention.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <limits>
#include <vector>

#include "base/math.h"
#include "kernels/cpu/convert.h"
#include "kernels/cpu/multiply.h"

#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kReaders = kLanes == 16 ? 128 : 96;
// Changing this changes the bits of the forward pass.
constexpr int64_t kKeys = 96;

using PerReader = std::array<float, kReaders>;

struct Task {
  AttentionSpan span;
  int64_t key_head = 0;
  Range readers;
  // The task of the readers just before these, if any.
  int64_t previous = -1;
};

// Returns the tasks with earlier readers first, and with the tasks of one span
// and key head as far apart as can be.
std::vector<Task> PlanTasks(const AttentionLayout& layout,
                            const AttentionGrids& grids, int threads) {
  const int64_t key_heads = grids.key.columns / layout.head_dim;
  const int64_t group = grids.query.columns / grids.key.columns;
  const bool plenty =
      grids.query.rows * group * key_heads >= kReaders * threads;
  const int64_t most = plenty ? kReaders : 16;
  std::vector<Task> tasks;
  const auto add = [&](Task task, int64_t begin) {
    task.readers = Chunk(begin, most, task.span.query_count * group);
    if (task.readers.count > 0) tasks.push_back(task);
  };
  for (const AttentionSpan& span : layout.spans) {
    for (int64_t head = 0; head < key_heads; ++head) add({span, head}, 0);
  }
  for (int64_t i = 0; i < std::ssize(tasks); ++i) {
    add({.span = tasks[i].span, .key_head = tasks[i].key_head, .previous = i},
        tasks[i].readers.end());
  }
  return tasks;
}

// One task's view of the tensors, and its scratch space.
class Readers {
 public:
  static int64_t ScratchSize(int64_t head_dim) {
    return kReaders * (5 * head_dim + 2 * kKeys);
  }

  Readers(CpuIsa isa, const AttentionLayout& layout,
          const AttentionGrids& grids, const Task& task, float* scratch)
      : isa_(isa),
        task_(task),
        count_(task.readers.count),
        head_dim_(layout.head_dim),
        scale_(1 / std::sqrt(static_cast<float>(head_dim_))),
        scratch_(scratch) {
    const AttentionSpan& span = task.span;
    const int64_t group = grids.query.columns / grids.key.columns;
    int64_t query = task.readers.begin / group;
    int64_t member = task.readers.begin % group;
    for (int64_t i = 0; i < count_; ++i) {
      rows_[i] = span.query_begin + query;
      heads_[i] = task.key_head * group + member;
      const int64_t end =
          span.key_count - (layout.causal ? span.query_count - 1 - query : 0);
      const bool windowed = layout.causal && layout.window > 0;
      key_ends_[i] = static_cast<float>(end);
      key_begins_[i] = static_cast<float>(
          windowed ? std::max<int64_t>(end - layout.window, 0) : 0);
      if (++member == group) {
        member = 0;
        ++query;
      }
    }
  }

  void Forward(const AttentionGrids& grids, const Grid& log_sum) {
    const Grid queries = Transposed(Collect(grids.query, scale_));
    const Grid outputs = Zeros();
    const Grid score_space = Take(kKeys, count_, kReaders);
    PerReader peaks;
    peaks.fill(std::numeric_limits<float>::lowest());
    PerReader totals{};
    for (Range keys = FirstKeys(); keys.count > 0; keys = NextKeys(keys)) {
      const Grid scores = Score(grids.key, keys, queries, score_space);
      const Grid values = KeyBlock(grids.value, keys);
      PerReader shrinks;
      ForLanes(count_, [&](Lanes lanes) TEMPER_INLINE {
        const Vec old_peak = lanes.Load(peaks.data());
        Vec peak = old_peak;
        for (int64_t key = 0; key < keys.count; ++key) {
          peak = hn::Max(peak, lanes.Load(scores[key]));
        }
        Vec total = Splat(0);
        for (int64_t key = 0; key < keys.count; ++key) {
          // Values are read down their columns, which no prefetcher follows.
          if (lanes.at < head_dim_) __builtin_prefetch(values[key] + lanes.at);
          const Vec weight = Exp(lanes.Load(scores[key]) - peak);
          lanes.Store(weight, scores[key]);
          total += weight;
        }
        const Vec shrink = Exp(old_peak - peak);
        lanes.Store(hn::MulAdd(lanes.Load(totals.data()), shrink, total),
                    totals.data());
        lanes.Store(peak, peaks.data());
        lanes.Store(shrink, shrinks.data());
      });
      for (int64_t i = 0; i < count_; ++i) {
        Scale(outputs[i], shrinks[i], outputs[i]);
      }
      AddProduct({scores, true, values}, outputs);
    }
    for (int64_t i = 0; i < count_; ++i) {
      Scale(outputs[i], totals[i] == 0 ? 0 : 1 / totals[i],
            Head(grids.output, i));
      log_sum[rows_[i]][heads_[i]] =
          static_cast<float>(peaks[i] + math::Log(totals[i]));
    }
  }

  // A key's gradients are sums over readers, in order. So this adds to a block
  // of keys only when `previous` has passed it, and says so in `passed`.
  void Backward(const AttentionGrids& grids, const Grid& log_sum,
                const AttentionGrids& gradients,
                const std::atomic<int32_t>* previous,
                std::atomic<int32_t>& passed) {
    const Grid query_rows = Collect(grids.query, scale_);
    const Grid d_output_rows = Collect(gradients.output, 1);
    const Grid queries = Transposed(query_rows);
    const Grid d_outputs = Transposed(d_output_rows);
    const Grid d_queries = Zeros();
    const Grid score_space = Take(kKeys, count_, kReaders);
    const Grid d_score_space = Take(kKeys, count_, kReaders);
    PerReader log_sums;
    PerReader mean_d_weights;
    for (int64_t i = 0; i < count_; ++i) {
      log_sums[i] = log_sum[rows_[i]][heads_[i]];
      mean_d_weights[i] = Sum(head_dim_, [&](Lanes lanes) TEMPER_INLINE {
        return lanes.Load(d_output_rows[i]) * lanes.Load(Head(grids.output, i));
      });
    }
    for (Range keys = FirstKeys(); keys.count > 0; keys = NextKeys(keys)) {
      const Grid weights = Score(grids.key, keys, queries, score_space);
      const Grid d_scores = d_score_space.Rows({0, keys.count});
      Multiply(isa_, {{KeyBlock(grids.value, keys), false, d_outputs}},
               d_scores);
      ForLanes(count_, [&](Lanes lanes) TEMPER_INLINE {
        const Vec log_total = lanes.Load(log_sums.data());
        const Vec mean = lanes.Load(mean_d_weights.data());
        for (int64_t key = 0; key < keys.count; ++key) {
          const Vec weight = Exp(lanes.Load(weights[key]) - log_total);
          lanes.Store(weight, weights[key]);
          lanes.Store(weight * (lanes.Load(d_scores[key]) - mean),
                      d_scores[key]);
        }
      });
      AddProduct({d_scores, true, KeyBlock(grids.key, keys)}, d_queries);
      if (previous != nullptr) AwaitAtLeast(*previous, keys.end());
      AddProduct({weights, false, d_output_rows},
                 KeyBlock(gradients.value, keys));
      AddProduct({d_scores, false, query_rows}, KeyBlock(gradients.key, keys));
      Announce(passed, keys.end());
    }
    Announce(passed, std::numeric_limits<int32_t>::max());
    for (int64_t i = 0; i < count_; ++i) {
      Scale(d_queries[i], scale_, Head(gradients.query, i));
    }
  }

 private:
  static void AwaitAtLeast(const std::atomic<int32_t>& value, int64_t least) {
    for (int32_t seen = value; seen < least; seen = value) value.wait(seen);
  }
  static void Announce(std::atomic<int32_t>& value, int64_t news) {
    value = static_cast<int32_t>(news);
    value.notify_one();
  }

  // The blocks of keys that any of the readers sees.
  Range FirstKeys() const {
    return NextKeys({static_cast<int64_t>(key_begins_[0]), 0});
  }
  Range NextKeys(Range keys) const {
    return Chunk(keys.end(), kKeys - keys.end() % kKeys,
                 static_cast<int64_t>(key_ends_[count_ - 1]));
  }

  float* Head(const Grid& grid, int64_t reader) const {
    return grid[rows_[reader]] + heads_[reader] * head_dim_;
  }
  Grid KeyBlock(const Grid& grid, Range keys) const {
    return grid.Block({task_.span.key_begin + keys.begin, keys.count},
                      {task_.key_head * head_dim_, head_dim_});
  }

  Grid Take(int64_t rows, int64_t columns, int64_t stride) {
    const Grid grid{scratch_, rows, columns, stride};
    scratch_ += RoundUp(rows * stride, kReaders);
    return grid;
  }
  Grid Zeros() {
    const Grid grid = Take(count_, head_dim_, head_dim_);
    std::fill(grid[0], grid[count_], 0.0F);
    return grid;
  }
  // Returns the readers' heads of `grid` times `factor`, one a row.
  Grid Collect(const Grid& grid, float factor) {
    const Grid rows = Take(count_, head_dim_, head_dim_);
    for (int64_t i = 0; i < count_; ++i) Scale(Head(grid, i), factor, rows[i]);
    return rows;
  }
  Grid Transposed(const Grid& rows) {
    const Grid columns = Take(head_dim_, count_, kReaders);
    TransposeBlock(isa_, AsStored(rows), columns);
    return columns;
  }

  void Scale(const float* head, float factor, float* out) const {
    ForLanes(head_dim_, [&](Lanes lanes) TEMPER_INLINE {
      lanes.Store(lanes.Load(head) * Splat(factor), out);
    });
  }
  void AddProduct(const Segment& segment, const Grid& sum) const {
    Multiply(isa_, {segment}, sum, {.accumulate = true});
  }

  // Returns the scores of `keys`, with minus infinity where one is hidden.
  Grid Score(const Grid& key_grid, Range keys, const Grid& queries,
             const Grid& space) const {
    const Grid scores = space.Rows({0, keys.count});
    Multiply(isa_, {{KeyBlock(key_grid, keys), false, queries}}, scores);
    const Vec hidden = Splat(-std::numeric_limits<float>::infinity());
    for (int64_t row = 0; row < keys.count; ++row) {
      const auto key = static_cast<float>(keys.begin + row);
      if (key >= key_begins_[count_ - 1] && key < key_ends_[0]) continue;
      ForLanes(count_, [&](Lanes lanes) TEMPER_INLINE {
        const auto seen = hn::And(Splat(key) >= lanes.Load(key_begins_.data()),
                                  Splat(key) < lanes.Load(key_ends_.data()));
        lanes.Store(hn::IfThenElse(seen, lanes.Load(scores[row]), hidden),
                    scores[row]);
      });
    }
    return scores;
  }

  CpuIsa isa_;
  const Task& task_;
  int64_t count_;
  int64_t head_dim_;
  float scale_;
  float* scratch_;
  std::array<int64_t, kReaders> rows_;
  std::array<int64_t, kReaders> heads_;
  // The keys that each reader sees. Floats are exact up to 16 million.
  PerReader key_begins_;
  PerReader key_ends_;
};

void Attention(Workers& workers, const AttentionLayout& layout,
               const AttentionGrids& grids, const Grid& log_sum) {
  const std::vector<Task> tasks = PlanTasks(layout, grids, workers.threads());
  const int64_t size = Readers::ScratchSize(layout.head_dim);
  const Workers::Scratch scratch = workers.Borrow(workers.threads() * size);
  workers.Run(std::ssize(tasks), [&](int64_t task, int thread) {
    // From the last, which see the most keys.
    Readers(workers.isa(), layout, grids, tasks[tasks.size() - 1 - task],
            scratch.get() + thread * size)
        .Forward(grids, log_sum);
  });
}

void AttentionBackward(Workers& workers, const AttentionLayout& layout,
                       const AttentionGrids& grids, const Grid& log_sum,
                       const AttentionGrids& gradients) {
  workers.ForRanges(grids.key.rows, grids.key.columns, [&](Range rows) {
    for (const Grid& sums : {gradients.key, gradients.value}) {
      std::fill(sums[rows.begin], sums[rows.end()], 0.0F);
    }
  });
  const std::vector<Task> tasks = PlanTasks(layout, grids, workers.threads());
  std::vector<std::atomic<int32_t>> passed(tasks.size());
  const int64_t size = Readers::ScratchSize(layout.head_dim);
  const Workers::Scratch scratch = workers.Borrow(workers.threads() * size);
  // Tasks start in order, so the one that is waited for is already running.
  workers.Run(std::ssize(tasks), [&](int64_t task, int thread) {
    const int64_t previous = tasks[task].previous;
    Readers(workers.isa(), layout, grids, tasks[task],
            scratch.get() + thread * size)
        .Backward(grids, log_sum, gradients,
                  previous < 0 ? nullptr : &passed[previous], passed[task]);
  });
}

}  // namespace
}  // namespace temper::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::kernels::cpu {

void Attention(Workers& workers, const AttentionLayout& layout,
               const AttentionGrids& grids, const Grid& log_sum) {
  TEMPER_FOR_ISA(workers.isa(), Attention)(workers, layout, grids, log_sum);
}

void AttentionBackward(Workers& workers, const AttentionLayout& layout,
                       const AttentionGrids& grids, const Grid& log_sum,
                       const AttentionGrids& gradients) {
  TEMPER_FOR_ISA(workers.isa(), AttentionBackward)
  (workers, layout, grids, log_sum, gradients);
}

}  // namespace temper::kernels::cpu
#endif  // HWY_ONCE
