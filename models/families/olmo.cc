// OLMo 2: Llama with its norms after the branches, and one norm across all the
// heads of the queries and of the keys. OLMo 3 adds sliding windows.

#include <cstdint>

#include "models/families/families.h"
#include "models/families/gguf.h"

namespace temper::models {
namespace {

absl::StatusOr<ModelSpec> ReadOlmo(const io::Json& config, const char* prefix,
                                   RopeSupport rope) {
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec,
                        ReadLlamaLike(config, {.class_prefix = prefix,
                                               .pad_token_id = 1,
                                               .reads_attention_bias = true,
                                               .epsilon = 1e-5,
                                               .rope = rope}));
  const NormSpec& norm = spec.final_norm;
  for (LayerSpec& layer : spec.layers) {
    layer.Get<AttentionSpec>().qk_norm = norm;
    layer.Get<AttentionSpec>().norm_across_heads = true;
    for (BranchSpec& branch : layer.branches) branch.pre_norm.reset();
    layer.branches[0].post_norm = norm.Named("post_attention_layernorm");
    layer.branches[1].post_norm = norm.Named("post_feedforward_layernorm");
  }
  return spec;
}

}  // namespace

absl::StatusOr<ModelSpec> ReadOlmo2(const io::Json& config) {
  return ReadOlmo(config, "Olmo2", RopeSupport::kWholeHeads);
}

absl::StatusOr<ModelSpec> ReadOlmo3(const io::Json& config) {
  constexpr double kTheta = 5e5;
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec,
                        ReadOlmo(config, "Olmo3", RopeSupport::kByLayerType));
  ABSL_ASSIGN_OR_RETURN(const int64_t window,
                        ReadSize(config, "sliding_window", 4096));
  ABSL_RETURN_IF_ERROR(SetWindows(
      config, window, [](int64_t i) { return (i + 1) % 4 != 0; }, spec));
  ABSL_RETURN_IF_ERROR(SetRopeByLayerType(config, kTheta, kTheta, spec));
  return spec;
}

absl::StatusOr<GgufLayout> OlmoGguf(const ModelSpec& spec) {
  ABSL_ASSIGN_OR_RETURN(GgufLayout layout,
                        LlamaLikeGguf(spec, {.architecture = "olmo2",
                                             .heads_fill_width = true,
                                             .windows = true}));
  layout.needs_head = true;
  for (const std::string part : {"q", "k", "v"}) {
    layout.targets.erase("self_attn." + part + "_proj.bias");
  }
  ABSL_ASSIGN_OR_RETURN(const AttentionSpec* sliding,
                        SetGgufWindows(spec, layout));
  if (sliding == nullptr || !sliding->rope) return layout;
  ABSL_ASSIGN_OR_RETURN(const double base,
                        UnscaledRopeBase(*sliding->rope, "sliding_attention"));
  if (base == std::get<double>(layout.keys["rope.freq_base"])) return layout;
  return Refuse(
      "rope_theta differs between the types of layer, but llama.cpp's olmo2 "
      "has only one.");
}

}  // namespace temper::models
