// LFM2: most layers have a gated short convolution in place of attention.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "models/families/families.h"
#include "models/families/gguf.h"
#include "nlohmann/json.hpp"

namespace temper::models {
namespace {

// The MLP's real width is derived from the one in the config.
absl::StatusOr<int64_t> ReadMlpWidth(const io::Json& config, int64_t nominal) {
  ABSL_ASSIGN_OR_RETURN(int64_t width,
                        ReadSize(config, "block_ff_dim", nominal));
  ABSL_ASSIGN_OR_RETURN(const bool adjust,
                        io::GetOr(config, "block_auto_adjust_ff_dim", true));
  if (!adjust) return width;
  ABSL_ASSIGN_OR_RETURN(const double factor,
                        io::GetOr(config, "block_ffn_dim_multiplier", 1.0));
  ABSL_ASSIGN_OR_RETURN(const int64_t multiple,
                        ReadSize(config, "block_multiple_of", 256));
  width = 2 * width / 3;
  const double scaled = factor * static_cast<double>(width);
  if (scaled < 1 || scaled > 1 << 26) {
    return Refuse("block_ffn_dim_multiplier is %g, which gives an MLP of %g.",
                  factor, scaled);
  }
  return (static_cast<int64_t>(scaled) + multiple - 1) / multiple * multiple;
}

absl::StatusOr<std::vector<bool>> ReadConvLayers(const io::Json& config,
                                                 int64_t layers) {
  const bool listed = io::Find(config, "full_attn_idxs") != nullptr;
  ABSL_ASSIGN_OR_RETURN(
      const auto attending,
      io::GetOr<std::vector<int64_t>>(config, "full_attn_idxs", {}));
  return ReadLayerTypes(config, "conv", layers, [&](int64_t i) {
    return listed && std::ranges::count(attending, i) == 0;
  });
}

}  // namespace

absl::StatusOr<ModelSpec> ReadLfm2(const io::Json& config) {
  ABSL_ASSIGN_OR_RETURN(
      ModelSpec spec,
      ReadLlamaLike(WithDefaults(config, R"({"intermediate_size": 12288})"),
                    {.class_prefix = "Lfm2",
                     .num_kv_heads = 8,
                     .max_positions = 128000,
                     .rope_theta = 1e6,
                     .pad_token_id = 0,
                     .tied = true,
                     .epsilon = 1e-5,
                     .epsilon_key = "norm_eps",
                     .has_classifier = false}));
  ABSL_ASSIGN_OR_RETURN(spec.tied,
                        io::GetOr(config, "tie_embedding", spec.tied));
  spec.final_norm.name = "embedding_norm";
  const NormSpec& norm = spec.final_norm;

  MlpSpec mlp{.name = "feed_forward",
              .class_name = "Lfm2MLP",
              .gate_name = "w1",
              .up_name = "w3",
              .down_name = "w2"};
  ABSL_ASSIGN_OR_RETURN(
      mlp.intermediate_size,
      ReadMlpWidth(config, spec.layers[0].Get<MlpSpec>().intermediate_size));
  AttentionSpec attention = spec.layers[0].Get<AttentionSpec>();
  attention.qk_norm = norm.Named("layernorm");
  attention.output_name = "out_proj";
  ShortConvSpec conv{.class_name = "Lfm2ShortConv"};
  ABSL_ASSIGN_OR_RETURN(conv.taps, ReadSize(config, "conv_L_cache", 3, 4096));
  ABSL_ASSIGN_OR_RETURN(conv.bias, io::GetOr(config, "conv_bias", false));

  ABSL_ASSIGN_OR_RETURN(const std::vector<bool> convolves,
                        ReadConvLayers(config, std::ssize(spec.layers)));
  for (size_t i = 0; i < spec.layers.size(); ++i) {
    spec.layers[i].branches = {{norm.Named("operator_norm"), attention},
                               {norm.Named("ffn_norm"), mlp}};
    if (convolves[i]) spec.layers[i].branches[0].component = conv;
  }
  return spec;
}

absl::StatusOr<GgufLayout> Lfm2Gguf(const ModelSpec& spec) {
  ABSL_ASSIGN_OR_RETURN(
      GgufLayout layout,
      LlamaLikeGguf(spec, {.architecture = "lfm2", .heads_fill_width = true}));
  // llama.cpp takes a layer without key heads for a convolution.
  std::vector<int32_t> kv_heads;
  for (const LayerSpec& layer : spec.layers) {
    const auto* attention = FindComponent<AttentionSpec>(layer);
    kv_heads.push_back(
        static_cast<int32_t>(attention ? attention->num_kv_heads : 0));
  }
  layout.keys["attention.head_count_kv"] = kv_heads;
  const auto* conv = FindComponent<ShortConvSpec>(spec);
  layout.keys["shortconv.l_cache"] = conv ? conv->taps : int64_t{3};
  layout.Name("embedding_norm", "token_embd_norm");
  for (const std::string part : {"conv", "in_proj", "out_proj"}) {
    layout.Name("conv." + part, "shortconv." + part);
  }
  return layout;
}

}  // namespace temper::models
