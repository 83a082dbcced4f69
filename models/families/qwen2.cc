// Qwen2 and Qwen2.5: Llama with biases on the queries, keys and values.

#include "models/families/families.h"
#include "models/families/gguf.h"

namespace temper::models {

absl::StatusOr<ModelSpec> ReadQwen2(const io::Json& config) {
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec,
                        ReadLlamaLike(config, {.class_prefix = "Qwen2",
                                               .num_kv_heads = 32,
                                               .max_positions = 32768}));
  ABSL_RETURN_IF_ERROR(SetQwenWindows(config, spec));
  for (LayerSpec& layer : spec.layers) {
    auto& attention = layer.Get<AttentionSpec>();
    attention.query_bias = attention.key_bias = attention.value_bias = true;
  }
  return spec;
}

absl::StatusOr<GgufLayout> Qwen2Gguf(const ModelSpec& spec) {
  return LlamaLikeGguf(spec,
                       {.architecture = "qwen2", .heads_fill_width = true});
}

}  // namespace temper::models
