#include "models/whisper/branches.h"

#include <algorithm>
#include <initializer_list>
#include <iterator>
#include <utility>

namespace temper::models::whisper {
namespace {

std::vector<Parameter*> ParametersOf(
    std::initializer_list<const Layer*> layers) {
  std::vector<Parameter*> all;
  for (const Layer* layer : layers)
    std::ranges::copy(layer->parameters(), std::back_inserter(all));
  return all;
}

// Whether the gradients of any of `layers` need their input.
bool AnyTrains(std::initializer_list<const Layer*> layers) {
  return std::ranges::any_of(ParametersOf(layers), &Parameter::trainable);
}

}  // namespace

AttentionBranch::AttentionBranch(const std::string& path, int64_t head_dim,
                                 const LayerFactory& make)
    : site_{.head_dim = head_dim},
      norm_(make(path + "_layer_norm")),
      query_(make(path + ".q_proj")),
      key_(make(path + ".k_proj")),
      value_(make(path + ".v_proj")),
      output_(make(path + ".out_proj")) {}

kernels::Qkv AttentionBranch::Project(const Pass& pass, const at::Tensor& x,
                                      Tape* tape) {
  return {.key = (*key_)(pass, x, tape), .value = (*value_)(pass, x, tape)};
}

at::Tensor AttentionBranch::Forward(const Pass& pass, const at::Tensor& x,
                                    kernels::Qkv projected, Tape* tape) {
  const at::Tensor normed = (*norm_)(pass, x, tape);
  if (!projected.key.defined()) projected = Project(pass, normed, tape);
  projected.query = (*query_)(pass, normed, tape);
  const at::Tensor attended =
      pass.attention->Forward(pass, site_, projected, tape);
  if (tape) tape->Save(&output_, {x, pass.kernels->Stash(attended)});
  return output_->Forward(pass, attended, tape, x);
}

void AttentionBranch::Backward(const Pass& pass, const Audio* audio, Tape& tape,
                               at::Tensor& d) {
  const std::vector<at::Tensor> saved = tape.Take(&output_);
  const at::Tensor& x = saved[0];
  at::Tensor d_attended;
  output_->Backward(pass, pass.kernels->Unstash(saved[1]), d, tape, d_attended);
  const kernels::Qkv d_qkv = pass.attention->Backward(
      pass, site_, std::exchange(d_attended, {}), tape);
  const at::Tensor normed = AnyTrains({query_.get(), key_.get(), value_.get()})
                                ? (*norm_)(pass, x, nullptr)
                                : at::Tensor();
  at::Tensor d_normed;
  query_->Backward(pass, normed, d_qkv.query, tape, d_normed);
  const Audio source =
      audio != nullptr ? *audio : Audio{pass, normed, d_normed};
  key_->Backward(source.frames, source.encoded, d_qkv.key, tape,
                 source.gradient);
  value_->Backward(source.frames, source.encoded, d_qkv.value, tape,
                   source.gradient);
  norm_->Backward(pass, x, d_normed, tape, d);
}

std::vector<Parameter*> AttentionBranch::parameters() const {
  return ParametersOf(
      {norm_.get(), query_.get(), key_.get(), value_.get(), output_.get()});
}

int64_t AttentionBranch::SavedByQueryLayers() const {
  return query_->footprint().saved + output_->footprint().saved;
}

int64_t AttentionBranch::SavedByKeyLayers() const {
  return key_->footprint().saved + value_->footprint().saved;
}

MlpBranch::MlpBranch(const std::string& layer_path, const LayerFactory& make)
    : norm_(make(layer_path + ".final_layer_norm")),
      up_(make(layer_path + ".fc1")),
      down_(make(layer_path + ".fc2")) {}

at::Tensor MlpBranch::Forward(const Pass& pass, const at::Tensor& x,
                              Tape* tape) {
  kernels::Kernels& k = *pass.kernels;
  const at::Tensor up = (*up_)(pass, (*norm_)(pass, x, tape), tape);
  if (tape) tape->Save(&down_, {x, k.Stash(up)});
  return down_->Forward(pass, k.Gelu(up), tape, x);
}

void MlpBranch::Backward(const Pass& pass, Tape& tape, at::Tensor& d) {
  kernels::Kernels& k = *pass.kernels;
  std::vector<at::Tensor> saved = tape.Take(&down_);
  const at::Tensor& x = saved[0];
  const at::Tensor up = k.Unstash(std::exchange(saved[1], {}));
  at::Tensor d_up;
  down_->Backward(pass, AnyTrains({down_.get()}) ? k.Gelu(up) : at::Tensor(), d,
                  tape, d_up);
  d_up = k.GeluBackward(d_up, up);
  at::Tensor d_normed;
  up_->Backward(
      pass, AnyTrains({up_.get()}) ? (*norm_)(pass, x, nullptr) : at::Tensor(),
      d_up, tape, d_normed);
  norm_->Backward(pass, x, d_normed, tape, d);
}

std::vector<Parameter*> MlpBranch::parameters() const {
  return ParametersOf({norm_.get(), up_.get(), down_.get()});
}

int64_t MlpBranch::SavedByLayers() const {
  return up_->footprint().saved + down_->footprint().saved;
}

}  // namespace temper::models::whisper
