#include "models/decoder_tree.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace temper::models {
namespace {

class ModuleList {
 public:
  explicit ModuleList(const DecoderConfig& config) : c_(config) {}

  std::vector<Module> Take() { return std::move(modules_); }

  Module& Add(const std::string& path, const std::string& class_name) {
    return modules_.emplace_back(
        Module{.path = path, .class_name = class_name});
  }

  Module& Leaf(const std::string& path, const std::string& class_name,
               ModuleKind kind, std::vector<int64_t> shape) {
    Module& module = Add(path, class_name);
    module.kind = kind;
    module.parameters.push_back({path + ".weight", std::move(shape)});
    return module;
  }

  Module& Linear(const std::string& path, int64_t in, int64_t out, bool bias) {
    Module& module = Leaf(path, "Linear", ModuleKind::kLinear, {out, in});
    if (bias) module.parameters.push_back({path + ".bias", {out}});
    return module;
  }

  void Norm(const std::string& path, int64_t width) {
    Leaf(path, c_.class_prefix + "RMSNorm", ModuleKind::kNorm, {width})
        .epsilon = static_cast<float>(c_.norm_epsilon);
  }

  void Layer(const std::string& path) {
    const int64_t hidden = c_.hidden_size;
    const int64_t queries = c_.heads * c_.head_dim;
    const int64_t keys = c_.key_heads * c_.head_dim;
    Add(path, c_.class_prefix + "DecoderLayer");
    Add(path + ".self_attn", c_.class_prefix + "Attention");
    Linear(path + ".self_attn.q_proj", hidden, queries, c_.qkv_bias);
    Linear(path + ".self_attn.k_proj", hidden, keys, c_.qkv_bias);
    Linear(path + ".self_attn.v_proj", hidden, keys, c_.qkv_bias);
    Linear(path + ".self_attn.o_proj", queries, hidden, c_.output_bias);
    if (c_.qk_norm) {
      Norm(path + ".self_attn.q_norm", c_.head_dim);
      Norm(path + ".self_attn.k_norm", c_.head_dim);
    }
    Add(path + ".mlp", c_.class_prefix + "MLP");
    Linear(path + ".mlp.gate_proj", hidden, c_.intermediate_size, c_.mlp_bias);
    Linear(path + ".mlp.up_proj", hidden, c_.intermediate_size, c_.mlp_bias);
    Linear(path + ".mlp.down_proj", c_.intermediate_size, hidden, c_.mlp_bias);
    Norm(path + ".input_layernorm", hidden);
    Norm(path + ".post_attention_layernorm", hidden);
  }

 private:
  const DecoderConfig& c_;
  std::vector<Module> modules_;
};

}  // namespace

ModuleTree DecoderTree(const DecoderConfig& config, HeadKind head) {
  const bool scores = head == HeadKind::kScore;
  ModuleTree tree{.layer_classes = {config.class_prefix + "DecoderLayer"},
                  .input_embedding = "model.embed_tokens",
                  .output_head = scores ? "score" : "lm_head",
                  .tied = config.tied && !scores};
  ModuleList list(config);
  list.Add("", config.class_prefix +
                   (scores ? "ForSequenceClassification" : "ForCausalLM"));
  list.Add("model", config.class_prefix + "Model");
  list.Leaf(tree.input_embedding, "Embedding", ModuleKind::kEmbedding,
            {config.vocab_size, config.hidden_size})
      .padding_index = config.pad_token_id;
  list.Add("model.layers", "ModuleList");
  for (size_t i = 0; i < config.windows.size(); ++i) {
    list.Layer(absl::StrCat("model.layers.", i));
  }
  list.Norm("model.norm", config.hidden_size);
  Module& output = list.Linear(tree.output_head, config.hidden_size,
                               scores ? 1 : config.vocab_size, false);
  if (tree.tied) output.parameters[0].tied_to = "model.embed_tokens.weight";
  tree.modules = list.Take();
  return tree;
}

std::vector<Module> PredictionModules(const DecoderConfig& config, int depths) {
  const int64_t hidden = config.hidden_size;
  ModuleList list(config);
  for (int depth = 0; depth < depths; ++depth) {
    const std::string path = absl::StrCat("mtp.", depth);
    list.Norm(path + ".enorm", hidden);
    list.Norm(path + ".hnorm", hidden);
    list.Linear(path + ".eh_proj", 2 * hidden, hidden, false);
    list.Layer(path + ".layer");
    list.Norm(path + ".final_layernorm", hidden);
  }
  return list.Take();
}

}  // namespace temper::models
