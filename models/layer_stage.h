// The stage that is a single layer: an embedding, a norm or a projection.

#ifndef TEMPER_MODELS_LAYER_STAGE_H_
#define TEMPER_MODELS_LAYER_STAGE_H_

#include <memory>
#include <string>
#include <utility>

#include "models/stage.h"

namespace temper::models {

class LayerStage final : public Stage {
 public:
  LayerStage(std::string input, std::string output, int64_t width,
             std::unique_ptr<Layer> layer)
      : Stage({std::move(input)}, std::move(output), width),
        layer_(Use(std::move(layer))) {}

  at::Tensor Forward(const Pass& pass, const NamedTensors& values,
                     Tape* tape) override {
    return (*layer_)(pass, values.at(inputs()[0]), tape);
  }

  void Backward(const Pass& pass, const NamedTensors& values,
                at::Tensor d_output, Tape& tape,
                NamedTensors& gradients) override {
    layer_->Backward(pass, values.at(inputs()[0]), d_output, tape,
                     gradients[inputs()[0]]);
  }

  Footprint footprint(int64_t /*stash_bytes*/) const override {
    Footprint total = layer_->footprint();
    total.scratch += 4 * width();
    return total;
  }

 private:
  const std::unique_ptr<Layer> layer_;
};

}  // namespace temper::models

#endif  // TEMPER_MODELS_LAYER_STAGE_H_
