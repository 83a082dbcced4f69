// Qwen3 with a mixture of experts in place of most MLPs.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "models/families/families.h"
#include "models/families/gguf.h"

namespace temper::models {

absl::StatusOr<ModelSpec> ReadQwen3Moe(const io::Json& config) {
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec,
                        ReadLlamaLike(config, {.class_prefix = "Qwen3Moe",
                                               .num_kv_heads = 4,
                                               .max_positions = 32768,
                                               .reads_attention_bias = true}));
  spec.experts_as_modules = true;
  ABSL_ASSIGN_OR_RETURN(
      ExpertsSpec experts,
      ReadExperts(config, spec,
                  {.count = 128,
                   .top_k = 8,
                   .intermediate_size = 768,
                   .matrix_names = {"gate_proj", "up_proj", "down_proj"}},
                  "moe_intermediate_size"));
  ABSL_ASSIGN_OR_RETURN(experts.renormalize,
                        io::GetOr(config, "norm_topk_prob", false));
  ABSL_ASSIGN_OR_RETURN(const int64_t period,
                        ReadSize(config, "decoder_sparse_step", 1));
  ABSL_ASSIGN_OR_RETURN(const auto dense, io::GetOr<std::vector<int64_t>>(
                                              config, "mlp_only_layers", {}));
  ABSL_ASSIGN_OR_RETURN(const bool slides,
                        io::GetOr(config, "use_sliding_window", false));
  ABSL_ASSIGN_OR_RETURN(const int64_t window,
                        slides ? ReadWindow(config, 4096) : 0);
  for (int64_t i = 0; i < std::ssize(spec.layers); ++i) {
    LayerSpec& layer = spec.layers[i];
    layer.Get<AttentionSpec>().qk_norm = spec.final_norm;
    layer.Get<AttentionSpec>().window = window;
    if ((i + 1) % period == 0 && std::ranges::count(dense, i) == 0) {
      layer.branches[1].component = experts;
    }
  }
  return spec;
}

absl::StatusOr<GgufLayout> Qwen3MoeGguf(const ModelSpec& spec) {
  if (FindComponent<MlpSpec>(spec) != nullptr) {
    return Refuse(
        "mlp_only_layers or decoder_sparse_step leaves a layer without "
        "experts, which llama.cpp's qwen3moe cannot.");
  }
  if (!FindComponent<ExpertsSpec>(spec)->renormalize) {
    return Refuse(
        "norm_topk_prob is false, but llama.cpp's qwen3moe always normalises "
        "the experts' weights.");
  }
  return LlamaLikeGguf(spec, {.architecture = "qwen3moe"});
}

}  // namespace temper::models
