// FlashAttention's algorithm. In this file a "query" is one head of one token.
// A task takes up to kQueries consecutive queries that share a KV head, and
// runs them over the keys a block at a time. Scores have a row for each key and
// a vector lane for each query, so the softmax needs no sum across lanes, and
// keys and values are multiplied in place.
//
// Blocks of keys are counted from the start of the span, and a masked key adds
// an exact zero. So a query's result does not depend on which task it is in.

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
#include "kernels/cpu/pack.h"

#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kQueries = kLanes == 16 ? 128 : 96;
// Changing this changes the bits of the forward pass.
constexpr int64_t kKeys = 96;
static_assert(kKeys % kKeyBlock == 0);

using PerQuery = std::array<float, kQueries>;

struct Task {
  AttentionSpan span;
  int64_t kv_head = 0;
  Range queries;
  // The task of the queries just before these, if any.
  int64_t previous = -1;
};

// Returns the tasks in order of their queries. Tasks of the same span and KV
// head wait for each other in backward, so they are spread far apart.
std::vector<Task> PlanTasks(const AttentionOptions& options,
                            const AttentionViews& views, int threads) {
  const int64_t num_kv_heads = views.key.columns / options.head_dim;
  const int64_t group = views.query.columns / views.key.columns;
  const int64_t queries = views.query.rows * group * num_kv_heads;
  const int64_t most = queries >= kQueries * threads ? kQueries : 16;
  std::vector<Task> tasks;
  const auto add = [&](Task task, int64_t begin) {
    task.queries = Chunk(begin, most, task.span.query_count * group);
    if (task.queries.count > 0) tasks.push_back(task);
  };
  for (const AttentionSpan& span : options.spans) {
    for (int64_t head = 0; head < num_kv_heads; ++head) add({span, head}, 0);
  }
  for (int64_t i = 0; i < std::ssize(tasks); ++i) {
    add({.span = tasks[i].span, .kv_head = tasks[i].kv_head, .previous = i},
        tasks[i].queries.end());
  }
  return tasks;
}

// One task's view of the tensors, and its scratch space.
class QueryBlock {
 public:
  static int64_t ScratchSize(int64_t head_dim) {
    return kQueries * (5 * head_dim + 2 * kKeys) + 6 * PairsSize(head_dim);
  }

  QueryBlock(CpuIsa isa, const AttentionOptions& options,
             const AttentionViews& views, const Task& task, float* scratch,
             bool bf16 = false)
      : isa_(isa),
        task_(task),
        block_table_(options.block_table),
        count_(task.queries.count),
        head_dim_(options.head_dim),
        scale_(options.scale ? static_cast<float>(*options.scale)
                             : 1 / std::sqrt(static_cast<float>(head_dim_))),
        bf16_(bf16),
        scratch_(scratch),
        left_space_(TakePairs()) {
    const AttentionSpan& span = task.span;
    const int64_t group = views.query.columns / views.key.columns;
    int64_t query = task.queries.begin / group;
    int64_t member = task.queries.begin % group;
    for (int64_t i = 0; i < count_; ++i) {
      rows_[i] = span.query_begin + query;
      heads_[i] = task.kv_head * group + member;
      const int64_t end =
          span.key_count - (options.causal ? span.query_count - 1 - query : 0);
      const bool windowed = options.causal && options.window > 0;
      key_ends_[i] = static_cast<float>(end);
      key_begins_[i] = static_cast<float>(
          windowed ? std::max<int64_t>(end - options.window, 0) : 0);
      if (++member == group) {
        member = 0;
        ++query;
      }
    }
  }

