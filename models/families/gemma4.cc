// Gemma 4: Gemma with wider heads in the layers without a window. The
// small models add an embedding for each layer, and their last layers reuse
// earlier keys and values. One model has experts beside its MLPs.

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "models/families/families.h"
#include "models/families/gguf.h"
#include "nlohmann/json.hpp"

namespace temper::models {
namespace {

using io::Json;

// Takes a layer's `head_dim` and `num_key_value_heads` from the keys given.
absl::Status ReadHeads(const Json& config, const char* size_key,
                       const char* count_key, AttentionSpec& a) {
  ABSL_ASSIGN_OR_RETURN(a.head_dim,
                        ReadSize(config, size_key, a.head_dim, 4096));
  ABSL_ASSIGN_OR_RETURN(a.num_kv_heads,
                        ReadSize(config, count_key, a.num_kv_heads));
  if (a.head_dim % 2 == 0 && a.num_heads % a.num_kv_heads == 0) {
    return absl::OkStatus();
  }
  return Refuse("%s (%d) must be even, and %s (%d) must divide the %d heads.",
                size_key, a.head_dim, count_key, a.num_kv_heads, a.num_heads);
}

// Transformers now writes what the `global_` keys said as `per_layer_config`.
absl::Status ReadOverrides(const Json& overrides, ModelSpec& spec) {
  for (const auto& [index, own] : overrides.items()) {
    size_t layer = 0;
    if (!absl::SimpleAtoi(index, &layer) || layer >= spec.layers.size()) {
      return Refuse("'%s' is not the number of a layer.", index);
    }
    for (const auto& [key, value] : own.items()) {
      if (key == "head_dim" || key == "num_key_value_heads") continue;
      return Refuse("%s cannot differ between layers.", key);
    }
    ABSL_RETURN_IF_ERROR(ReadHeads(own, "head_dim", "num_key_value_heads",
                                   spec.layers[layer].Get<AttentionSpec>()));
  }
  return absl::OkStatus();
}

absl::Status ReadAttention(const Json& config, ModelSpec& spec) {
  ABSL_ASSIGN_OR_RETURN(const int64_t window,
                        ReadSize(config, "sliding_window"));
  ABSL_RETURN_IF_ERROR(SetWindows(
      config, window, [](int64_t i) { return (i + 1) % 6 != 0; }, spec));
  spec.layers.back().Get<AttentionSpec>().window = 0;
  ABSL_ASSIGN_OR_RETURN(const bool k_is_v,
                        io::GetOr(config, "attention_k_eq_v", false));
  for (LayerSpec& layer : spec.layers) {
    auto& attention = layer.Get<AttentionSpec>();
    attention.scale = 1;
    attention.value_norm = true;
    attention.values_from_keys = k_is_v && attention.window == 0;
    if (attention.window > 0 || config.contains("per_layer_config")) continue;
    ABSL_RETURN_IF_ERROR(
        ReadHeads(config, "global_head_dim",
                  k_is_v ? "num_global_key_value_heads" : "num_key_value_heads",
                  attention));
  }
  if (const Json* overrides = io::Find(config, "per_layer_config")) {
    ABSL_RETURN_IF_ERROR(
        At("per_layer_config", ReadOverrides(*overrides, spec)));
  }
  return SetRopeByLayerType(config, 1e6, 1e4, spec);
}

absl::Status ReadSharedLayers(const Json& config, ModelSpec& spec) {
  ABSL_ASSIGN_OR_RETURN(const int64_t count,
                        io::GetOr<int64_t>(config, "num_kv_shared_layers", 0));
  ABSL_ASSIGN_OR_RETURN(const bool double_width,
                        io::GetOr(config, "use_double_wide_mlp", false));
  // The windows, head sizes and head counts that later layers still wait for.
  std::set<std::array<int64_t, 3>> wanted;
  for (int64_t i = std::ssize(spec.layers); i-- > 0;) {
    auto& a = spec.layers[i].Get<AttentionSpec>();
    const std::array kind = {a.window, a.head_dim, a.num_kv_heads};
    if (std::ssize(spec.layers) - i > count) {
      if (wanted.erase(kind) > 0) a.kv_source = KvSource::kShares;
      // Only the last layer of a type can share.
      if (std::ranges::any_of(wanted, [&](const auto& other) {
            return other[0] == a.window;
          })) {
        break;
      }
      continue;
    }
    wanted.insert(kind);
    a.kv_source = KvSource::kReuses;
    if (double_width) spec.layers[i].Get<MlpSpec>().intermediate_size *= 2;
    for (const char* name : {"k_proj", "v_proj", "k_norm"}) {
      spec.files.unused.push_back(
          absl::StrCat("model.layers.", i, ".self_attn.", name));
    }
  }
  if (wanted.empty()) return absl::OkStatus();
  return Refuse(
      "num_kv_shared_layers is %d, which leaves some layers without an earlier "
      "layer of the same type and size to take their keys from.",
      count);
}

absl::Status ReadPerLayerInputs(const Json& config, ModelSpec& spec) {
  if (config["hidden_size_per_layer_input"] == 0) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(
      spec.per_layer_size,
      ReadSize(config, "hidden_size_per_layer_input", 0, 1 << 14));
  ABSL_ASSIGN_OR_RETURN(spec.per_layer_vocab_size,
                        ReadSize(config, "vocab_size_per_layer_input", 262144));
  if (spec.per_layer_vocab_size < spec.vocab_size) {
    return Refuse(
        "the vocabulary has %d tokens, but vocab_size_per_layer_input is %d. "
        "Per-layer embeddings cannot grow, so use the tokenizer's unused "
        "tokens instead of new ones.",
        spec.vocab_size, spec.per_layer_vocab_size);
  }
  for (int64_t i = 0; i < std::ssize(spec.layers); ++i) {
    spec.layers[i].branches.push_back(
        {.component = PerLayerInputSpec{i},
         .post_norm = spec.final_norm.Named("post_per_layer_input_norm")});
  }
  return absl::OkStatus();
}

absl::Status ReadMixture(const Json& config, ModelSpec& spec) {
  ABSL_ASSIGN_OR_RETURN(const bool enabled,
                        io::GetOr(config, "enable_moe_block", false));
  if (!enabled) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(ExpertsSpec experts,
                        ReadExperts(config, spec,
                                    {.name = "",
                                     .router_name = "router",
                                     .gate = kernels::Gate::kGeluTanh,
                                     .norm = spec.final_norm},
                                    "moe_intermediate_size", "top_k_experts"));
  for (LayerSpec& layer : spec.layers) {
    experts.shared = layer.Get<MlpSpec>();
    layer.branches[1].pre_norm.reset();
    layer.branches[1].component = experts;
  }
  return absl::OkStatus();
}

absl::StatusOr<ModelSpec> Read(const Json& given, const std::string& name) {
  const Json config = WithDefaults(given, R"({"vocab_size": 262144,
      "num_hidden_layers": 30, "sliding_window": 512, "global_head_dim": 512,
      "hidden_size_per_layer_input": 256, "rope_parameters": {"full_attention":
          {"rope_type": "proportional", "partial_rotary_factor": 0.25}}})");
  if (const Json* sight = io::Find(config, "use_bidirectional_attention");
      sight != nullptr && *sight != "vision") {
    ABSL_RETURN_IF_ERROR(RefuseIfSet(config, "use_bidirectional_attention",
                                     "lets text see later tokens"));
  }
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec, ReadGemmaLike(config, name + "Text",
                                                      /*offset_norms=*/false));
  spec.token_class = name + "ForCausalLM";
  for (LayerSpec& layer : spec.layers) layer.scaled = true;
  ABSL_RETURN_IF_ERROR(ReadAttention(config, spec));
  ABSL_RETURN_IF_ERROR(ReadSharedLayers(config, spec));
  ABSL_RETURN_IF_ERROR(ReadPerLayerInputs(config, spec));
  ABSL_RETURN_IF_ERROR(ReadMixture(config, spec));
  return spec;
}

