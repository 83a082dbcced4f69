// One layer of a decoder: attention and an MLP, each on a residual branch.

#ifndef TEMPER_MODELS_DECODER_BLOCK_H_
#define TEMPER_MODELS_DECODER_BLOCK_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "models/attention.h"
#include "models/decoder_config.h"
#include "models/layer.h"

namespace temper::models {

// The cosines and sines of RoPE, which a model's blocks share.
class RopeTable {
 public:
  explicit RopeTable(RopeConfig config) : config_(std::move(config)) {}

  // Rotates queries and keys in place, or their gradients back.
  void Rotate(const Pass& pass, const kernels::Qkv& qkv, bool backward);

 private:
  void Grow(kernels::Device& device, int64_t positions);

  const RopeConfig config_;
  // For each position so far, the cosine of every pair, and then the sine.
  std::vector<float> values_;
  // The same as [positions, 2, pairs], on the device.
  at::Tensor table_;
};

// Keeps only what is dear to rebuild: backward redoes the norms and SwiGLU.
class DecoderBlock {
 public:
  DecoderBlock(const DecoderConfig& config, const std::string& path,
               int64_t window, std::shared_ptr<RopeTable> rope,
               const LayerFactory& make);

  at::Tensor Forward(const Pass& pass, const at::Tensor& x, Tape* tape);

  // Returns the gradient of `x`.
  at::Tensor Backward(const Pass& pass, const at::Tensor& x, at::Tensor d_y,
                      Tape& tape);

  std::vector<Parameter*> parameters() const;
  Footprint footprint(int64_t stash_bytes) const;

 private:
  // Each returns its input plus its branch, or takes that sum's gradient and
  // makes it the input's.
  at::Tensor Attend(const Pass& pass, const at::Tensor& x, Tape* tape);
  void AttendBackward(const Pass& pass, const at::Tensor& x, Tape& tape,
                      at::Tensor& d);
  at::Tensor Mlp(const Pass& pass, const at::Tensor& x, Tape* tape);
  void MlpBackward(const Pass& pass, Tape& tape, at::Tensor& d);

  std::vector<Layer*> layers() const;

  const DecoderConfig config_;
  const AttentionSite site_;
  const std::shared_ptr<RopeTable> rope_;
  std::unique_ptr<Layer> attention_norm_, query_, key_, value_, output_;
  // Null unless the family has them.
  std::unique_ptr<Layer> query_norm_, key_norm_;
  std::unique_ptr<Layer> mlp_norm_, gate_, up_, down_;
};

}  // namespace temper::models

#endif  // TEMPER_MODELS_DECODER_BLOCK_H_