  void Forward(const AttentionViews& views, const View& logsumexp) {
    const View queries = Transposed(Collect(views.query, scale_));
    const View outputs = Zeros();
    const View score_space = Take(kKeys, count_, kQueries);
    PerQuery maxima;
    maxima.fill(std::numeric_limits<float>::lowest());
    PerQuery totals{};
    for (Range keys = FirstKeys(); keys.count > 0; keys = NextKeys(keys)) {
      const View scores = Score(views.key, keys, queries, score_space);
      ForRuns(views.value, keys, [&](Range /*part*/, const View& values) {
        // Values are read down their columns, which no prefetcher follows.
        for (int64_t key = 0; key < values.rows; ++key) {
          for (int64_t at = 0; at < head_dim_; at += 16) {
            __builtin_prefetch(values[key] + at);
          }
        }
      });
      PerQuery rescales;
      ForLanes(count_, [&](Lanes lanes) TEMPER_INLINE {
        const Vec old_max = lanes.Load(maxima.data());
        Vec max = old_max;
        for (int64_t key = 0; key < keys.count; ++key) {
          max = hn::Max(max, lanes.Load(scores[key]));
        }
        Vec total = Splat(0);
        for (int64_t key = 0; key < keys.count; ++key) {
          const Vec weight = Exp(lanes.Load(scores[key]) - max);
          lanes.Store(weight, scores[key]);
          total += weight;
        }
        const Vec rescale = Exp(old_max - max);
        lanes.Store(hn::MulAdd(lanes.Load(totals.data()), rescale, total),
                    totals.data());
        lanes.Store(max, maxima.data());
        lanes.Store(rescale, rescales.data());
      });
      for (int64_t i = 0; i < count_; ++i) {
        Scale(outputs[i], rescales[i], outputs[i]);
      }
      ForRuns(views.value, keys, [&](Range part, const View& values) {
        AddMatmul({scores.Rows(part), true, values}, outputs);
      });
    }
    for (int64_t i = 0; i < count_; ++i) {
      Scale(outputs[i], totals[i] == 0 ? 0 : 1 / totals[i],
            Head(views.output, i));
      logsumexp[rows_[i]][heads_[i]] =
          static_cast<float>(maxima[i] + math::Log(totals[i]));
    }
  }

