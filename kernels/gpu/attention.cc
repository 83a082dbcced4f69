#include "kernels/gpu/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <tuple>
#include <vector>

#include "ATen/ops/_flash_attention_backward.h"
#include "ATen/ops/_flash_attention_forward.h"
#include "ATen/ops/zeros.h"
#include "absl/functional/function_ref.h"

namespace temper::kernels::gpu {
namespace {

using at::Tensor;

double ScaleOf(const AttentionLayout& layout) {
  return 1 / std::sqrt(layout.head_dim);
}

// [tokens, heads * head_dim] as [tokens, heads, head_dim].
Tensor ByHead(const Tensor& x, const AttentionLayout& layout) {
  return x.unflatten(1, {x.size(1) / layout.head_dim, layout.head_dim});
}

// A layout in FlashAttention's terms.
struct Offsets {
  // int32: where each span starts, and last where the last one ends.
  Tensor queries;
  Tensor keys;
  // Each span's count of keys. Only set if the keys have gaps, as in a cache.
  std::optional<Tensor> used_keys;
  // At least 2: for 1, it regroups the heads and lays out `log_sum` otherwise.
  int64_t most_queries = 2;
  int64_t most_keys = 0;
  // How many keys before and after its own a query sees; -1 for all.
  int64_t before = -1;
  int64_t after = -1;
};

// Returns nothing unless FlashAttention can do it, on any GPU that we take.
std::optional<Offsets> ForFlash(Device& device, const Qkv& qkv,
                                const AttentionLayout& layout) {
  const int64_t size = layout.head_dim;
  if (qkv.query.scalar_type() != at::kBFloat16 || qkv.query.numel() == 0 ||
      size % 8 != 0 || (size > 192 && size != 256)) {
    return std::nullopt;
  }
  std::vector<AttentionSpan> spans = layout.spans;
  std::erase_if(spans, [](const auto& span) { return span.query_count == 0; });
  std::ranges::sort(spans, {}, &AttentionSpan::query_begin);

  Offsets offsets;
  if (layout.causal) {
    offsets.before = layout.window - 1;
    offsets.after = 0;
  }
  const int64_t count = std::ssize(spans);
  const Tensor table = at::zeros({3, count + 1}, at::kInt);
  auto rows = table.accessor<int32_t, 2>();
  int64_t key_end = 0;
  bool gaps = false;
  for (int64_t i = 0; i < count; ++i) {
    const AttentionSpan& span = spans[i];
    gaps |= span.key_begin != key_end;
    key_end = span.key_begin + span.key_count;
    rows[0][i + 1] = static_cast<int32_t>(span.query_begin + span.query_count);
    rows[1][i] = static_cast<int32_t>(span.key_begin);
    rows[1][i + 1] = static_cast<int32_t>(key_end);
    rows[2][i] = static_cast<int32_t>(span.key_count);
    offsets.most_queries = std::max(offsets.most_queries, span.query_count);
    offsets.most_keys = std::max(offsets.most_keys, span.key_count);
  }
  const Tensor uploaded = device.Upload(table);
  offsets.queries = uploaded[0];
  offsets.keys = uploaded[1];
  if (gaps || key_end != qkv.key.size(0)) {
    offsets.used_keys = uploaded[2].narrow(0, 0, count);
  }
  return offsets;
}

// Some queries of one span, and the keys that any of them sees. Its tensors are
// fp32 [key heads, rows, columns]. Queries that share a key head are rows of
// one matrix, token by token.
class Block {
 public:
  // Calls `visit` on blocks that cover every query once.
  static void ForEach(const Qkv& qkv, const AttentionLayout& layout,
                      absl::FunctionRef<void(const Block&)> visit) {
    // Bounds the scores, and so keeps memory linear in the length.
    constexpr int64_t kQueries = 256;
    for (const AttentionSpan& span : layout.spans) {
      for (int64_t first = 0; first < span.query_count; first += kQueries) {
        visit(Block(qkv, layout, span, first,
                    std::min(kQueries, span.query_count - first)));
      }
    }
  }

  // `x` has a row for each query, and equally many columns for each head.
  Tensor ReadQueries(const Tensor& x) const {
    return QueryView(x).to(at::kFloat).flatten(1, 2);
  }
  void WriteQueries(const Tensor& values, const Tensor& x) const {
    const Tensor view = QueryView(x);
    view.copy_(values.reshape(view.sizes()));
  }

  Tensor ReadKeys(const Tensor& x) const { return KeyView(x).to(at::kFloat); }
  void AddToKeys(const Tensor& values, const Tensor& x) const {
    KeyView(x).add_(values);
  }

  // Returns the scaled scores, with minus infinity for what is not seen.
  Tensor Scores(const Qkv& qkv) const {
    Tensor scores = ReadQueries(qkv.query)
                        .bmm(ReadKeys(qkv.key).mT())
                        .mul_(ScaleOf(layout_));
    if (!layout_.causal) return scores;
    const int64_t last_seen = part_.key_count - part_.query_count;
    Tensor seen =
        scores.new_ones({part_.query_count, part_.key_count}, at::kBool)
            .tril(last_seen);
    if (layout_.window > 0) seen = seen.triu(last_seen - layout_.window + 1);
    scores.unflatten(1, {part_.query_count, group_})
        .masked_fill_(seen.logical_not().unsqueeze(1),
                      -std::numeric_limits<float>::infinity());
    return scores;
  }

