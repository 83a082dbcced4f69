// The part of a GGUF layout that Llama and its descendants share.

#include "models/families/gguf.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace temper::models {
namespace {

std::string Under(const std::string& parent, const std::string& name) {
  return parent.empty() ? name : absl::StrCat(parent, ".", name);
}

// The rows of each head in the order 0, half, 1, half + 1 and so on.
std::vector<int64_t> InterleavedRows(int64_t heads, int64_t head_dim) {
  std::vector<int64_t> rows;
  for (int64_t head = 0; head < heads; ++head) {
    for (int64_t i = 0; i < head_dim; ++i) {
      rows.push_back(head * head_dim + i / 2 + i % 2 * (head_dim / 2));
    }
  }
  return rows;
}

void AddAttention(const AttentionSpec& attention, const GgufTraits& traits,
                  GgufLayout& layout) {
  layout.keys["attention.head_count"] = attention.num_heads;
  layout.keys["attention.head_count_kv"] = attention.num_kv_heads;
  layout.keys["attention.key_length"] = attention.head_dim;
  layout.keys["attention.value_length"] = attention.head_dim;
  for (const std::string part : {"q", "k", "v", "qkv"}) {
    layout.Name("self_attn." + part + "_proj", "attn_" + part, /*bias=*/true);
  }
  layout.Name("self_attn." + attention.output_name, "attn_output",
              traits.all_biases);
  if (attention.qk_norm) {
    layout.Name("self_attn.q_" + attention.qk_norm->name, "attn_q_norm");
    layout.Name("self_attn.k_" + attention.qk_norm->name, "attn_k_norm");
  }
  if (!traits.interleaved) return;
  for (const std::string kind : {"weight", "bias"}) {
    layout.targets["self_attn.q_proj." + kind][0].rows =
        InterleavedRows(attention.num_heads, attention.head_dim);
    layout.targets["self_attn.k_proj." + kind][0].rows =
        InterleavedRows(attention.num_kv_heads, attention.head_dim);
  }
}

void AddMlp(const MlpSpec& mlp, const GgufTraits& traits, GgufLayout& layout) {
  layout.keys["feed_forward_length"] = mlp.intermediate_size;
  layout.Name(Under(mlp.name, mlp.gate_name), "ffn_gate", traits.all_biases);
  layout.Name(Under(mlp.name, mlp.up_name), "ffn_up", traits.all_biases);
  layout.Name(Under(mlp.name, mlp.down_name), "ffn_down", traits.all_biases);
}

void AddExperts(const ExpertsSpec& experts, GgufLayout& layout) {
  const int64_t size = experts.intermediate_size;
  layout.keys["expert_count"] = experts.count;
  layout.keys["expert_used_count"] = experts.top_k;
  layout.keys["expert_feed_forward_length"] = size;
  layout.keys["feed_forward_length"] = size;
  layout.Name(Under(experts.name, experts.router_name), "ffn_gate_inp",
              experts.clamped.has_value());
  const std::string path = Under(experts.name, "experts.");
  if (const auto& names = experts.matrix_names; !names.empty()) {
    layout.Name(path + names[0], "ffn_gate_exps");
    layout.Name(path + names[1], "ffn_up_exps");
    layout.Name(path + names[2], "ffn_down_exps");
    return;
  }
  layout.targets[path + "gate_up_proj.weight"] = {
      {"ffn_gate_exps.weight", Indices(0, size)},
      {"ffn_up_exps.weight", Indices(size, size)}};
  layout.Name(path + "down_proj", "ffn_down_exps");
}

void AddNorms(const ModelSpec& spec, GgufLayout& layout) {
  layout.keys["attention.layer_norm_rms_epsilon"] = spec.final_norm.epsilon;
  layout.Name(spec.final_norm.name, "output_norm");
  const std::vector<BranchSpec>& branches = spec.layers[0].branches;
  for (const auto& [norm, name] :
       {std::pair(branches[0].pre_norm, "attn_norm"),
        std::pair(branches[0].post_norm, "post_attention_norm"),
        std::pair(branches[1].pre_norm, "ffn_norm"),
        std::pair(branches[1].post_norm, "post_ffw_norm")}) {
    if (norm) layout.Name(norm->name, name);
  }
}

}  // namespace

