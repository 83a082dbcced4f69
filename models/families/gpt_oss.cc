// gpt-oss: experts with biases and a clamped gate, attention sinks, and a short
// window in every other layer.

#include <cstdint>

#include "models/families/families.h"
#include "models/families/gguf.h"
#include "nlohmann/json.hpp"

namespace temper::models {

absl::StatusOr<ModelSpec> ReadGptOss(const io::Json& given) {
  io::Json config = WithDefaults(given, R"({"attention_bias": true})");
  if (io::Find(config, "rope_scaling") == nullptr) {
    config = WithDefaults(config, R"({"rope_parameters": {"rope_type": "yarn",
        "factor": 32, "truncate": false,
        "original_max_position_embeddings": 4096}})");
  }
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec,
                        ReadLlamaLike(config, {.class_prefix = "GptOss",
                                               .num_kv_heads = 8,
                                               .head_dim = 64,
                                               .max_positions = 131072,
                                               .rope_theta = 150000,
                                               .reads_attention_bias = true,
                                               .epsilon = 1e-5}));
  ABSL_ASSIGN_OR_RETURN(const double limit,
                        io::GetOr(config, "swiglu_limit", 7.0));
  ABSL_ASSIGN_OR_RETURN(const double alpha,
                        io::GetOr(config, "swiglu_alpha", 1.702));
  if (limit <= 0)
    return Refuse("swiglu_limit is %g, but must be positive.", limit);
  const kernels::ClampedGate gate{static_cast<float>(limit),
                                  static_cast<float>(alpha)};
  ABSL_ASSIGN_OR_RETURN(
      const ExpertsSpec experts,
      ReadExperts(
          config, spec,
          {.router_name = "router", .count = 128, .top_k = 4, .clamped = gate},
          "intermediate_size"));
  ABSL_ASSIGN_OR_RETURN(const int64_t window, ReadWindow(config, 128));
  ABSL_RETURN_IF_ERROR(
      SetWindows(config, window, [](int64_t i) { return i % 2 == 0; }, spec));
  for (LayerSpec& layer : spec.layers) {
    layer.Get<AttentionSpec>().sinks = true;
    layer.branches[1].component = experts;
  }
  return spec;
}

absl::StatusOr<GgufLayout> GptOssGguf(const ModelSpec& spec) {
  const auto* experts = FindComponent<ExpertsSpec>(spec);
  const kernels::ClampedGate gate =
      experts->clamped.value_or(kernels::ClampedGate());
  if (gate.limit != 7 || gate.alpha != 1.702F) {
    return Refuse(
        "swiglu_limit and swiglu_alpha are %g and %g, but llama.cpp's gpt-oss "
        "has 7 and 1.702.",
        gate.limit, gate.alpha);
  }
  if (!FindComponent<AttentionSpec>(spec)->output_bias) {
    return Refuse("attention_bias is false, but llama.cpp's gpt-oss needs it.");
  }
  ABSL_ASSIGN_OR_RETURN(GgufLayout layout,
                        LlamaLikeGguf(spec, {.architecture = "gpt-oss",
                                             .all_biases = true,
                                             .windows = true}));
  ABSL_ASSIGN_OR_RETURN(const AttentionSpec* sliding,
                        SetGgufWindows(spec, layout));
  if (sliding == nullptr) {
    return Refuse(
        "no layer has a sliding_window, which llama.cpp's gpt-oss needs.");
  }
  layout.needs_head = true;
  layout.Name("post_attention_layernorm", "post_attention_norm");
  layout.targets["self_attn.sinks"] = {{"attn_sinks.weight"}};
  // The gates' outputs alternate with the others.
  const std::vector<int64_t> gates = Indices(0, experts->intermediate_size, 2);
  const std::vector<int64_t> ups = Indices(1, experts->intermediate_size, 2);
  layout.targets["mlp.experts.gate_up_proj.weight"] = {
      {"ffn_gate_exps.weight", gates}, {"ffn_up_exps.weight", ups}};
  layout.targets["mlp.experts.gate_up_proj_bias"] = {
      {.name = "ffn_gate_exps.bias", .columns = gates},
      {.name = "ffn_up_exps.bias", .columns = ups}};
  layout.targets["mlp.experts.down_proj_bias"] = {{"ffn_down_exps.bias"}};
  return layout;
}

}  // namespace temper::models
