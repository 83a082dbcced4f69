// A model is a list of stages and a head. Whoever runs it loops over them, and
// can gather, free and recompute between any two.

#ifndef TEMPER_MODELS_STAGE_H_
#define TEMPER_MODELS_STAGE_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "models/layer.h"
#include "models/pass.h"

namespace temper::models {

// Activations, or their gradients, by name.
using NamedTensors = std::map<std::string, at::Tensor>;

// The input that holds the tokens `ahead` places on, as int32.
inline std::string TokensName(int ahead = 0) {
  return "tokens+" + std::to_string(ahead);
}

class Stage {
 public:
  virtual ~Stage() = default;

  const std::vector<std::string>& inputs() const { return inputs_; }
  const std::string& output() const { return output_; }
  // The elements a token of output().
  int64_t width() const { return width_; }
  const std::vector<Parameter*>& parameters() const { return parameters_; }

  // Returns output(), from inputs() in `values`. `tape` is null if no backward
  // will follow.
  virtual at::Tensor Forward(const Pass& pass, const NamedTensors& values,
                             Tape* tape) = 0;

  // Adds to the gradients of the parameters, and to those of the inputs in
  // `gradients`. May overwrite `d_output`.
  virtual void Backward(const Pass& pass, const NamedTensors& values,
                        at::Tensor d_output, Tape& tape,
                        NamedTensors& gradients) = 0;

  // Leaves out inputs and output. A stashed element takes `stash_bytes`.
  virtual Footprint footprint(int64_t stash_bytes) const = 0;

  // A speech model's encoder has a row for each position of the audio, and not
  // for each token. These say whether output() has such rows, and what the
  // stage takes for each of them on top of footprint().
  virtual bool over_audio() const { return false; }
  virtual Footprint audio_footprint(int64_t /*stash_bytes*/) const {
    return {};
  }

 protected:
  Stage(std::vector<std::string> inputs, std::string output, int64_t width)
      : inputs_(std::move(inputs)), output_(std::move(output)), width_(width) {}

  // Records that the stage uses the parameters of `part`, and returns it.
  template <typename Part>
  std::unique_ptr<Part> Use(std::unique_ptr<Part> part) {
    for (Parameter* parameter : part->parameters()) {
      parameters_.push_back(parameter);
    }
    return part;
  }

 private:
  std::vector<std::string> inputs_;
  std::string output_;
  int64_t width_;
  std::vector<Parameter*> parameters_;
};

struct Model {
  // In the order in which they run.
  std::vector<std::unique_ptr<Stage>> stages;
  // What the head reads: the hidden states that predict the next token, then
  // those that predict each further one.
  std::vector<std::string> outputs;
  std::unique_ptr<Layer> head;
};

}  // namespace temper::models

#endif  // TEMPER_MODELS_STAGE_H_