void GgufLayout::Name(const std::string& module, const std::string& name,
                      bool bias) {
  targets[module + ".weight"] = {{name + ".weight"}};
  if (bias) targets[module + ".bias"] = {{name + ".bias"}};
}

absl::StatusOr<GgufLayout> LlamaLikeGguf(const ModelSpec& spec,
                                         const GgufTraits& traits) {
  const AttentionSpec* main = nullptr;
  for (const LayerSpec& layer : spec.layers) {
    const auto* attention = FindComponent<AttentionSpec>(layer);
    if (attention == nullptr) continue;
    if (!traits.windows && attention->window > 0 &&
        attention->window < spec.max_positions) {
      return Refuse(
          "sliding_window is %d, which llama.cpp's %s ignores. To export the "
          "model for contexts within the window, set max_position_embeddings "
          "to %d in a copy of its folder.",
          attention->window, traits.architecture, attention->window);
    }
    if (attention->rope &&
        (main == nullptr || (main->window > 0 && attention->window == 0))) {
      main = attention;
    }
  }
  if (main == nullptr || !main->rope) {
    return Refuse("no layer attends with RoPE, which llama.cpp's %s needs.",
                  traits.architecture);
  }
  if (traits.heads_fill_width &&
      main->num_heads * main->head_dim != spec.hidden_size) {
    return Refuse(
        "head_dim is %d, but llama.cpp's %s needs hidden_size divided by "
        "num_attention_heads.",
        main->head_dim, traits.architecture);
  }

  GgufLayout layout{.architecture = traits.architecture, .path = spec.path};
  layout.keys["block_count"] = std::ssize(spec.layers);
  layout.keys["context_length"] = spec.max_positions;
  layout.keys["embedding_length"] = spec.hidden_size;
  layout.keys["vocab_size"] = spec.vocab_size;
  layout.Name("embed_tokens", "token_embd");
  layout.Name("lm_head", "output");
  AddNorms(spec, layout);
  AddAttention(*main, traits, layout);
  ABSL_RETURN_IF_ERROR(SetGgufRope(*main->rope, traits, layout));
  if (const auto* mlp = FindComponent<MlpSpec>(spec)) {
    AddMlp(*mlp, traits, layout);
  }
  if (const auto* experts = FindComponent<ExpertsSpec>(spec)) {
    AddExperts(*experts, layout);
  }
  return layout;
}

absl::StatusOr<const AttentionSpec*> SetGgufWindows(const ModelSpec& spec,
                                                    GgufLayout& layout) {
  const AttentionSpec* sliding = nullptr;
  std::vector<bool> full;
  for (const LayerSpec& layer : spec.layers) {
    const auto* attention = FindComponent<AttentionSpec>(layer);
    full.push_back(attention->window == 0);
    if (!full.back()) sliding = attention;
  }
  if (sliding == nullptr) return nullptr;
  const int64_t period = PeriodOf(full);
  if (period == 0) {
    return Refuse(
        "layer_types is irregular, but llama.cpp's %s needs full attention in "
        "every Nth layer.",
        layout.architecture);
  }
  layout.keys["attention.sliding_window"] = sliding->window;
  layout.keys["attention.sliding_window_pattern"] = period;
  return sliding;
}

int64_t PeriodOf(const std::vector<bool>& marked) {
  const int64_t period =
      std::find(marked.begin(), marked.end(), true) - marked.begin() + 1;
  for (int64_t i = 0; i < std::ssize(marked); ++i) {
    if (marked[i] != ((i + 1) % period == 0)) return 0;
  }
  return period;
}

std::vector<int64_t> Indices(int64_t first, int64_t count, int64_t step) {
  std::vector<int64_t> indices(count);
  for (int64_t i = 0; i < count; ++i) indices[i] = first + i * step;
  return indices;
}

}  // namespace temper::models
