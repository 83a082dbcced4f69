// Dense Qwen3: Llama with a norm on each head of the queries and keys.

#include "models/families/families.h"
#include "models/families/gguf.h"

namespace temper::models {

absl::StatusOr<ModelSpec> ReadQwen3(const io::Json& config) {
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec,
                        ReadLlamaLike(config, {.class_prefix = "Qwen3",
                                               .num_kv_heads = 32,
                                               .head_dim = 128,
                                               .max_positions = 32768,
                                               .reads_attention_bias = true}));
  ABSL_RETURN_IF_ERROR(SetQwenWindows(config, spec));
  for (LayerSpec& layer : spec.layers) {
    layer.Get<AttentionSpec>().qk_norm = spec.final_norm;
  }
  return spec;
}

// Qwen3-VL is written so too. On text it is the same model, and Ollama cannot
// load a qwen3vl without its vision tower.
absl::StatusOr<GgufLayout> Qwen3Gguf(const ModelSpec& spec) {
  return LlamaLikeGguf(spec, {.architecture = "qwen3"});
}

}  // namespace temper::models