// Sets the keys that differ between layers.
absl::Status SetGgufLayers(const ModelSpec& spec, GgufLayout& layout) {
  std::vector<bool> sliding;
  std::vector<int32_t> kv_heads;
  std::vector<int32_t> widths;
  // By window.
  std::map<int64_t, int64_t> head_dims;
  for (const LayerSpec& layer : spec.layers) {
    const auto* a = FindComponent<AttentionSpec>(layer);
    if (head_dims.emplace(a->window, a->head_dim).first->second !=
        a->head_dim) {
      return Refuse(
          "per_layer_config gives layers of one type different head_dim, which "
          "llama.cpp's gemma4 cannot.");
    }
    sliding.push_back(a->window > 0);
    kv_heads.push_back(static_cast<int32_t>(a->num_kv_heads));
    const auto* experts = FindComponent<ExpertsSpec>(layer);
    const MlpSpec& mlp = experts && experts->shared
                             ? *experts->shared
                             : *FindComponent<MlpSpec>(layer);
    widths.push_back(static_cast<int32_t>(mlp.intermediate_size));
  }
  const auto [window, head_dim] = *head_dims.rbegin();
  if (window == 0) {
    return Refuse(
        "layer_types has no sliding_attention, which llama.cpp's gemma4 "
        "needs.");
  }
  layout.keys["attention.sliding_window"] = window;
  layout.keys["attention.sliding_window_pattern"] = sliding;
  layout.keys["attention.head_count_kv"] = kv_heads;
  layout.keys["attention.key_length_swa"] = head_dim;
  layout.keys["attention.value_length_swa"] = head_dim;
  layout.keys["rope.dimension_count_swa"] = head_dim;
  layout.keys["feed_forward_length"] = widths;
  return absl::OkStatus();
}

