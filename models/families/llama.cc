// Llama 2 and 3, and the many models in its format, such as SmolLM2.

#include "models/families/families.h"
#include "models/families/gguf.h"

namespace temper::models {

absl::StatusOr<ModelSpec> ReadLlama(const io::Json& config) {
  return ReadLlamaLike(config, {.class_prefix = "Llama",
                                .reads_attention_bias = true,
                                .reads_mlp_bias = true});
}

absl::StatusOr<GgufLayout> LlamaGguf(const ModelSpec& spec) {
  return LlamaLikeGguf(spec, {.architecture = "llama",
                              .interleaved = true,
                              .rope_factors = true,
                              .long_rope = true,
                              .all_biases = true});
}

}  // namespace temper::models
