// Phi-3 and Phi-4: Llama with fused projections, and LongRoPE on all or a part
// of each head.

#include <cstdint>

#include "models/families/families.h"
#include "models/families/gguf.h"
#include "nlohmann/json.hpp"

namespace temper::models {
namespace {

// Older files call LongRoPE "su" or "yarn". As in Transformers, the original
// context at the top level overrides the one among RoPE's settings.
io::Json WithUsualRope(const io::Json& given) {
  io::Json config =
      WithDefaults(given, R"({"original_max_position_embeddings": 4096})");
  for (const char* block : {"rope_scaling", "rope_parameters"}) {
    const auto settings = config.find(block);
    if (settings == config.end() || !settings->is_object()) continue;
    settings->erase("original_max_position_embeddings");
    for (const char* key : {"type", "rope_type"}) {
      const auto type = settings->find(key);
      if (type != settings->end() && (*type == "su" || *type == "yarn")) {
        *type = "longrope";
      }
    }
  }
  return config;
}

}  // namespace

absl::StatusOr<ModelSpec> ReadPhi3(const io::Json& config) {
  ABSL_RETURN_IF_ERROR(
      RefuseIfSet(config, "resid_pdrop", "adds dropout to each branch"));
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec,
                        ReadLlamaLike(WithUsualRope(config),
                                      {.class_prefix = "Phi3",
                                       .max_positions = 4096,
                                       .pad_token_id = 32000,
                                       .epsilon = 1e-5,
                                       .rope = RopeSupport::kPartialHeads}));
  ABSL_ASSIGN_OR_RETURN(const int64_t window, ReadWindow(config, 0));
  for (LayerSpec& layer : spec.layers) {
    layer.Get<AttentionSpec>().window = window;
    layer.Get<AttentionSpec>().fused = true;
    layer.Get<MlpSpec>().gate_name = "";
    layer.Get<MlpSpec>().up_name = "gate_up_proj";
  }
  return spec;
}

absl::StatusOr<GgufLayout> Phi3Gguf(const ModelSpec& spec) {
  return LlamaLikeGguf(
      spec,
      {.architecture = "phi3", .long_rope = true, .heads_fill_width = true});
}

}  // namespace temper::models
