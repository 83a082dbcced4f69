#include "models/cache_size.h"

#include "kernels/attention_options.h"

namespace temper::models {

int64_t CacheBytes(const ModelSpec& spec, int64_t tokens,
                   int64_t element_bytes) {
  using kernels::kKeyBlock;
  const int64_t rows = (tokens + kKeyBlock - 1) / kKeyBlock * kKeyBlock;
  int64_t bytes = 0;
  for (const LayerSpec& layer : spec.layers) {
    for (const BranchSpec& branch : layer.branches) {
      const auto* a = std::get_if<AttentionSpec>(&branch.component);
      if (a != nullptr && a->kv_source != KvSource::kReuses) {
        bytes += 2 * rows * a->num_kv_heads * a->head_dim * element_bytes;
      }
      // A convolution's few rows are left out.
      if (const auto* net = std::get_if<DeltaNetSpec>(&branch.component)) {
        bytes += 4 * net->value_heads * net->key_dim * net->value_dim;
      }
    }
  }
  return bytes;
}

}  // namespace temper::models
