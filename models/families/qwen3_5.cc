// Qwen3.5 and Qwen3.6: most layers are gated delta nets, and the rest
// attend with an output gate and RoPE on a part of each head. The mixtures of
// experts have a shared expert too.

#include <cstdint>
#include <vector>

#include "models/families/families.h"
#include "models/families/gguf.h"
#include "nlohmann/json.hpp"

namespace temper::models {
namespace {

absl::StatusOr<DeltaNetSpec> ReadDeltaNet(const io::Json& config,
                                          float epsilon) {
  constexpr int64_t kMost = 4096;
  DeltaNetSpec net{.class_name = "Qwen3_5GatedDeltaNet",
                   .norm = {"norm", "Qwen3_5RMSNormGated", epsilon}};
  ABSL_ASSIGN_OR_RETURN(net.key_heads,
                        ReadSize(config, "linear_num_key_heads", 16, kMost));
  ABSL_ASSIGN_OR_RETURN(net.value_heads,
                        ReadSize(config, "linear_num_value_heads", 32, kMost));
  ABSL_ASSIGN_OR_RETURN(net.key_dim,
                        ReadSize(config, "linear_key_head_dim", 128, kMost));
  ABSL_ASSIGN_OR_RETURN(net.value_dim,
                        ReadSize(config, "linear_value_head_dim", 128, kMost));
  ABSL_ASSIGN_OR_RETURN(net.taps,
                        ReadSize(config, "linear_conv_kernel_dim", 4, kMost));
  if (net.value_heads % net.key_heads == 0) return net;
  return Refuse(
      "linear_num_value_heads (%d) is not a multiple of linear_num_key_heads "
      "(%d).",
      net.value_heads, net.key_heads);
}

absl::StatusOr<ModelSpec> Read(const io::Json& given, const char* prefix,
                               int64_t num_kv_heads) {
  io::Json config = given;
  if (!ReadRopeSetting(config, "partial_rotary_factor").ok()) {
    config = WithDefaults(given, R"({"partial_rotary_factor": 0.25})");
  }
  ABSL_ASSIGN_OR_RETURN(
      ModelSpec spec, ReadLlamaLike(config, {.class_prefix = prefix,
                                             .num_kv_heads = num_kv_heads,
                                             .head_dim = 256,
                                             .max_positions = 32768,
                                             .reads_attention_bias = true,
                                             .rope = RopeSupport::kPartialHeads,
                                             .has_classifier = false}));
  spec.final_norm.offset = true;
  // Transformers saves the text model under the multimodal model's names.
  spec.files.renamed = {{"model", "model.language_model"}};
  // A layer for speculative decoding, which training does not use.
  spec.files.unused = {"mtp"};

  ABSL_ASSIGN_OR_RETURN(const DeltaNetSpec delta_net,
                        ReadDeltaNet(config, spec.final_norm.epsilon));
  ABSL_ASSIGN_OR_RETURN(const int64_t interval,
                        ReadSize(config, "full_attention_interval", 4));
  ABSL_ASSIGN_OR_RETURN(
      const std::vector<bool> linear,
      ReadLayerTypes(config, "linear_attention", std::ssize(spec.layers),
                     [&](int64_t i) { return (i + 1) % interval != 0; }));
  for (size_t i = 0; i < spec.layers.size(); ++i) {
    LayerSpec& layer = spec.layers[i];
    layer.Get<AttentionSpec>().qk_norm = spec.final_norm;
    layer.Get<AttentionSpec>().output_gate = true;
    layer.branches[0].pre_norm = spec.final_norm.Named("input_layernorm");
    layer.branches[1].pre_norm =
        spec.final_norm.Named("post_attention_layernorm");
    if (linear[i]) layer.branches[0].component = delta_net;
  }
  return spec;
}

// Transformers keeps a key head's value heads together, and llama.cpp lists the
// first of each key head, then the second, and so on. Returns the indices in
// that order, for heads of `size` that come after `before` other elements.
std::vector<int64_t> ValueOrder(const DeltaNetSpec& net, int64_t size,
                                int64_t before = 0) {
  const int64_t group = net.value_heads / net.key_heads;
  std::vector<int64_t> order = Indices(0, before);
  for (int64_t i = 0; i < net.value_heads; ++i) {
    const int64_t head = i % net.key_heads * group + i / net.key_heads;
    for (int64_t j = 0; j < size; ++j)
      order.push_back(before + head * size + j);
  }
  return order;
}

absl::Status AddGgufDeltaNet(const DeltaNetSpec& net, GgufLayout& layout) {
  if (net.key_dim != net.value_dim) {
    return Refuse(
        "linear_key_head_dim is %d and linear_value_head_dim is %d, but "
        "llama.cpp's %s needs them equal.",
        net.key_dim, net.value_dim, layout.architecture);
  }
  layout.keys["ssm.conv_kernel"] = net.taps;
  layout.keys["ssm.state_size"] = net.key_dim;
  layout.keys["ssm.group_count"] = net.key_heads;
  layout.keys["ssm.time_step_rank"] = net.value_heads;
  layout.keys["ssm.inner_size"] = net.value_heads * net.value_dim;
  const auto heads = ValueOrder(net, 1);
  const auto values = ValueOrder(net, net.value_dim);
  const auto qkv =
      ValueOrder(net, net.value_dim, 2 * net.key_heads * net.key_dim);
  layout.targets.insert({
      {"linear_attn.in_proj_qkv.weight", {{"attn_qkv.weight", qkv}}},
      {"linear_attn.conv1d.weight", {{"ssm_conv1d.weight", qkv}}},
      {"linear_attn.in_proj_z.weight", {{"attn_gate.weight", values}}},
      {"linear_attn.in_proj_a.weight", {{"ssm_alpha.weight", heads}}},
      {"linear_attn.in_proj_b.weight", {{"ssm_beta.weight", heads}}},
      {"linear_attn.dt_bias", {{"ssm_dt.bias", heads}}},
      {"linear_attn.A_log",
       {{.name = "ssm_a", .rows = heads, .negative_exp = true}}},
      {"linear_attn.out_proj.weight",
       {{.name = "ssm_out.weight", .columns = values}}},
  });
  layout.Name("linear_attn.norm", "ssm_norm");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ModelSpec> ReadQwen35(const io::Json& config) {
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec, Read(config, "Qwen3_5", 4));
  spec.score_class = "Qwen3_5TextForSequenceClassification";
  return spec;
}

absl::StatusOr<ModelSpec> ReadQwen35Moe(const io::Json& given) {
  io::Json config = given;
  ABSL_ASSIGN_OR_RETURN(
      config["intermediate_size"],
      ReadSize(given, "shared_expert_intermediate_size", 512));
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec, Read(config, "Qwen3_5Moe", 2));
  MlpSpec shared = spec.layers[0].Get<MlpSpec>();
  shared.name = "shared_expert";
  ABSL_ASSIGN_OR_RETURN(
      const ExpertsSpec experts,
      ReadExperts(config, spec,
                  {.count = 256,
                   .top_k = 8,
                   .intermediate_size = 512,
                   .matrix_names = {"gate_proj", "up_proj", "down_proj"},
                   .shared = shared,
                   .shared_gate = true},
                  "moe_intermediate_size"));
  for (LayerSpec& layer : spec.layers) layer.branches[1].component = experts;
  return spec;
}

absl::StatusOr<GgufLayout> Qwen35Gguf(const ModelSpec& spec) {
  const auto* experts = FindComponent<ExpertsSpec>(spec);
  ABSL_ASSIGN_OR_RETURN(
      GgufLayout layout,
      LlamaLikeGguf(spec, {.architecture = experts ? "qwen35moe" : "qwen35"}));
  std::vector<bool> attends;
  attends.reserve(spec.layers.size());
  for (const LayerSpec& layer : spec.layers) {
    attends.push_back(FindComponent<AttentionSpec>(layer) != nullptr);
  }
  const int64_t interval = PeriodOf(attends);
  if (interval < 2) {
    return Refuse(
        "layer_types must have full_attention in every Nth layer, and "
        "linear_attention between, for llama.cpp's %s.",
        layout.architecture);
  }
  layout.keys["full_attention_interval"] = interval;
  ABSL_RETURN_IF_ERROR(
      AddGgufDeltaNet(*FindComponent<DeltaNetSpec>(spec), layout));
  // A text token has the same position on RoPE's first three axes, and 0 on the
  // fourth. So any sections will do that leave no pair to the fourth.
  const auto third = static_cast<int32_t>(
      (std::get<int64_t>(layout.keys["rope.dimension_count"]) / 2 + 2) / 3);
  layout.keys["rope.dimension_sections"] =
      std::vector<int32_t>{third, third, third, 0};
  layout.Name("post_attention_layernorm", "post_attention_norm");
  if (experts == nullptr || !experts->shared) return layout;
  layout.keys["expert_shared_feed_forward_length"] =
      experts->shared->intermediate_size;
  for (const std::string part : {"gate", "up", "down"}) {
    layout.Name("mlp.shared_expert." + part + "_proj",
                "ffn_" + part + "_shexp");
  }
  layout.Name("mlp.shared_expert_gate", "ffn_gate_inp_shexp");
  return layout;
}

}  // namespace temper::models