 private:
  Block(const Qkv& qkv, const AttentionLayout& layout,
        const AttentionSpan& span, int64_t first, int64_t count)
      : layout_(layout),
        key_heads_(qkv.key.size(1) / layout.head_dim),
        group_(qkv.query.size(1) / qkv.key.size(1)),
        part_{span.query_begin + first, count, span.key_begin, span.key_count} {
    if (!layout.causal) return;
    const int64_t own_key = span.key_count - span.query_count + first;
    const int64_t skipped =
        layout.window > 0 ? std::max<int64_t>(0, own_key - layout.window + 1)
                          : 0;
    part_.key_begin += skipped;
    part_.key_count = own_key + count - skipped;
  }

  // [key heads, queries, group, width].
  Tensor QueryView(const Tensor& x) const {
    return x.narrow(0, part_.query_begin, part_.query_count)
        .unflatten(1, {key_heads_, group_, -1})
        .transpose(0, 1);
  }
  Tensor KeyView(const Tensor& x) const {
    return ByHead(x.narrow(0, part_.key_begin, part_.key_count), layout_)
        .transpose(0, 1);
  }

  const AttentionLayout& layout_;
  int64_t key_heads_;
  int64_t group_;
  AttentionSpan part_;
};

Attended AttendInBlocks(const Qkv& qkv, const AttentionLayout& layout) {
  const Tensor& query = qkv.query;
  Attended attended{
      query.new_empty(query.sizes()),
      query.new_empty({query.size(0), query.size(1) / layout.head_dim},
                      at::kFloat)};
  Block::ForEach(qkv, layout, [&](const Block& block) {
    const Tensor scores = block.Scores(qkv);
    const Tensor log_sum = scores.logsumexp(2, /*keepdim=*/true);
    block.WriteQueries(log_sum, attended.log_sum);
    block.WriteQueries(
        scores.sub_(log_sum).exp_().bmm(block.ReadKeys(qkv.value)),
        attended.output);
  });
  return attended;
}

Qkv BackwardInBlocks(const Tensor& d_output, const Qkv& qkv,
                     const Attended& attended, const AttentionLayout& layout) {
  const Qkv d{qkv.query.new_empty(qkv.query.sizes()),
              qkv.key.new_zeros(qkv.key.sizes(), at::kFloat),
              qkv.value.new_zeros(qkv.value.sizes(), at::kFloat)};
  const Tensor log_sum = attended.log_sum.contiguous();
  Block::ForEach(qkv, layout, [&](const Block& block) {
    const Tensor weights =
        block.Scores(qkv).sub_(block.ReadQueries(log_sum)).exp_();
    const Tensor d_out = block.ReadQueries(d_output);
    block.AddToKeys(weights.mT().bmm(d_out), d.value);
    const Tensor expected =
        d_out.mul(block.ReadQueries(attended.output)).sum(2, /*keepdim=*/true);
    const Tensor d_scores = d_out.bmm(block.ReadKeys(qkv.value).mT())
                                .sub_(expected)
                                .mul_(weights)
                                .mul_(ScaleOf(layout));
    block.WriteQueries(d_scores.bmm(block.ReadKeys(qkv.key)), d.query);
    block.AddToKeys(d_scores.mT().bmm(block.ReadQueries(qkv.query)), d.key);
  });
  const at::ScalarType type = qkv.key.scalar_type();
  return {d.query, d.key.to(type), d.value.to(type)};
}

}  // namespace

Attended Attention(Device& device, const Qkv& qkv,
                   const AttentionLayout& layout) {
  const std::optional<Offsets> flash = ForFlash(device, qkv, layout);
  if (!flash) return AttendInBlocks(qkv, layout);
  const auto results = at::_flash_attention_forward(
      ByHead(qkv.query, layout), ByHead(qkv.key, layout),
      ByHead(qkv.value, layout), flash->queries, flash->keys,
      flash->most_queries, flash->most_keys, /*dropout_p=*/0, layout.causal,
      /*return_debug_mask=*/false, std::optional(ScaleOf(layout)),
      flash->before, flash->after, flash->used_keys);
  // Its `log_sum` is [heads, queries].
  return {std::get<0>(results).flatten(1), std::get<1>(results).t()};
}

Qkv AttentionBackward(Device& device, const Tensor& d_output, const Qkv& qkv,
                      const Attended& attended, const AttentionLayout& layout) {
  const std::optional<Offsets> flash = ForFlash(device, qkv, layout);
  if (!flash || flash->used_keys) {
    return BackwardInBlocks(d_output, qkv, attended, layout);
  }
  // Only dropout reads it.
  const Tensor random_state = d_output.new_empty({2}, at::kUInt64);
  const auto [d_query, d_key, d_value] = at::_flash_attention_backward(
      ByHead(d_output, layout), ByHead(qkv.query, layout),
      ByHead(qkv.key, layout), ByHead(qkv.value, layout),
      ByHead(attended.output, layout), attended.log_sum.t().contiguous(),
      flash->queries, flash->keys, flash->most_queries, flash->most_keys,
      /*dropout_p=*/0, layout.causal, random_state, random_state,
      ScaleOf(layout), flash->before, flash->after);
  return {d_query.flatten(1), d_key.flatten(1), d_value.flatten(1)};
}

}  // namespace temper::kernels::gpu
