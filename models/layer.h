// The leaves of a model: projections, norms, embeddings and the like. A model
// gets them from a factory, which may add adapters or quantise the weights.

#ifndef TEMPER_MODELS_LAYER_H_
#define TEMPER_MODELS_LAYER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "models/module_tree.h"
#include "models/parameter.h"
#include "models/pass.h"

namespace temper::models {

// The memory that training needs for activations, in bytes for each token.
struct Footprint {
  // Held from forward to backward.
  int64_t saved = 0;
  // Held in addition at the peak of backward.
  int64_t scratch = 0;
};

class Layer {
 public:
  virtual ~Layer() = default;

  // Returns the output for the rows of `x`, which are int32 indices for an
  // embedding. A projection adds `addend` if that is defined. `tape` is null if
  // no backward will follow. A projection also takes what Kernels::Downcast
  // returns, here and in backward.
  virtual at::Tensor Forward(const Pass& pass, const at::Tensor& x, Tape* tape,
                             const at::Tensor& addend) = 0;
  at::Tensor operator()(const Pass& pass, const at::Tensor& x, Tape* tape) {
    return Forward(pass, x, tape, {});
  }

  // Adds to the gradients of the trainable parameters, and to `d_x`. An
  // undefined `d_x` counts as zero, and an embedding leaves it alone. The
  // caller passes `x` again, since it can often recompute it cheaply. A
  // projection with no trainable parameter accepts an undefined `x`.
  virtual void Backward(const Pass& pass, const at::Tensor& x,
                        const at::Tensor& d_y, Tape& tape, at::Tensor& d_x) = 0;

  // Overwrites `y`, the base layer's output for `x` without `addend`, with what
  // Forward gives. An adapter can override this to add only its update.
  virtual void ApplyAdapter(const Pass& pass, const at::Tensor& x,
                            const at::Tensor& addend, const at::Tensor& y) {
    y.copy_(Forward(pass, x, nullptr, addend));
  }

  virtual std::vector<Parameter*> parameters() const = 0;
  virtual Footprint footprint() const { return {}; }
};

// Makes the layer for the module at a path.
using LayerFactory =
    std::function<std::unique_ptr<Layer>(const std::string& path)>;

// Returns the layer of `module` without an adapter, given the module's first
// and second parameters. `bias` may be null. Not for experts.
std::unique_ptr<Layer> MakePlainLayer(const Module& module, Parameter* weight,
                                      Parameter* bias);

// Returns `d_y` with zeros in the rows that looked up the padding entry.
at::Tensor WithoutPadding(const Pass& pass, const at::Tensor& d_y,
                          const at::Tensor& indices, int64_t padding_index);

}  // namespace temper::models

#endif  // TEMPER_MODELS_LAYER_H_
