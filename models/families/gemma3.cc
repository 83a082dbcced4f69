// Gemma 3: norms on both sides of each branch, and five layers with a sliding
// window for each one without.

#include <cmath>
#include <cstdint>
#include <string>

#include "models/families/families.h"
#include "models/families/gguf.h"
#include "nlohmann/json.hpp"

namespace temper::models {

absl::StatusOr<ModelSpec> ReadGemmaLike(const io::Json& config,
                                        const std::string& class_prefix,
                                        bool offset_norms) {
  ABSL_ASSIGN_OR_RETURN(
      ModelSpec spec,
      ReadLlamaLike(WithDefaults(config, R"({"hidden_size": 2304,
                        "intermediate_size": 9216, "num_attention_heads": 8})"),
                    {.class_prefix = class_prefix,
                     .num_kv_heads = 4,
                     .head_dim = 256,
                     .max_positions = 131072,
                     .pad_token_id = 0,
                     .tied = true,
                     .reads_attention_bias = true,
                     .activation_key = "hidden_activation",
                     .activation = kernels::Gate::kGeluTanh,
                     .rope = RopeSupport::kByLayerType,
                     .has_classifier = false}));
  spec.embedding_scale = static_cast<float>(std::sqrt(spec.hidden_size));
  ABSL_ASSIGN_OR_RETURN(const double cap,
                        io::GetOr(config, "final_logit_softcapping", 0.0));
  spec.logit_cap = static_cast<float>(std::abs(cap));
  spec.final_norm.offset = offset_norms;
  const NormSpec& norm = spec.final_norm;
  for (LayerSpec& layer : spec.layers) {
    layer.Get<AttentionSpec>().qk_norm = norm;
    layer.branches[0].pre_norm = norm.Named("input_layernorm");
    layer.branches[0].post_norm = norm.Named("post_attention_layernorm");
    layer.branches[1].pre_norm = norm.Named("pre_feedforward_layernorm");
    layer.branches[1].post_norm = norm.Named("post_feedforward_layernorm");
  }
  return spec;
}

absl::StatusOr<ModelSpec> ReadGemma3(const io::Json& config) {
  ABSL_RETURN_IF_ERROR(RefuseIfSet(config, "use_bidirectional_attention",
                                   "lets tokens see later ones"));
  ABSL_RETURN_IF_ERROR(RefuseIfSet(config, "attn_logit_softcapping",
                                   "caps the attention scores"));
  ABSL_ASSIGN_OR_RETURN(
      ModelSpec spec,
      ReadGemmaLike(WithDefaults(config, R"({"vocab_size": 262208,
                                             "num_hidden_layers": 26})"),
                    "Gemma3", /*offset_norms=*/true));
  spec.score_class = "Gemma3TextForSequenceClassification";

  ABSL_ASSIGN_OR_RETURN(const int64_t scalar,
                        ReadSize(config, "query_pre_attn_scalar", 256));
  for (LayerSpec& layer : spec.layers) {
    layer.Get<AttentionSpec>().scale = 1 / std::sqrt(scalar);
  }
  ABSL_ASSIGN_OR_RETURN(const int64_t window,
                        ReadSize(config, "sliding_window", 4096));
  ABSL_ASSIGN_OR_RETURN(const int64_t period,
                        ReadSize(config, "sliding_window_pattern", 6));
  ABSL_RETURN_IF_ERROR(SetWindows(
      config, window, [&](int64_t i) { return (i + 1) % period != 0; }, spec));
  ABSL_ASSIGN_OR_RETURN(const double local_theta,
                        io::GetOr(config, "rope_local_base_freq", 1e4));
  ABSL_RETURN_IF_ERROR(SetRopeByLayerType(config, 1e6, local_theta, spec));
  return spec;
}

absl::StatusOr<GgufLayout> GemmaLikeGguf(const ModelSpec& spec,
                                         const GgufTraits& traits) {
  ABSL_ASSIGN_OR_RETURN(GgufLayout layout, LlamaLikeGguf(spec, traits));
  layout.keys["final_logit_softcapping"] = spec.logit_cap;
  for (const LayerSpec& layer : spec.layers) {
    const auto* attention = FindComponent<AttentionSpec>(layer);
    if (!attention->rope) continue;
    // llama.cpp would give the amplitude to the layers with a window too.
    if (attention->rope->amplitude != 1) {
      return Refuse(
          "rope_type is yarn or longrope, which llama.cpp's %s cannot keep to "
          "one type of layer.",
          traits.architecture);
    }
    if (attention->window == 0) continue;
    ABSL_ASSIGN_OR_RETURN(
        layout.keys["rope.freq_base_swa"],
        UnscaledRopeBase(*attention->rope, "sliding_attention"));
    // Ollama's name for it.
    layout.keys["rope.local.freq_base"] = layout.keys["rope.freq_base_swa"];
  }
  return layout;
}

absl::StatusOr<GgufLayout> Gemma3Gguf(const ModelSpec& spec) {
  ABSL_ASSIGN_OR_RETURN(
      GgufLayout layout,
      GemmaLikeGguf(spec, {.architecture = "gemma3", .windows = true}));
  ABSL_RETURN_IF_ERROR(SetGgufWindows(spec, layout).status());
  // llama.cpp has no key for query_pre_attn_scalar. It knows that of Gemma 3
  // 27B by the number of layers, and otherwise takes the size of a head. The
  // queries' norm makes up any difference.
  const auto* attention = FindComponent<AttentionSpec>(spec);
  const int64_t assumed = spec.layers.size() == 62
                              ? spec.hidden_size / attention->num_heads
                              : attention->head_dim;
  layout.targets["self_attn.q_norm.weight"][0].scale =
      static_cast<float>(attention->scale.value_or(1) * std::sqrt(assumed));
  return layout;
}

}  // namespace temper::models
