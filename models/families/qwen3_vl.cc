// The language model of Qwen3-VL: Qwen3 without windows. Its RoPE has three
// axes, but a text token has the same position on each.

#include "models/families/families.h"

namespace temper::models {

absl::StatusOr<ModelSpec> ReadQwen3Vl(const io::Json& config) {
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec,
                        ReadLlamaLike(config, {.class_prefix = "Qwen3VLText",
                                               .num_kv_heads = 32,
                                               .head_dim = 128,
                                               .max_positions = 128000,
                                               .rope_theta = 5e5,
                                               .reads_attention_bias = true}));
  for (LayerSpec& layer : spec.layers) {
    layer.Get<AttentionSpec>().qk_norm = spec.final_norm;
  }
  return spec;
}

}  // namespace temper::models
