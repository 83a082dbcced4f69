#include "models/decoder_block.h"

#include <algorithm>
#include <utility>

#include "ATen/ops/from_blob.h"
#include "base/math.h"

namespace temper::models {
namespace {

at::Tensor ByHead(const at::Tensor& x, int64_t head_dim) {
  return x.view({x.numel() / head_dim, head_dim});
}

at::Tensor NormHeadsBackward(const Pass& pass, Layer& norm, const at::Tensor& x,
                             const at::Tensor& d_y, int64_t head_dim,
                             Tape& tape) {
  at::Tensor d_x;
  norm.Backward(pass, ByHead(x, head_dim), ByHead(d_y, head_dim), tape, d_x);
  return d_x.view_as(x);
}

}  // namespace

void RopeTable::Grow(kernels::Device& device, int64_t positions) {
  const int64_t pairs = std::ssize(config_.frequencies);
  for (int64_t position = std::ssize(values_) / (2 * pairs);
       position < positions; ++position) {
    for (const auto wave : {&math::Cos, &math::Sin}) {
      for (const float frequency : config_.frequencies) {
        const float angle = frequency * static_cast<float>(position);
        values_.push_back(static_cast<float>(wave(angle)) * config_.amplitude);
      }
    }
  }
  // An upload outlasts this call, so it needs memory of its own.
  table_ =
      (device.is_gpu() ? device.Upload(ToTensor(values_))
                       : at::from_blob(values_.data(), {std::ssize(values_)}))
          .view({positions, 2, pairs});
}

void RopeTable::Rotate(const Pass& pass, const kernels::Qkv& qkv,
                       bool backward) {
  if (pass.positions.numel() == 0) return;
  // Decoding would otherwise upload the table for every token.
  constexpr int64_t kSpare = 128;
  const int64_t last = std::ranges::max(Elements<int32_t>(pass.positions));
  if (!table_.defined() || last >= table_.size(0)) {
    Grow(pass.device(), last + kSpare);
  }
  const at::Tensor waves =
      table_.index_select(0, pass.device().Upload(pass.positions));
  const at::Tensor cos = waves.select(1, 0);
  const at::Tensor sin = waves.select(1, 1);
  pass.kernels->Rope(qkv.query, cos, sin, backward);
  pass.kernels->Rope(qkv.key, cos, sin, backward);
}

DecoderBlock::DecoderBlock(const DecoderConfig& config, const std::string& path,
                           int64_t window, std::shared_ptr<RopeTable> rope,
                           const LayerFactory& make)
    : config_(config),
      site_{.head_dim = config.head_dim, .window = window},
      rope_(std::move(rope)),
      attention_norm_(make(path + ".input_layernorm")),
      query_(make(path + ".self_attn.q_proj")),
      key_(make(path + ".self_attn.k_proj")),
      value_(make(path + ".self_attn.v_proj")),
      output_(make(path + ".self_attn.o_proj")),
      query_norm_(config.qk_norm ? make(path + ".self_attn.q_norm") : nullptr),
      key_norm_(config.qk_norm ? make(path + ".self_attn.k_norm") : nullptr),
      mlp_norm_(make(path + ".post_attention_layernorm")),
      gate_(make(path + ".mlp.gate_proj")),
      up_(make(path + ".mlp.up_proj")),
      down_(make(path + ".mlp.down_proj")) {}

at::Tensor DecoderBlock::Forward(const Pass& pass, const at::Tensor& x,
                                 Tape* tape) {
  return Mlp(pass, Attend(pass, x, tape), tape);
}

at::Tensor DecoderBlock::Backward(const Pass& pass, const at::Tensor& x,
                                  at::Tensor d_y, Tape& tape) {
  MlpBackward(pass, tape, d_y);
  AttendBackward(pass, x, tape, d_y);
  return d_y;
}

at::Tensor DecoderBlock::Attend(const Pass& pass, const at::Tensor& x,
                                Tape* tape) {
  kernels::Kernels& k = *pass.kernels;
  const at::Tensor normed = (*attention_norm_)(pass, x, tape);
  kernels::Qkv qkv{(*query_)(pass, normed, tape), (*key_)(pass, normed, tape),
                   (*value_)(pass, normed, tape)};
  if (config_.qk_norm) {
    if (tape) tape->Save(&query_norm_, {k.Stash(qkv.query), k.Stash(qkv.key)});
    qkv.query = (*query_norm_)(pass, ByHead(qkv.query, site_.head_dim), tape)
                    .view_as(qkv.query);
    qkv.key = (*key_norm_)(pass, ByHead(qkv.key, site_.head_dim), tape)
                  .view_as(qkv.key);
  }
  rope_->Rotate(pass, qkv, /*backward=*/false);
  const at::Tensor attended = pass.attention->Forward(pass, site_, qkv, tape);
  if (tape) tape->Save(&output_, {k.Stash(attended)});
  return output_->Forward(pass, attended, tape, x);
}

void DecoderBlock::AttendBackward(const Pass& pass, const at::Tensor& x,
                                  Tape& tape, at::Tensor& d) {
  kernels::Kernels& k = *pass.kernels;
  at::Tensor d_attended;
  output_->Backward(pass, k.Unstash(tape.Take(&output_)[0]), d, tape,
                    d_attended);
  kernels::Qkv d_qkv = pass.attention->Backward(
      pass, site_, std::exchange(d_attended, {}), tape);
  rope_->Rotate(pass, d_qkv, /*backward=*/true);
  if (config_.qk_norm) {
    const std::vector<at::Tensor> raw = tape.Take(&query_norm_);
    d_qkv.query = NormHeadsBackward(pass, *query_norm_, k.Unstash(raw[0]),
                                    d_qkv.query, site_.head_dim, tape);
    d_qkv.key = NormHeadsBackward(pass, *key_norm_, k.Unstash(raw[1]),
                                  d_qkv.key, site_.head_dim, tape);
  }
  const at::Tensor normed = (*attention_norm_)(pass, x, nullptr);
  at::Tensor d_normed;
  query_->Backward(pass, normed, d_qkv.query, tape, d_normed);
  key_->Backward(pass, normed, d_qkv.key, tape, d_normed);
  value_->Backward(pass, normed, d_qkv.value, tape, d_normed);
  attention_norm_->Backward(pass, x, d_normed, tape, d);
}

at::Tensor DecoderBlock::Mlp(const Pass& pass, const at::Tensor& x,
                             Tape* tape) {
  kernels::Kernels& k = *pass.kernels;
  const at::Tensor normed = (*mlp_norm_)(pass, x, tape);
  const at::Tensor gate = (*gate_)(pass, normed, tape);
  const at::Tensor up = (*up_)(pass, normed, tape);
  if (tape) tape->Save(&down_, {x, k.Stash(gate), k.Stash(up)});
  return down_->Forward(pass, k.SwiGlu(gate, up), tape, x);
}

void DecoderBlock::MlpBackward(const Pass& pass, Tape& tape, at::Tensor& d) {
  kernels::Kernels& k = *pass.kernels;
  std::vector<at::Tensor> saved = tape.Take(&down_);
  const at::Tensor& x = saved[0];
  const at::Tensor gate = k.Unstash(std::exchange(saved[1], {}));
  const at::Tensor up = k.Unstash(std::exchange(saved[2], {}));
  at::Tensor d_product;
  down_->Backward(pass, k.SwiGlu(gate, up), d, tape, d_product);
  // From here, `gate` and `up` hold their gradients.
  k.SwiGluBackward(std::exchange(d_product, {}), gate, up);
  const at::Tensor normed = (*mlp_norm_)(pass, x, nullptr);
  at::Tensor d_normed;
  gate_->Backward(pass, normed, gate, tape, d_normed);
  up_->Backward(pass, normed, up, tape, d_normed);
  mlp_norm_->Backward(pass, x, d_normed, tape, d);
}

std::vector<Layer*> DecoderBlock::layers() const {
  std::vector<Layer*> all = {
      attention_norm_.get(), query_.get(),    key_.get(),    value_.get(),
      query_norm_.get(),     key_norm_.get(), output_.get(), mlp_norm_.get(),
      gate_.get(),           up_.get(),       down_.get()};
  std::erase(all, nullptr);
  return all;
}

std::vector<Parameter*> DecoderBlock::parameters() const {
  std::vector<Parameter*> all;
  for (const Layer* layer : layers()) {
    for (Parameter* parameter : layer->parameters()) all.push_back(parameter);
  }
  return all;
}

Footprint DecoderBlock::footprint(int64_t stash_bytes) const {
  const int64_t queries = config_.heads * config_.head_dim;
  const int64_t keys = config_.key_heads * config_.head_dim;
  const int64_t inner = config_.intermediate_size;
  // In fp32, attention and the output projection save one and the same tensor.
  const int64_t attended = stash_bytes == 4 ? queries : 2 * queries;
  const int64_t stashed = queries + 2 * keys + attended + 2 * inner +
                          (config_.qk_norm ? queries + keys : 0);
  // The worst moment is the down projection's backward, with the gate and up
  // values widened, their product and its gradient.
  Footprint total{
      .saved =
          stashed * stash_bytes + 4 * (config_.hidden_size + config_.heads),
      .scratch = 2 * inner * (8 - stash_bytes) + down_->footprint().scratch};
  for (const Layer* layer : layers()) total.saved += layer->footprint().saved;
  return total;
}

}  // namespace temper::models
