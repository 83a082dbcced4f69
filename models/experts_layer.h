// One projection of all of a layer's experts. Its rows are sorted by expert, as
// Pass::experts says, and the matrices of an expert without rows are not read.

#ifndef TEMPER_MODELS_EXPERTS_LAYER_H_
#define TEMPER_MODELS_EXPERTS_LAYER_H_

#include <utility>
#include <vector>

#include "models/layer.h"

namespace temper::models {

class ExpertsLayer : public Layer {
 public:
  // `matrices` are the module's parameters, which all train or are all frozen.
  ExpertsLayer(const ExpertStack& stack, std::vector<Parameter*> matrices);

  // Takes no `addend`.
  at::Tensor Forward(const Pass& pass, const at::Tensor& x, Tape* tape,
                     const at::Tensor& addend) override;
  void Backward(const Pass& pass, const at::Tensor& x, const at::Tensor& d_y,
                Tape& tape, at::Tensor& d_x) override;
  std::vector<Parameter*> parameters() const override { return matrices_; }

 protected:
  // A second term for each expert's product, such as LoRA's. It has a row of
  // `low` for each row of the product, and one of `factors` for each expert.
  struct Update {
    at::Tensor low;
    at::Tensor factors;
  };

  // Returns the output. `update` is empty, or its factors are [out, rank].
  at::Tensor Project(const Pass& pass, const at::Tensor& x,
                     const Update& update) const;
  // Adds to `d_x`. `update` is empty, or its factors are [rank, in].
  void ProjectBack(const Pass& pass, const at::Tensor& d_y,
                   const Update& update, at::Tensor& d_x) const;

  const ExpertStack stack_;

 private:
  Parameter& At(const ExpertRows& rows, int64_t part) const {
    return *matrices_[rows.expert * stack_.parts + part];
  }
  // As [out, in].
  kernels::Matrix Oriented(const kernels::Matrix& stored) const;
  // Returns the outputs of one part, which `x` has along `dimension`.
  at::Tensor Part(const at::Tensor& x, int64_t part,
                  int64_t dimension = 1) const;

  const std::vector<Parameter*> matrices_;
};

}  // namespace temper::models

#endif  // TEMPER_MODELS_EXPERTS_LAYER_H_
