#include "models/attention.h"

#include "absl/log/check.h"
#include "absl/log/log.h"

namespace temper::models {
namespace {

kernels::AttentionLayout Layout(
    const std::vector<kernels::AttentionSpan>& spans, const AttentionSite& site,
    bool causal = true) {
  return {spans, site.head_dim, causal, site.window};
}

}  // namespace

DocumentAttention::DocumentAttention(const std::vector<int64_t>& lengths) {
  int64_t begin = 0;
  for (const int64_t length : lengths) {
    spans_.push_back({begin, length, begin, length});
    begin += length;
  }
}

at::Tensor DocumentAttention::Forward(const Pass& pass,
                                      const AttentionSite& site,
                                      const kernels::Qkv& qkv, Tape* tape) {
  kernels::Kernels& k = *pass.kernels;
  const auto [output, log_sum] =
      k.Attention(qkv, Layout(spans_, site, causal_));
  if (tape != nullptr) {
    tape->Save(&site, {k.Stash(qkv.query), k.Stash(qkv.key), k.Stash(qkv.value),
                       k.Stash(output), log_sum});
  }
  return output;
}

kernels::Qkv DocumentAttention::Backward(const Pass& pass,
                                         const AttentionSite& site,
                                         const at::Tensor& d_output,
                                         Tape& tape) {
  kernels::Kernels& k = *pass.kernels;
  const std::vector<at::Tensor> saved = tape.Take(&site);
  return k.AttentionBackward(
      d_output, {k.Unstash(saved[0]), k.Unstash(saved[1]), k.Unstash(saved[2])},
      {k.Unstash(saved[3]), saved[4]}, Layout(spans_, site, causal_));
}

CachedAttention::CachedAttention(const std::vector<int64_t>& capacities)
    : starts_{0}, lengths_(capacities.size()) {
  for (const int64_t capacity : capacities) {
    starts_.push_back(starts_.back() + capacity);
  }
}

std::vector<int32_t> CachedAttention::Advance(const std::vector<Feed>& feeds) {
  std::vector<int32_t> positions;
  std::vector<int64_t> rows;
  spans_.clear();
  for (const auto [sequence, count] : feeds) {
    const int64_t start = starts_[sequence];
    int64_t& length = lengths_[sequence];
    CHECK_LE(start + length + count, starts_[sequence + 1]);
    spans_.push_back({std::ssize(rows), count, start, length + count});
    for (int64_t i = 0; i < count; ++i, ++length) {
      positions.push_back(static_cast<int32_t>(length));
      rows.push_back(start + length);
    }
  }
  rows_ = ToTensor(rows);
  return positions;
}

at::Tensor CachedAttention::Forward(const Pass& pass, const AttentionSite& site,
                                    const kernels::Qkv& qkv, Tape* /*tape*/) {
  kernels::Qkv& cache = caches_[&site];
  if (!cache.key.defined()) {
    cache.key = qkv.key.new_empty({starts_.back(), qkv.key.size(1)});
    cache.value = qkv.value.new_empty({starts_.back(), qkv.value.size(1)});
  }
  rows_ = pass.device().Upload(rows_);
  cache.key.index_copy_(0, rows_, qkv.key);
  cache.value.index_copy_(0, rows_, qkv.value);
  return pass.kernels
      ->Attention({qkv.query, cache.key, cache.value}, Layout(spans_, site))
      .output;
}

kernels::Qkv CachedAttention::Backward(const Pass& /*pass*/,
                                       const AttentionSite& /*site*/,
                                       const at::Tensor& /*d_output*/,
                                       Tape& /*tape*/) {
  LOG(FATAL) << "A key/value cache has no backward.";
}

}  // namespace temper::models
