// The residual branches that Whisper's layers are made of. Forward returns the
// input plus the branch, and Backward turns that sum's gradient `d` into the
// input's. Backward redoes the norm and GELU, and only for a layer that trains.

#ifndef TEMPER_MODELS_WHISPER_BRANCHES_H_
#define TEMPER_MODELS_WHISPER_BRANCHES_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "models/attention.h"
#include "models/layer.h"

namespace temper::models::whisper {

class AttentionBranch {
 public:
  // The encoder's output, for attention across. `frames` is the pass over its
  // rows.
  struct Audio {
    const Pass& frames;
    const at::Tensor& encoded;
    at::Tensor& gradient;
  };

  AttentionBranch(const std::string& path, int64_t head_dim,
                  const LayerFactory& make);

  // Returns the keys and the values of `x`, and no queries.
  kernels::Qkv Project(const Pass& pass, const at::Tensor& x, Tape* tape);

  // Attends through `pass.attention`: to `projected` if it is defined, and
  // otherwise to `x` itself. Backward takes `audio` in the first case.
  at::Tensor Forward(const Pass& pass, const at::Tensor& x,
                     kernels::Qkv projected, Tape* tape);
  void Backward(const Pass& pass, const Audio* audio, Tape& tape,
                at::Tensor& d);

  std::vector<Parameter*> parameters() const;
  // What the adapters of the layers over queries, and of those over keys, save.
  int64_t SavedByQueryLayers() const;
  int64_t SavedByKeyLayers() const;

 private:
  const AttentionSite site_;
  std::unique_ptr<Layer> norm_, query_, key_, value_, output_;
};

class MlpBranch {
 public:
  MlpBranch(const std::string& layer_path, const LayerFactory& make);

  at::Tensor Forward(const Pass& pass, const at::Tensor& x, Tape* tape);
  void Backward(const Pass& pass, Tape& tape, at::Tensor& d);

  std::vector<Parameter*> parameters() const;
  int64_t SavedByLayers() const;

 private:
  std::unique_ptr<Layer> norm_, up_, down_;
};

}  // namespace temper::models::whisper

#endif  // TEMPER_MODELS_WHISPER_BRANCHES_H_
