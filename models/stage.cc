#include "models/stage.h"

namespace temper::models {
namespace {

class LayerStage final : public Stage {
 public:
  LayerStage(std::string input, int64_t width, std::unique_ptr<Layer> layer,
             float scale)
      : Stage({std::move(input)}, width),
        layer_(std::move(layer)),
        scale_(scale) {}

  at::Tensor Forward(const Pass& pass, const NamedTensors& values,
                     Tape* tape) override {
    at::Tensor y = (*layer_)(pass, values.at(inputs()[0]), tape);
    if (scale_ != 1) y.mul_(scale_);
    return y;
  }

  void Backward(const Pass& pass, const NamedTensors& values,
                at::Tensor d_output, Tape& tape,
                NamedTensors& gradients) override {
    if (scale_ != 1) d_output.mul_(scale_);
    layer_->Backward(pass, values.at(inputs()[0]), d_output, tape,
                     gradients[inputs()[0]]);
  }

  StageFootprint footprint(int64_t /*saved_bytes*/) const override {
    const Footprint own = layer_->footprint();
    return {{own.saved, own.scratch + 4 * width()}};
  }

 private:
  const std::unique_ptr<Layer> layer_;
  const float scale_;
};

}  // namespace

std::unique_ptr<Stage> MakeLayerStage(std::string input, int64_t width,
                                      std::unique_ptr<Layer> layer,
                                      float scale) {
  return std::make_unique<LayerStage>(std::move(input), width, std::move(layer),
                                      scale);
}

at::Tensor Infer(Stages stages, const Pass& pass, NamedTensors inputs) {
  std::map<std::string, size_t> last_reader;
  for (size_t i = 0; i < stages.size(); ++i) {
    for (const std::string& name : stages[i]->inputs()) last_reader[name] = i;
  }
  NamedTensors values = std::move(inputs);
  for (size_t i = 0; i < stages.size(); ++i) {
    values[stages[i]->output()] = stages[i]->Forward(pass, values, nullptr);
    for (const std::string& name : stages[i]->inputs()) {
      if (last_reader[name] == i) values.erase(name);
    }
  }
  return values.at(stages.back()->output());
}

}  // namespace temper::models
