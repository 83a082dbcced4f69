// Granite: Llama with multipliers on the embeddings, the attention
// scores, the residual branches and the logits. Some have experts in place of
// the MLPs.

#include <string>

#include "absl/strings/str_cat.h"
#include "models/families/families.h"
#include "models/families/gguf.h"

namespace temper::models {
namespace {

absl::StatusOr<double> ReadMultiplier(const io::Json& config, const char* key) {
  ABSL_ASSIGN_OR_RETURN(const double value, io::GetOr(config, key, 1.0));
  if (value > 0) return value;
  return Refuse("%s is %g, but must be positive.", key, value);
}

absl::StatusOr<ModelSpec> Read(const io::Json& config, const char* prefix) {
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec,
                        ReadLlamaLike(config, {.class_prefix = prefix,
                                               .reads_attention_bias = true,
                                               .reads_mlp_bias = true,
                                               .has_classifier = false}));
  ABSL_ASSIGN_OR_RETURN(spec.embedding_scale,
                        ReadMultiplier(config, "embedding_multiplier"));
  ABSL_ASSIGN_OR_RETURN(const double attention,
                        ReadMultiplier(config, "attention_multiplier"));
  ABSL_ASSIGN_OR_RETURN(const double residual,
                        ReadMultiplier(config, "residual_multiplier"));
  ABSL_ASSIGN_OR_RETURN(const double logit_divisor,
                        ReadMultiplier(config, "logits_scaling"));
  for (LayerSpec& layer : spec.layers) {
    layer.Get<AttentionSpec>().scale = attention;
    for (BranchSpec& branch : layer.branches) {
      branch.scale = static_cast<float>(residual);
    }
  }
  spec.logit_scale = static_cast<float>(1 / logit_divisor);
  return spec;
}

}  // namespace

absl::StatusOr<ModelSpec> ReadGranite(const io::Json& config) {
  return Read(config, "Granite");
}

absl::StatusOr<ModelSpec> ReadGraniteMoe(const io::Json& config) {
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec, Read(config, "GraniteMoe"));
  ABSL_ASSIGN_OR_RETURN(const ExpertsSpec experts,
                        ReadExperts(config, spec,
                                    {.name = "block_sparse_moe",
                                     .router_name = "router",
                                     .count = 8,
                                     .top_k = 2},
                                    "intermediate_size"));
  for (size_t i = 0; i < spec.layers.size(); ++i) {
    spec.layers[i].branches[1].component = experts;
    const std::string path =
        absl::StrCat("model.layers.", i, ".", experts.name);
    spec.files.renamed.insert(
        spec.files.renamed.end(),
        {{path + ".experts.gate_up_proj", path + ".input_linear.weight"},
         {path + ".experts.down_proj", path + ".output_linear.weight"},
         {path + ".router", path + ".router.layer"}});
  }
  return spec;
}

absl::StatusOr<GgufLayout> GraniteGguf(const ModelSpec& spec) {
  const bool experts = FindComponent<ExpertsSpec>(spec) != nullptr;
  ABSL_ASSIGN_OR_RETURN(
      GgufLayout layout,
      LlamaLikeGguf(spec, {.architecture = experts ? "granitemoe" : "granite",
                           .interleaved = true,
                           .rope_factors = true,
                           .long_rope = true,
                           .all_biases = true}));
  layout.keys["embedding_scale"] = spec.embedding_scale;
  layout.keys["attention.scale"] =
      FindComponent<AttentionSpec>(spec)->scale.value_or(1);
  layout.keys["residual_scale"] = spec.layers[0].branches[0].scale;
  // llama.cpp divides by it.
  layout.keys["logit_scale"] = 1 / spec.logit_scale;
  return layout;
}

}  // namespace temper::models
