// Which tokens see which. A model is handed its attention, so that a key/value
// cache or context parallelism can stand behind the same call.

#ifndef TEMPER_MODELS_ATTENTION_H_
#define TEMPER_MODELS_ATTENTION_H_

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "models/pass.h"

namespace temper::models {

// A place where a model attends. Its address identifies it.
struct AttentionSite {
  int64_t head_dim = 0;
  // How many keys a query sees; 0 for all before it.
  int64_t window = 0;
};

class Attention {
 public:
  virtual ~Attention() = default;

  // `tape` is null if no backward will follow.
  virtual at::Tensor Forward(const Pass& pass, const AttentionSite& site,
                             const kernels::Qkv& qkv, Tape* tape) = 0;
  virtual kernels::Qkv Backward(const Pass& pass, const AttentionSite& site,
                                const at::Tensor& d_output, Tape& tape) = 0;
};

// Each document of a micro-batch attends to itself.
class DocumentAttention final : public Attention {
 public:
  // The documents' lengths, in order.
  explicit DocumentAttention(const std::vector<int64_t>& lengths);
  // Or each span's queries attend to its keys.
  DocumentAttention(std::vector<kernels::AttentionSpan> spans, bool causal)
      : spans_(std::move(spans)), causal_(causal) {}

  at::Tensor Forward(const Pass& pass, const AttentionSite& site,
                     const kernels::Qkv& qkv, Tape* tape) override;
  kernels::Qkv Backward(const Pass& pass, const AttentionSite& site,
                        const at::Tensor& d_output, Tape& tape) override;

 private:
  std::vector<kernels::AttentionSpan> spans_;
  bool causal_ = true;
};

// Sequences that grow attend to all that they have been fed. Forward only.
class CachedAttention final : public Attention {
 public:
  // `count` new tokens of sequence number `sequence`.
  struct Feed {
    int sequence = 0;
    int64_t count = 0;
  };

  // The most tokens that each sequence will be fed.
  explicit CachedAttention(const std::vector<int64_t>& capacities);

  // Says what the tokens of the next pass are, and returns their positions.
  std::vector<int32_t> Advance(const std::vector<Feed>& feeds);

  at::Tensor Forward(const Pass& pass, const AttentionSite& site,
                     const kernels::Qkv& qkv, Tape* tape) override;
  kernels::Qkv Backward(const Pass& pass, const AttentionSite& site,
                        const at::Tensor& d_output, Tape& tape) override;

 private:
  // Sequence i has the cache's rows from starts_[i]; the last is their number.
  std::vector<int64_t> starts_;
  std::vector<int64_t> lengths_;
  std::vector<kernels::AttentionSpan> spans_;
  // The cache's row for each token of the pass.
  at::Tensor rows_;
  std::map<const AttentionSite*, kernels::Qkv> caches_;
};

}  // namespace temper::models

#endif  // TEMPER_MODELS_ATTENTION_H_
