// A block is a transformer layer: a list of residual branches, run as one
// stage. A component is the body of a branch, such as attention or an MLP.

#ifndef TEMPER_MODELS_COMPONENTS_BLOCK_H_
#define TEMPER_MODELS_COMPONENTS_BLOCK_H_

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "models/builder.h"

namespace temper::models {

// Declares the layer `name` inside the module at `parent`, and returns the
// stage that applies it to the hidden states `input`. A layer that shares its
// keys and values first appends a stage of their own to the model. If `last`,
// no later stage mixes tokens, so the layer's final MLP follows
// Pass::read_rows.
std::unique_ptr<Stage> MakeBlock(const LayerSpec& spec,
                                 const std::string& parent,
                                 const std::string& name, std::string input,
                                 ModelBuilder& builder, bool last = false);

// Returns the stage that computes every layer's input for a PerLayerInputSpec,
// from the tokens and their `embeddings`.
std::unique_ptr<Stage> MakePerLayerInputs(std::string embeddings,
                                          ModelBuilder& builder);

// Returns the stage that gives a KvSource::kShares layer's keys and values side
// by side, from the layer's `input`.
std::unique_ptr<Stage> MakeSharedKv(const AttentionSpec& spec,
                                    const std::string& parent,
                                    std::string input,
                                    std::unique_ptr<Layer> pre_norm,
                                    ModelBuilder& builder);

// A frozen layer's backward does not read its input, so the caller need not
// recompute it. Here and below, null layers are skipped.
inline bool AnyTrains(std::initializer_list<const Layer*> layers) {
  return std::ranges::any_of(layers, [](const Layer* layer) {
    return layer != nullptr &&
           std::ranges::any_of(layer->parameters(), &Parameter::trainable);
  });
}

// Returns the bytes for each token that the layers' adapters save.
inline int64_t SavedBy(std::initializer_list<const Layer*> layers) {
  int64_t bytes = 0;
  for (const Layer* layer : layers) {
    if (layer != nullptr) bytes += layer->footprint().saved;
  }
  return bytes;
}

// Returns the contiguous `x` with rows of `width`, such as one for each head.
inline at::Tensor InRowsOf(int64_t width, const at::Tensor& x) {
  return x.view({x.numel() / width, width});
}

// A component's constructor declares its parameters to a ModelBuilder.
class Component {
 public:
  // Recomputes the `x` that Forward was given. Call it as late as possible, to
  // keep it out of the peak of memory.
  using Input = absl::FunctionRef<at::Tensor()>;

  virtual ~Component() = default;

  // The name of an earlier stage's output that it also reads, or nothing.
  virtual std::string side_input() const { return ""; }

  // Returns the output for `x`, plus `addend` if that is defined. `side` is the
  // side_input(), if there is one. `tape` is null if no backward will follow. A
  // component that reads earlier tokens keeps what it needs of them in
  // `pass.cache`, if that is set.
  virtual at::Tensor Forward(const Pass& pass, const at::Tensor& x,
                             const at::Tensor& side, Tape* tape,
                             const at::Tensor& addend) = 0;

  // Adds to the gradients of the parameters and to `d_side`, and returns the
  // gradient of `x`. An undefined `d_side` counts as zero.
  virtual at::Tensor Backward(const Pass& pass, Input x, const at::Tensor& d_y,
                              Tape& tape, at::Tensor& d_side) = 0;

  // As in Stage.
  virtual StageFootprint footprint(int64_t saved_bytes) const = 0;
};

// Each makes a component inside the layer at `parent`.
std::unique_ptr<Component> MakeComponent(const AttentionSpec& spec,
                                         const std::string& parent,
                                         ModelBuilder& builder);
std::unique_ptr<Component> MakeComponent(const MlpSpec& spec,
                                         const std::string& parent,
                                         ModelBuilder& builder);
std::unique_ptr<Component> MakeComponent(const ShortConvSpec& spec,
                                         const std::string& parent,
                                         ModelBuilder& builder);
std::unique_ptr<Component> MakeComponent(const DeltaNetSpec& spec,
                                         const std::string& parent,
                                         ModelBuilder& builder);
std::unique_ptr<Component> MakeComponent(const ExpertsSpec& spec,
                                         const std::string& parent,
                                         ModelBuilder& builder);
std::unique_ptr<Component> MakeComponent(const PerLayerInputSpec& spec,
                                         const std::string& parent,
                                         ModelBuilder& builder);

// Makes a mixture's router and experts, without what is shared, inside the
// module at `parent`.
std::unique_ptr<Component> MakeRoutedExperts(const ExpertsSpec& spec,
                                             const std::string& parent,
                                             ModelBuilder& builder);

}  // namespace temper::models

#endif  // TEMPER_MODELS_COMPONENTS_BLOCK_H_
