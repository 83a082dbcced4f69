// Which keys each query of an attention sees.

#ifndef TEMPER_KERNELS_ATTENTION_LAYOUT_H_
#define TEMPER_KERNELS_ATTENTION_LAYOUT_H_

#include <cstdint>
#include <vector>

namespace temper::kernels {

// The queries of one document, and the keys that they may see.
struct AttentionSpan {
  int64_t query_begin = 0;
  int64_t query_count = 0;
  int64_t key_begin = 0;
  int64_t key_count = 0;
};

struct AttentionLayout {
  // Together they cover every query once, and no key twice.
  std::vector<AttentionSpan> spans;
  int64_t head_dim = 0;
  // If set, the last query of a span sees all its keys, the one before it all
  // but the last, and so on.
  bool causal = true;
  // If positive, a causal query sees at most this many keys, its own included.
  int64_t window = 0;
};

}  // namespace temper::kernels

#endif  // TEMPER_KERNELS_ATTENTION_LAYOUT_H_