absl::Status SetGgufSharedLayers(const ModelSpec& spec, GgufLayout& layout) {
  std::vector<const AttentionSpec*> own;
  for (const LayerSpec& layer : spec.layers) {
    const auto* attention = FindComponent<AttentionSpec>(layer);
    if (attention->kv_source != KvSource::kReuses) own.push_back(attention);
  }
  const int64_t shared = std::ssize(spec.layers) - std::ssize(own);
  layout.keys["attention.shared_kv_layers"] = shared;
  if (shared == 0 || (own.size() >= 2 && own.back()->window == 0 &&
                      own[own.size() - 2]->window > 0)) {
    return absl::OkStatus();
  }
  return Refuse(
      "num_kv_shared_layers is %d, but llama.cpp's gemma4 needs the two layers "
      "before those to be sliding_attention and then full_attention.",
      shared);
}

}  // namespace

absl::StatusOr<ModelSpec> ReadGemma4(const Json& config) {
  return Read(config, "Gemma4");
}

absl::StatusOr<ModelSpec> ReadGemma4Unified(const Json& given) {
  Json config = WithDefaults(given, R"({"sliding_window": 1024,
                                        "max_position_embeddings": 262144})");
  config["hidden_size_per_layer_input"] = 0;
  config["enable_moe_block"] = false;
  return Read(config, "Gemma4Unified");
}

absl::StatusOr<GgufLayout> Gemma4Gguf(const ModelSpec& spec) {
  if (FindComponent<AttentionSpec>(spec)->output_bias) {
    return Refuse("attention_bias is true, which llama.cpp's gemma4 lacks.");
  }
  ABSL_ASSIGN_OR_RETURN(GgufLayout layout,
                        GemmaLikeGguf(spec, {.architecture = "gemma4",
                                             .rope_factors = true,
                                             .windows = true}));
  ABSL_RETURN_IF_ERROR(SetGgufLayers(spec, layout));
  ABSL_RETURN_IF_ERROR(SetGgufSharedLayers(spec, layout));
  // llama.cpp needs this tensor even if it scales nothing.
  layout.constants.try_emplace(
      "rope_freqs.weight",
      std::get<int64_t>(layout.keys["rope.dimension_count"]) / 2, 1.0F);
  layout.targets["layer_scalar"] = {{"layer_output_scale.weight"}};

  if (spec.per_layer_size > 0 && spec.per_layer_vocab_size != spec.vocab_size) {
    return Refuse(
        "vocab_size_per_layer_input is %d, but llama.cpp's gemma4 needs the "
        "vocab_size, %d.",
        spec.per_layer_vocab_size, spec.vocab_size);
  }
  layout.keys["embedding_length_per_layer_input"] = spec.per_layer_size;
  layout.Name("embed_tokens_per_layer", "per_layer_token_embd");
  layout.Name("per_layer_model_projection", "per_layer_model_proj");
  layout.Name("per_layer_projection_norm", "per_layer_proj_norm");
  layout.Name("per_layer_input_gate", "inp_gate");
  layout.Name("per_layer_projection", "proj");
  layout.Name("post_per_layer_input_norm", "post_norm");

  if (FindComponent<ExpertsSpec>(spec) == nullptr) return layout;
  for (const std::string part : {"gate", "up", "down"}) {
    layout.Name("mlp." + part + "_proj", "ffn_" + part);
  }
  layout.Name("pre_feedforward_layernorm", "ffn_norm");
  layout.Name("pre_feedforward_layernorm_2", "pre_ffw_norm_2");
  layout.Name("post_feedforward_layernorm_1", "post_ffw_norm_1");
  layout.Name("post_feedforward_layernorm_2", "post_ffw_norm_2");
  layout.Name("router.proj", "ffn_gate_inp");
  layout.Name("experts.gate_up_proj", "ffn_gate_up_exps");
  layout.targets["router.scale"] = {{"ffn_gate_inp.scale"}};
  layout.targets["router.per_expert_scale"] = {{"ffn_down_exps.scale"}};
  return layout;
}

}  // namespace temper::models