  // A key's gradient is summed over queries in order. So this task adds to a
  // block of keys only after the previous task has. `previous` and `passed`
  // count the keys that the two have finished.
  void Backward(const AttentionViews& views, const View& logsumexp,
                const AttentionViews& gradients,
                const std::atomic<int32_t>* previous,
                std::atomic<int32_t>& passed) {
    const View query_rows = Collect(views.query, scale_);
    const View d_output_rows = Collect(gradients.output, 1);
    const View queries = AsRight(Transposed(query_rows), TakePairs());
    const View d_outputs = AsRight(Transposed(d_output_rows), TakePairs());
    const View queries_by_row = AsRight(query_rows, TakePairs());
    const View d_outputs_by_row = AsRight(d_output_rows, TakePairs());
    float* const key_space = TakePairs();
    const View d_queries = Zeros();
    const View score_space = Take(kKeys, count_, kQueries);
    const View d_score_space = Take(kKeys, count_, kQueries);
    PerQuery logsumexps;
    PerQuery mean_d_weights;
    for (int64_t i = 0; i < count_; ++i) {
      logsumexps[i] = logsumexp[rows_[i]][heads_[i]];
      mean_d_weights[i] = Sum(head_dim_, [&](Lanes lanes) TEMPER_INLINE {
        return lanes.Load(d_output_rows[i]) * lanes.Load(Head(views.output, i));
      });
    }
    for (Range keys = FirstKeys(); keys.count > 0; keys = NextKeys(keys)) {
      const View weights = Score(views.key, keys, queries, score_space);
      const View d_scores = d_score_space.Rows({0, keys.count});
      Matmul({KeyBlock(views.value, keys), false, d_outputs}, d_scores);
      ForLanes(count_, [&](Lanes lanes) TEMPER_INLINE {
        const Vec log_total = lanes.Load(logsumexps.data());
        const Vec mean = lanes.Load(mean_d_weights.data());
        for (int64_t key = 0; key < keys.count; ++key) {
          const Vec weight = Exp(lanes.Load(weights[key]) - log_total);
          lanes.Store(weight, weights[key]);
          lanes.Store(weight * (lanes.Load(d_scores[key]) - mean),
                      d_scores[key]);
        }
      });
      AddMatmul({d_scores, true, AsRight(KeyBlock(views.key, keys), key_space)},
                d_queries);
      if (previous != nullptr) AwaitAtLeast(*previous, keys.end());
      AddMatmul({weights, false, d_outputs_by_row},
                KeyBlock(gradients.value, keys));
      AddMatmul({d_scores, false, queries_by_row},
                KeyBlock(gradients.key, keys));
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

  // The blocks of keys that any of the queries sees. They start at an even key,
  // so that every task pairs the same keys in bf16.
  Range FirstKeys() const {
    return NextKeys({static_cast<int64_t>(key_begins_[0]) / 2 * 2, 0});
  }
  Range NextKeys(Range keys) const {
    return Chunk(keys.end(), kKeys - keys.end() % kKeys,
                 static_cast<int64_t>(key_ends_[count_ - 1]));
  }

  float* Head(const View& view, int64_t query) const {
    return view[rows_[query]] + heads_[query] * head_dim_;
  }
  View KeyBlock(const View& view, Range keys) const {
    int64_t row = task_.span.key_begin + keys.begin;
    if (!block_table_.empty()) {
      row = block_table_[row / kKeyBlock] * kKeyBlock + row % kKeyBlock;
    }
    return view.Block({row, keys.count},
                      {task_.kv_head * head_dim_, head_dim_});
  }
  // Calls body(part, rows) for each part of `keys` whose rows lie together.
  template <typename Body>
  void ForRuns(const View& view, Range keys, Body body) const {
    for (Range part; part.end() < keys.count;) {
      const int64_t first = keys.begin + part.end();
      part = Chunk(part.end(),
                   block_table_.empty() ? kKeys : kKeyBlock - first % kKeyBlock,
                   keys.count);
      body(part, KeyBlock(view, {first, part.count}));
    }
  }

  View Take(int64_t rows, int64_t columns, int64_t stride) {
    const View view{scratch_, rows, columns, stride};
    scratch_ += RoundUp(rows * stride, kQueries);
    return view;
  }
  View Zeros() {
    const View view = Take(count_, head_dim_, head_dim_);
    std::fill(view[0], view[count_], 0.0F);
    return view;
  }
  // Copies this task's queries from `view`, one to a row, times `factor`.
  View Collect(const View& view, float factor) {
    const View rows = Take(count_, head_dim_, head_dim_);
    for (int64_t i = 0; i < count_; ++i) Scale(Head(view, i), factor, rows[i]);
    return rows;
  }
  View Transposed(const View& rows) {
    const View columns = Take(head_dim_, count_, kQueries);
    TransposeBlock(isa_, AsStored(rows), columns);
    return columns;
  }

  void Scale(const float* head, float factor, float* out) const {
    ForLanes(head_dim_, [&](Lanes lanes) TEMPER_INLINE {
      lanes.Store(lanes.Load(head) * Splat(factor), out);
    });
  }

  // Room for any operand in bf16, in words.
  static int64_t PairsSize(int64_t head_dim) {
    return kQueries * RoundUp(std::max(kKeys, head_dim), 2 * kLineWords);
  }
  float* TakePairs() { return Take(1, 0, PairsSize(head_dim_)).data; }
  static View Shaped(float* space, int64_t rows, int64_t columns) {
    return {space, rows, columns, RoundUp(columns, kLineWords)};
  }
  // Returns `x` as Matmul takes a right operand: in bf16, a copy in `space`.
  View AsRight(const View& x, float* space) const {
    if (!bf16_) return x;
    const View pairs = Shaped(space, CeilDiv(x.rows, 2), x.columns);
    PackRightPairs(isa_, {AsStored(x)}, pairs);
    return pairs;
  }
  void Matmul(Segment segment, const View& out,
              const Epilogue& epilogue = {}) const {
    if (!bf16_) return Multiply(isa_, {segment}, out, epilogue);
    const View left = segment.left;
    if (segment.left_transposed) {
      segment.left = AsRight(left, left_space_);
    } else {
      segment.left = Shaped(left_space_, left.rows, segment.right.rows);
      PackLeftPairs(isa_, {AsStored(left)}, segment.left);
    }
    MultiplyPairs(isa_, {segment}, out, epilogue);
  }
  void AddMatmul(const Segment& segment, const View& sum) const {
    Matmul(segment, sum, {.accumulate = true});
  }

  // Returns the scores of `keys`, with minus infinity where one is hidden.
  View Score(const View& all_keys, Range keys, const View& queries,
             const View& space) const {
    const View scores = space.Rows({0, keys.count});
    ForRuns(all_keys, keys, [&](Range part, const View& rows) {
      Matmul({rows, false, queries}, scores.Rows(part));
    });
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
  absl::Span<const int32_t> block_table_;
  int64_t count_;
  int64_t head_dim_;
  float scale_;
  bool bf16_;
  float* scratch_;
  float* left_space_;
  std::array<int64_t, kQueries> rows_;
  std::array<int64_t, kQueries> heads_;
  // The keys that each query sees. Floats are exact up to 16 million.
  PerQuery key_begins_;
  PerQuery key_ends_;
};

void Attention(Workers& workers, const AttentionOptions& options,
               const AttentionViews& views, const View& logsumexp) {
  const std::vector<Task> tasks = PlanTasks(options, views, workers.threads());
  const int64_t size = QueryBlock::ScratchSize(options.head_dim);
  const Workers::Scratch scratch = workers.Borrow(workers.threads() * size);
  workers.Run(std::ssize(tasks), [&](int64_t task, int thread) {
    // The last tasks see the most keys, so they start first.
    QueryBlock(workers.isa(), options, views, tasks[tasks.size() - 1 - task],
               scratch.get() + thread * size)
        .Forward(views, logsumexp);
  });
}

void AttentionBackward(Workers& workers, const AttentionOptions& options,
                       const AttentionViews& views, const View& logsumexp,
                       const AttentionViews& gradients, bool bf16) {
  workers.ForRanges(views.key.rows, views.key.columns, [&](Range rows) {
    for (const View& sums : {gradients.key, gradients.value}) {
      std::fill(sums[rows.begin], sums[rows.end()], 0.0F);
    }
  });
  const std::vector<Task> tasks = PlanTasks(options, views, workers.threads());
  std::vector<std::atomic<int32_t>> passed(tasks.size());
  const int64_t size = QueryBlock::ScratchSize(options.head_dim);
  const Workers::Scratch scratch = workers.Borrow(workers.threads() * size);
  // Tasks start in order, so the one that is waited for is already running.
  workers.Run(std::ssize(tasks), [&](int64_t task, int thread) {
    const int64_t previous = tasks[task].previous;
    QueryBlock(workers.isa(), options, views, tasks[task],
               scratch.get() + thread * size, bf16)
        .Backward(views, logsumexp, gradients,
                  previous < 0 ? nullptr : &passed[previous], passed[task]);
  });
}

}  // namespace
}  // namespace temper::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::kernels::cpu {

void Attention(Workers& workers, const AttentionOptions& options,
               const AttentionViews& views, const View& logsumexp) {
  TEMPER_FOR_ISA(workers.isa(), Attention)(workers, options, views, logsumexp);
}

void AttentionBackward(Workers& workers, const AttentionOptions& options,
                       const AttentionViews& views, const View& logsumexp,
                       const AttentionViews& gradients, bool bf16) {
  TEMPER_FOR_ISA(workers.isa(), AttentionBackward)
  (workers, options, views, logsumexp, gradients, bf16);
}

}  // namespace temper::kernels::cpu
#endif  // HWY_ONCE
