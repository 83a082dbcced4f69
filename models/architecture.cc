#include "models/architecture.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "ATen/ops/cat.h"
#include "absl/strings/str_cat.h"
#include "base/dotted_path.h"
#include "models/builder.h"
#include "models/components/block.h"
#include "models/families/families.h"
#include "models/head.h"
#include "models/whisper/model.h"
#include "nlohmann/json.hpp"

namespace temper::models {
namespace {

absl::StatusOr<at::ScalarType> StoredDtype(const io::Json& config) {
  // gpt-oss is published in MXFP4 and bf16, with no type in its config.
  const io::Json* quantization = io::Find(config, "quantization_config");
  const io::Json* method =
      quantization ? io::Find(*quantization, "quant_method") : nullptr;
  std::string name = method != nullptr && *method == "mxfp4" ? "bfloat16" : "";
  for (const io::Json* part : {&TextConfig(config), &config}) {
    ABSL_ASSIGN_OR_RETURN(name, io::GetOr(*part, "torch_dtype", name));
    ABSL_ASSIGN_OR_RETURN(name, io::GetOr(*part, "dtype", name));
  }
  if (name == "bfloat16") return at::kBFloat16;
  return name == "float16" ? at::kHalf : at::kFloat;
}

// Concatenates the columns of two inputs of equal width.
class ConcatStage final : public Stage {
 public:
  ConcatStage(std::string left, std::string right, int64_t input_width)
      : Stage({std::move(left), std::move(right)}, 2 * input_width) {}

  at::Tensor Forward(const Pass& /*pass*/, const NamedTensors& values,
                     Tape* /*tape*/) override {
    return at::cat({values.at(inputs()[0]), values.at(inputs()[1])}, 1);
  }

  void Backward(const Pass& pass, const NamedTensors& /*values*/,
                at::Tensor d_output, Tape& /*tape*/,
                NamedTensors& gradients) override {
    const int64_t half = width() / 2;
    for (int side = 0; side < 2; ++side) {
      pass.Add(d_output.narrow(1, side * half, half).contiguous(),
               gradients[inputs()[side]]);
    }
  }

