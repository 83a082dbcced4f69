// SmolLM3: Llama in which some layers have no RoPE (NoPE).

#include <cstdint>
#include <vector>

#include "models/families/families.h"
#include "models/families/gguf.h"

namespace temper::models {
namespace {

// Returns a value for each layer, which is 0 if it has no RoPE.
absl::StatusOr<std::vector<int>> ReadRopeLayers(const io::Json& config,
                                                int64_t layers) {
  if (io::Find(config, "no_rope_layers") != nullptr) {
    // Despite its name, this list holds 1 for a layer that has RoPE.
    ABSL_ASSIGN_OR_RETURN(auto listed,
                          io::Get<std::vector<int>>(config, "no_rope_layers"));
    if (std::ssize(listed) >= layers) return listed;
    return Refuse("no_rope_layers has %d entries, but num_hidden_layers is %d.",
                  listed.size(), layers);
  }
  ABSL_ASSIGN_OR_RETURN(
      const int64_t interval,
      io::GetOr<int64_t>(config, "no_rope_layer_interval", 4));
  if (interval < 1) {
    return Refuse("no_rope_layer_interval is %d, but must be at least 1.",
                  interval);
  }
  std::vector<int> has_rope(layers, 1);
  for (int64_t i = interval - 1; i < layers; i += interval) has_rope[i] = 0;
  return has_rope;
}

}  // namespace

absl::StatusOr<ModelSpec> ReadSmolLm3(const io::Json& config) {
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec,
                        ReadLlamaLike(config, {.class_prefix = "SmolLM3",
                                               .num_kv_heads = 4,
                                               .max_positions = 32768,
                                               .rope_theta = 2e6,
                                               .pad_token_id = 128004,
                                               .tied = true,
                                               .reads_attention_bias = true,
                                               .reads_mlp_bias = true}));
  ABSL_ASSIGN_OR_RETURN(const std::vector<int> has_rope,
                        ReadRopeLayers(config, std::ssize(spec.layers)));
  for (size_t i = 0; i < spec.layers.size(); ++i) {
    if (has_rope[i] == 0) spec.layers[i].Get<AttentionSpec>().rope.reset();
  }
  ABSL_ASSIGN_OR_RETURN(const int64_t window, ReadWindow(config, 0));
  ABSL_ASSIGN_OR_RETURN(const bool sliding,
                        io::GetOr(config, "use_sliding_window", false));
  ABSL_RETURN_IF_ERROR(SetWindows(
      config, window, [&](int64_t i) { return sliding && has_rope[i] == 0; },
      spec));
  return spec;
}

absl::StatusOr<GgufLayout> SmolLm3Gguf(const ModelSpec& spec) {
  for (size_t i = 0; i < spec.layers.size(); ++i) {
    const auto& rope = FindComponent<AttentionSpec>(spec.layers[i])->rope;
    if (rope.has_value() == ((i + 1) % 4 == 0)) {
      return Refuse(
          "no_rope_layers differs at layer %d from llama.cpp's smollm3, in "
          "which every fourth layer has no RoPE.",
          i);
    }
  }
  return LlamaLikeGguf(spec, {.architecture = "smollm3", .interleaved = true});
}

}  // namespace temper::models
