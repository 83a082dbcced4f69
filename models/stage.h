// A model is a list of stages and a head. Between any two stages, the caller
// can gather weights, free them, or recompute activations.

#ifndef TEMPER_MODELS_STAGE_H_
#define TEMPER_MODELS_STAGE_H_

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "models/layer.h"
#include "models/pass.h"

namespace temper::models {

// Activations, or their gradients, by name.
using NamedTensors = std::map<std::string, at::Tensor>;

// The name of the int32 input that holds, for each position, the token `ahead`
// positions later.
inline std::string TokensName(int ahead = 0) {
  return "tokens+" + std::to_string(ahead);
}

struct StageFootprint {
  Footprint token;
  // In a speech model: for each of the encoder's positions.
  Footprint audio;
};

class Stage {
 public:
  virtual ~Stage() = default;

  const std::vector<std::string>& inputs() const { return inputs_; }
  // The columns of the output.
  int64_t width() const { return width_; }
  // ModelBuilder::Append sets these two.
  const std::string& output() const { return output_; }
  const std::vector<Parameter*>& parameters() const { return parameters_; }

  // Computes the output from the inputs() in `values`. `tape` is null if no
  // backward will follow.
  virtual at::Tensor Forward(const Pass& pass, const NamedTensors& values,
                             Tape* tape) = 0;

  // Adds to the gradients of the parameters, and to those of the inputs in
  // `gradients`. May overwrite `d_output`.
  virtual void Backward(const Pass& pass, const NamedTensors& values,
                        at::Tensor d_output, Tape& tape,
                        NamedTensors& gradients) = 0;

  // The memory beyond the inputs and the output. An element that went through
  // Kernels::Downcast takes `saved_bytes`.
  virtual StageFootprint footprint(int64_t saved_bytes) const = 0;

  // Whether the output has a row for each encoder position, not for each token.
  virtual bool over_audio() const { return false; }

 protected:
  Stage(std::vector<std::string> inputs, int64_t width)
      : inputs_(std::move(inputs)), width_(width) {}

 private:
  friend class ModelBuilder;

  std::vector<std::string> inputs_;
  int64_t width_;
  std::string output_;
  std::vector<Parameter*> parameters_;
};

// Returns the stage that applies a single layer, whose output has `width`, and
// multiplies that output by `scale`.
std::unique_ptr<Stage> MakeLayerStage(std::string input, int64_t width,
                                      std::unique_ptr<Layer> layer,
                                      float scale = 1);

struct Model {
  // In the order in which they run.
  std::vector<std::unique_ptr<Stage>> stages;
  // The names of the hidden states that the head reads. The first predicts the
  // next token, and each later one predicts one token further.
  std::vector<std::string> outputs;
  std::unique_ptr<Layer> head;
  // If positive, the results at all positions change once a document is longer
  // than this, so generation must then read the document again.
  int64_t short_context = 0;
  // For a mixture of experts: its layers with a router, each one's experts, and
  // how many of them a token goes to.
  int64_t expert_layers = 0;
  int64_t num_experts = 0;
  int64_t top_k = 0;
};

using Stages = absl::Span<const std::unique_ptr<Stage>>;

// Runs `stages` when no backward will follow, and returns the last one's
// output. Frees every other value after its last use.
at::Tensor Infer(Stages stages, const Pass& pass, NamedTensors inputs);

}  // namespace temper::models

#endif  // TEMPER_MODELS_STAGE_H_
