// How llama.cpp knows a model: its architecture, its keys, and the names and
// the arrangement of its tensors. Each family's file has its own.

#ifndef TEMPER_MODELS_FAMILIES_GGUF_H_
#define TEMPER_MODELS_FAMILIES_GGUF_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/status.h"
#include "io/gguf_metadata.h"
#include "io/json.h"
#include "models/model_spec.h"

namespace temper::models {

// A tensor that is made from a parameter. An expert's matrix counts as [out,
// in], however it is stored, and a vector as one column.
struct GgufTarget {
  // Without the "blk.N." of a layer's tensor.
  std::string name;
  // If not empty, the rows and the columns to take, in order.
  std::vector<int64_t> rows;
  std::vector<int64_t> columns;
  // Multiplies the values. For a norm, those are its gains, offset included.
  float scale = 1;
  // Stores -exp(x).
  bool negative_exp = false;
};

struct GgufLayout {
  std::string architecture;
  // Without the architecture's name before them.
  io::GgufMetadata keys;
  // By a parameter's name within its layer or the decoder, less the number of
  // an expert: "mlp.experts.w1.weight". llama.cpp has no place for any other.
  std::map<std::string, std::vector<GgufTarget>> targets;
  // Vectors that are no parameters, by name.
  std::map<std::string, std::vector<float>> constants;
  // Whether a tied head must be written too.
  bool needs_head = false;
  // The decoder's path in the module tree.
  std::string path;
  // Lines for the user.
  std::vector<std::string> warnings;

  // Stores the weight of `module` as that of `name`, and its bias if `bias`.
  void Name(const std::string& module, const std::string& name,
            bool bias = false);
};

// Refuses a family that llama.cpp lacks, and a setting that it would compute
// differently.
absl::StatusOr<GgufLayout> ReadGgufLayout(const io::Json& config);

// The rest is for the families.

// What an architecture of llama.cpp can do, beyond plain attention and an MLP.
struct GgufTraits {
  std::string architecture;
  // RoPE pairs neighbouring elements, and not the two halves of a head.
  bool interleaved = false;
  // It reads a tensor that scales each of RoPE's frequencies.
  bool rope_factors = false;
  // It reads two such tensors, for short and for long contexts.
  bool long_rope = false;
  // It has biases on attention's output and in the MLP.
  bool all_biases = false;
  // The heads must together be as wide as the model.
  bool heads_fill_width = false;
  // It has windows, and the family sets their keys.
  bool windows = false;
};

// Returns the keys and the names that the descendants of Llama share. Heads and
// RoPE are those of the first layer with RoPE, preferring one without a window.
absl::StatusOr<GgufLayout> LlamaLikeGguf(const ModelSpec& spec,
                                         const GgufTraits& traits);

// Adds the keys and the tensors with which llama.cpp computes `rope`.
absl::Status SetGgufRope(const RopeConfig& rope, const GgufTraits& traits,
                         GgufLayout& layout);

// Returns RoPE's base, and refuses any scaling. `what` names the layers.
absl::StatusOr<double> UnscaledRopeBase(const RopeConfig& rope,
                                        std::string_view what);

// Sets the window, for an architecture in which every Nth layer has none.
// Returns the attention of a layer that has it, or null.
absl::StatusOr<const AttentionSpec*> SetGgufWindows(const ModelSpec& spec,
                                                    GgufLayout& layout);

// Returns N if exactly every Nth layer is `marked`, and otherwise 0.
int64_t PeriodOf(const std::vector<bool>& marked);

// Returns `count` indices from `first`, `step` apart.
std::vector<int64_t> Indices(int64_t first, int64_t count, int64_t step = 1);

// Return the first component of type `Spec`, or null.
template <typename Spec>
const Spec* FindComponent(const LayerSpec& layer) {
  for (const BranchSpec& branch : layer.branches) {
    if (const auto* found = std::get_if<Spec>(&branch.component)) return found;
  }
  return nullptr;
}
template <typename Spec>
const Spec* FindComponent(const ModelSpec& spec) {
  for (const LayerSpec& layer : spec.layers) {
    if (const auto* found = FindComponent<Spec>(layer)) return found;
  }
  return nullptr;
}

// What Gemma 3 and Gemma 4 share.
absl::StatusOr<GgufLayout> GemmaLikeGguf(const ModelSpec& spec,
                                         const GgufTraits& traits);

}  // namespace temper::models

#endif  // TEMPER_MODELS_FAMILIES_GGUF_H_