  StageFootprint footprint(int64_t /*saved_bytes*/) const override {
    return {{.scratch = 4 * width()}};
  }
};

// The modules of multi-token prediction come after the head.
void BuildDecoder(const ModelSpec& spec, const Variant& variant,
                  ModelBuilder& builder) {
  const int64_t width = spec.hidden_size;
  const bool scores = variant.head == HeadKind::kScore;
  // The head is linear, so scaling its input scales the logits, at less cost.
  const float logit_scale = scores ? 1 : spec.logit_scale;
  // Each of these appends a stage, and returns the name of its output.
  const auto apply = [&](const std::string& x, std::unique_ptr<Layer> layer,
                         float scale = 1) {
    return builder.Append(MakeLayerStage(x, width, std::move(layer), scale));
  };
  const auto embed = [&](int ahead) {
    return apply(TokensName(ahead),
                 builder.TokenEmbedding(spec.path + ".embed_tokens"),
                 spec.embedding_scale);
  };
  const auto norm = [&](const std::string& x, const std::string& parent,
                        const std::string& name, float scale = 1) {
    return apply(x, builder.Norm(parent, spec.final_norm.Named(name), width),
                 scale);
  };

  builder.Container("", "", scores ? spec.score_class : spec.token_class);
  if (const std::string outer(ParentPath(spec.path)); !outer.empty()) {
    builder.Container("", outer, "Model");
    builder.tree.language_model = spec.path;
  }
  builder.Container("", spec.path, spec.class_prefix + "Model");
  std::string x = embed(0);
  if (spec.per_layer_size > 0) {
    builder.per_layer_inputs = builder.Append(MakePerLayerInputs(x, builder));
  }
  const std::string layers =
      builder.Container(spec.path, "layers", "ModuleList");
  for (size_t i = 0; i < spec.layers.size(); ++i) {
    const bool last =
        i + 1 == spec.layers.size() && variant.prediction_depths == 0;
    x = builder.Append(
        MakeBlock(spec.layers[i], layers, absl::StrCat(i), x, builder, last));
  }
  x = norm(x, spec.path, spec.final_norm.name, logit_scale);
  builder.model.outputs.push_back(x);
  builder.Head(scores ? "score" : "lm_head",
               scores ? variant.num_labels : spec.vocab_size,
               spec.tied && !scores);
  if (spec.logit_cap > 0 && !scores) {
    builder.model.head = WithSoftCap(std::move(builder.model.head),
                                     spec.vocab_size, spec.logit_cap);
  }

  // Multi-token prediction, as in DeepSeek-V3.
  for (int depth = 0; depth < variant.prediction_depths; ++depth) {
    const std::string path = absl::StrCat("mtp.", depth);
    const std::string next = norm(embed(depth + 1), path, "enorm");
    x = builder.Append(
        std::make_unique<ConcatStage>(next, norm(x, path, "hnorm"), width));
    x = apply(
        x, builder.Linear(path, "eh_proj", 2 * width, width, /*bias=*/false));
    x = builder.Append(
        MakeBlock(spec.layers.back(), path, "layer", x, builder));
    x = norm(x, path, "final_layernorm", logit_scale);
    builder.model.outputs.push_back(x);
  }
}

// Multi-token prediction repeats the last layer, which must not depend on the
// inputs or the keys of the others.
bool CanPredictFurther(const ModelSpec& spec) {
  if (spec.encoder || spec.per_layer_size > 0) return false;
  const auto* attention =
      std::get_if<AttentionSpec>(&spec.layers.back().branches[0].component);
  return attention == nullptr || attention->kv_source == KvSource::kOwn;
}

ModelBuilder Build(const ModelSpec& spec, const Variant& variant,
                   LayerFactory make) {
  ModelBuilder builder(spec, std::move(make));
  builder.tree.experts_as_modules = spec.experts_as_modules;
  if (spec.encoder) {
    whisper::Build(spec, builder);
  } else {
    BuildDecoder(spec, variant, builder);
  }
  return builder;
}

}  // namespace

Sources Architecture::InitialWeights(const std::vector<Module>& modules,
                                     RandomKey key) const {
  Sources weights;
  for (const Module& module : modules) {
    for (const ParameterSpec& spec : module.parameters) {
      if (!spec.tied_to.empty()) continue;
      weights[spec.name] = initializers.at(spec.name)(key.Fold(spec.name));
    }
  }
  return weights;
}

absl::StatusOr<Architecture> MakeArchitecture(const ModelSpec& spec,
                                              const Variant& variant) {
  if (variant.head == HeadKind::kScore && spec.score_class.empty()) {
    return Refuse(
        "%s cannot score sequences: Transformers has no sequence classifier "
        "for it.",
        spec.token_class);
  }
  if (variant.prediction_depths > 0 && !CanPredictFurther(spec)) {
    return Refuse("%s cannot predict several tokens at once.",
                  spec.class_prefix);
  }
  ModelBuilder declared = Build(spec, variant, nullptr);
  std::vector<Module>& modules = declared.tree.modules;
  const auto after_head =
      std::ranges::find(modules, declared.tree.output_head, &Module::path) + 1;
  std::vector<Module> extra_modules(after_head, modules.end());
  modules.erase(after_head, modules.end());

  Architecture result{
      .tree = std::move(declared.tree),
      .extra_modules = std::move(extra_modules),
      .fixed = std::move(declared.fixed),
      .initializers = std::move(declared.initializers),
      .variant = variant,
      .vocab_size = spec.vocab_size,
      .hidden_size = spec.hidden_size,
      .max_positions = spec.max_positions,
      .max_audio_positions = spec.encoder ? spec.encoder->max_positions : 0,
      .files = spec.files,
      .build = [spec, variant](const LayerFactory& make) {
        return Build(spec, variant, make).model;
      }};
  for (const LayerSpec& layer : spec.layers) {
    for (const BranchSpec& branch : layer.branches) {
      const ComponentSpec& component = branch.component;
      if (const auto* a = std::get_if<AttentionSpec>(&component)) {
        result.head_counts.emplace(a->num_heads, a->num_kv_heads);
      }
      result.recurrent |= std::holds_alternative<ShortConvSpec>(component) ||
                          std::holds_alternative<DeltaNetSpec>(component);
    }
  }
  return result;
}

absl::StatusOr<Architecture> ReadArchitecture(const io::Json& config,
                                              const Variant& variant) {
  ABSL_ASSIGN_OR_RETURN(const ModelSpec spec, ReadModelSpec(config));
  ABSL_ASSIGN_OR_RETURN(Architecture architecture,
                        MakeArchitecture(spec, variant));
  ABSL_ASSIGN_OR_RETURN(architecture.stored_dtype, StoredDtype(config));
  return architecture;
}

}  // namespace temper::models
