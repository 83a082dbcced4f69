#include "models/components/rope_table.h"

#include <algorithm>

#include "ATen/ops/from_blob.h"
#include "base/math.h"

namespace temper::models {

using at::Tensor;

std::shared_ptr<RopeTable> RopeTable::Shared(const RopeConfig& config,
                                             ModelBuilder& builder) {
  if (!config.long_frequencies.empty()) {
    builder.model.short_context = config.original_context;
  }
  for (const auto& table : builder.rope_tables) {
    if (table->config_ == config) return table;
  }
  return builder.rope_tables.emplace_back(std::make_shared<RopeTable>(config));
}

void RopeTable::Rotate(const Pass& pass, const kernels::Qkv& qkv,
                       int64_t head_dim, bool backward) {
  if (pass.positions.numel() == 0) return;
  // Decoding would otherwise upload the table for every token.
  constexpr int64_t kSpare = 128;
  const int64_t last = std::ranges::max(Elements<int32_t>(pass.positions));
  if (last >= positions_) Grow(pass.device(), last + kSpare);
  const Tensor rows =
      table_.index_select(0, pass.device().UploadOnce(Entries(pass)));
  const auto rotate = [&](const Tensor& x) {
    if (!x.defined()) return;
    pass.kernels->Rope(x, head_dim, rows.select(1, 0), rows.select(1, 1),
                       backward);
  };
  rotate(qkv.key);
  if (config_.query_growth != 0 && last >= config_.original_context) {
    rows.mul_(pass.device().UploadOnce(QueryFactors(pass)).view({-1, 1, 1}));
  }
  rotate(qkv.query);
}

Tensor RopeTable::Entries(const Pass& pass) const {
  if (config_.long_frequencies.empty()) return pass.positions;
  std::vector<int32_t> entries;
  for (const int32_t position : Elements<int32_t>(pass.positions)) {
    const bool is_long =
        pass.document_lengths.at(entries.size()) > config_.original_context;
    entries.push_back(2 * position + (is_long ? 1 : 0));
  }
  return ToTensor(entries);
}

Tensor RopeTable::QueryFactors(const Pass& pass) const {
  std::vector<float> factors;
  for (const int32_t position : Elements<int32_t>(pass.positions)) {
    const int64_t contexts = position / config_.original_context;
    factors.push_back(static_cast<float>(
        1 + config_.query_growth * math::Log1p(static_cast<double>(contexts))));
  }
  return ToTensor(factors);
}

void RopeTable::Grow(kernels::Device& device, int64_t positions) {
  for (; positions_ < positions; ++positions_) {
    for (const auto* set : {&config_.frequencies, &config_.long_frequencies}) {
      for (const auto wave : {&math::Cos, &math::Sin}) {
        for (const float frequency : *set) {
          const float angle = frequency * static_cast<float>(positions_);
          values_.push_back(static_cast<float>(wave(angle)) *
                            config_.amplitude);
        }
      }
    }
  }
  // An upload outlasts this call, so it needs memory of its own.
  table_ =
      (device.is_gpu() ? device.Upload(ToTensor(values_))
                       : at::from_blob(values_.data(), {std::ssize(values_)}))
          .view({positions * entries_per_position(), 2, -1});
}

}  // namespace temper::models
