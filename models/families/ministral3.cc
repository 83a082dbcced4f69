// Ministral 3: Mistral with YaRN, whose queries grow with their position.

#include <cstdint>

#include "models/families/families.h"
#include "models/families/gguf.h"
#include "nlohmann/json.hpp"

namespace temper::models {

absl::StatusOr<ModelSpec> ReadMinistral3(const io::Json& given) {
  io::Json config = given;
  if (io::Find(config, "rope_scaling") == nullptr) {
    config = WithDefaults(given, R"({"rope_parameters": {
        "rope_type": "yarn", "rope_theta": 1e6, "factor": 16,
        "original_max_position_embeddings": 16384, "mscale": 1,
        "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}})");
  }
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec,
                        ReadLlamaLike(config, {.class_prefix = "Ministral3",
                                               .num_kv_heads = 8,
                                               .head_dim = 128,
                                               .max_positions = 262144,
                                               .pad_token_id = 11,
                                               .epsilon = 1e-5}));
  ABSL_ASSIGN_OR_RETURN(const double growth,
                        ReadRopeSetting(config, "llama_4_scaling_beta"));
  ABSL_ASSIGN_OR_RETURN(const int64_t window, ReadWindow(config, 0));
  for (LayerSpec& layer : spec.layers) {
    auto& attention = layer.Get<AttentionSpec>();
    attention.window = window;
    if (attention.rope) attention.rope->query_growth = growth;
  }
  return spec;
}

absl::StatusOr<GgufLayout> Ministral3Gguf(const ModelSpec& spec) {
  ABSL_ASSIGN_OR_RETURN(GgufLayout layout,
                        LlamaLikeGguf(spec, {.architecture = "mistral3",
                                             .interleaved = true,
                                             .rope_factors = true,
                                             .long_rope = true}));
  if (const auto& rope = FindComponent<AttentionSpec>(spec)->rope) {
    layout.keys["attention.temperature_scale"] = rope->query_growth;
    // Ollama has other names for that, and for a YaRN with no amplitude.
    layout.keys["rope.scaling_beta"] = rope->query_growth;
    if (rope->amplitude == 1) {
      layout.keys["rope.scaling.mscale"] = 1.0;
      layout.keys["rope.scaling.mscale_all_dim"] = 1.0;
    }
  }
  return layout;
}

}  // namespace temper::models
