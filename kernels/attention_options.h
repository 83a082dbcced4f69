// What an attention computes beyond its inputs: which keys each query sees, and
// how scores are scaled.

#ifndef TEMPER_KERNELS_ATTENTION_OPTIONS_H_
#define TEMPER_KERNELS_ATTENTION_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <vector>

namespace temper::kernels {

// The queries of one document, and the keys that they may see.
struct AttentionSpan {
  int64_t query_begin = 0;
  int64_t query_count = 0;
  int64_t key_begin = 0;
  int64_t key_count = 0;
};

// Returns the spans of packed documents that attend to themselves.
inline std::vector<AttentionSpan> DocumentSpans(
    const std::vector<int64_t>& lengths) {
  std::vector<AttentionSpan> spans;
  int64_t begin = 0;
  for (const int64_t length : lengths) {
    spans.push_back({begin, length, begin, length});
    begin += length;
  }
  return spans;
}

// The keys in one block of a paged cache.
inline constexpr int64_t kKeyBlock = 48;

struct AttentionOptions {
  // Together they cover every query once, and no key twice.
  std::vector<AttentionSpan> spans;
  int64_t head_dim = 0;
  // If set, the last query of a span sees all its keys, the one before it all
  // but the last, and so on.
  bool causal = true;
  // If positive, a causal query sees at most this many keys, its own included.
  int64_t window = 0;
  // Multiplies the scores before the softmax. Unset means 1 / sqrt(head_dim).
  std::optional<double> scale;
  // For a paged cache, in forward only. The spans then count keys as if these
  // blocks lay one after another, and each span starts at a block.
  std::vector<int32_t> block_table;
};

}  // namespace temper::kernels

#endif  // TEMPER_KERNELS_ATTENTION_OPTIONS_H_
