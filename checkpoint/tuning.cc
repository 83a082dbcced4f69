#include "checkpoint/tuning.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/dotted_path.h"
#include "base/text.h"
#include "peft/language_model.h"
#include "peft/layers/base_weights.h"
#include "peft/method.h"
#include "peft/serving.h"
#include "peft/token_rows.h"

namespace temper::checkpoint {
namespace {

void AddAll(const std::vector<models::Module>& modules,
            std::set<std::string>& names) {
  for (const models::Module& module : modules) {
    for (const models::ParameterSpec& spec : module.parameters)
      names.insert(spec.name);
  }
}

absl::StatusOr<peft::AdapterPlan> PlanNewAdapter(
    const BaseModel& base, const peft::LoraParams& params) {
  peft::AdapterConfig config = params.ToAdapterConfig();
  // Whisper gets no task type, since PEFT's task classes pass token ids.
  if (!base.architecture.takes_audio()) {
    config.task_type =
        base.scores() ? peft::kSequenceClassification : peft::kCausalLm;
  }
  const models::ModuleTree& tree = base.architecture.tree;
  std::vector<int64_t> tokens = params.trainable_token_indices;
  for (const NewToken& token : base.new_tokens) tokens.push_back(token.id);
  auto plan = peft::PlanAdapter(tree, config);
  if (plan.ok() && !tokens.empty()) {
    plan =
        peft::PlanAdapter(tree, peft::WithTrainableTokens(tree, *plan, tokens));
  }
  ABSL_RETURN_IF_ERROR(At("peft_config", plan.status()));
  return plan;
}

absl::StatusOr<peft::StoredAdapter> OpenContinued(
    const BaseModel& base, const std::filesystem::path& folder) {
  const models::ModuleTree& tree = base.architecture.tree;
  ABSL_ASSIGN_OR_RETURN(peft::StoredAdapter stored,
                        peft::OpenAdapter(folder, tree));
  ABSL_RETURN_IF_ERROR(base.CheckNotMerged(
      stored,
      "Remove peft_config.adapter_name_or_path, or name its base as model."));
  if (base.scores() && !stored.plan.FindSaved(tree.output_head)) {
    return Refuse(
        "%s has no score head, so a reward model or a classifier cannot "
        "continue it. Merge it into the model first.",
        folder.string());
  }
  for (const NewToken& token : base.new_tokens) {
    if (!token.pieces.empty() && stored.base_copies.empty() &&
        !stored.plan.TrainsToken(tree.input_embedding, token.id)) {
      return Refuse(
          "%s has no rows for the new tokens, and keeps its own settings. "
          "Merge it into the model first, and add the tokens to that.",
          folder.string());
    }
  }
  return stored;
}

absl::Status CheckNewTokensTrain(const BaseModel& base, const Tuning& tuning) {
  std::vector<std::string_view> frozen;
  for (const models::Module* module :
       peft::VocabularyModules(base.architecture.tree)) {
    const models::ParameterSpec& weight = module->parameters.front();
    if (weight.tied_to.empty() && !tuning.trainable.contains(weight.name)) {
      frozen.push_back(LeafName(module->path));
    }
  }
  const auto is_new = [](const NewToken& one) { return !one.pieces.empty(); };
  if (frozen.empty() || std::ranges::none_of(base.new_tokens, is_new)) {
    return absl::OkStatus();
  }
  return Refuse(
      "The rows of the new tokens would stay frozen. Add %s to "
      "peft_config.freeze_extra_modules, or use LoRA, which trains just those "
      "rows.",
      absl::StrJoin(frozen, " and "));
}

absl::Status PlanLora(const BaseModel& base, const peft::LoraParams& params,
                      const std::optional<std::filesystem::path>& continued,
                      Tuning& tuning) {
  if (continued) {
    ABSL_ASSIGN_OR_RETURN(tuning.continued, OpenContinued(base, *continued));
    tuning.adapter = tuning.continued->plan;
  } else {
    ABSL_ASSIGN_OR_RETURN(tuning.adapter, PlanNewAdapter(base, params));
  }
  const peft::AdapterConfig& config = tuning.adapter->config;
  if (params.fold_scales && !config.target_parameters.empty()) {
    return Refuse(
        "peft_config.fold_scales does not apply to LoRA on experts or other "
        "parameters. Merge the adapter to serve it.");
  }
  tuning.lost_dropout =
      !continued && config.lora_dropout != params.lora_dropout;
  peft::ConfineToLanguageModel(base.architecture.tree, *tuning.adapter);
  tuning.fold_scales = params.fold_scales;
  // An absolute path lets the adapter find its base from any directory.
  tuning.adapter->config.base_model_name_or_path =
      base.snapshot.commit.empty()
          ? std::filesystem::absolute(base.name).lexically_normal().string()
          : base.name;
  tuning.adapter->config.revision = base.snapshot.commit;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::optional<std::filesystem::path>> FetchContinuedAdapter(
    const runtime::Rank& rank, const Config& config) {
  ABSL_ASSIGN_OR_RETURN(const peft::Method method,
                        peft::ParseMethod(config.model.peft_config));
  const auto* lora = std::get_if<peft::LoraParams>(&method);
  if (lora == nullptr || lora->adapter_name_or_path.empty()) {
    return std::nullopt;
  }
  if (lora->adapter_name_or_path.size() > 1) {
    return Refuse(
        "peft_config.adapter_name_or_path: training continues one adapter, but "
        "%d are given. Merge the others into the model first.",
        lora->adapter_name_or_path.size());
  }
  return FetchAdapter(rank, lora->adapter_name_or_path.front());
}

absl::StatusOr<Tuning> Tuning::Plan(
    const BaseModel& base, const Config& config,
    const std::optional<std::filesystem::path>& continued) {
  const models::ModuleTree& tree = base.architecture.tree;
  ABSL_ASSIGN_OR_RETURN(const peft::Method method,
                        peft::ParseMethod(config.model.peft_config));
  Tuning tuning;
  AddAll(base.architecture.extra_modules, tuning.trainable);
  if (const auto* lora = std::get_if<peft::LoraParams>(&method)) {
    ABSL_RETURN_IF_ERROR(PlanLora(base, *lora, continued, tuning));
    return tuning;
  }

  ABSL_ASSIGN_OR_RETURN(const auto quantization,
                        peft::ParseQuantization(config.model.quant_config));
  if (quantization || base.stored_format.four_bit) {
    return Refuse(
        "Quantised weights cannot be trained themselves. Set peft_config to "
        "lora, or use a model that is not quantised and no quant_config.");
  }
  if (const auto* freeze = std::get_if<peft::FreezeParams>(&method)) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                          peft::TrainableParameters(tree, *freeze));
    tuning.trainable.insert(names.begin(), names.end());
    if (base.scores()) tuning.trainable.insert(tree.output_head + ".weight");
    ABSL_RETURN_IF_ERROR(CheckNewTokensTrain(base, tuning));
  } else {
    AddAll(tree.modules, tuning.trainable);
  }
  for (const std::string& name : base.architecture.fixed)
    tuning.trainable.erase(name);
  return tuning;
}

absl::StatusOr<std::unique_ptr<peft::BuiltModel>> Tuning::BuildModel(
    const runtime::Rank& rank, const BaseModel& base,
    const models::Sources& weights, int64_t seed) const {
  const models::ModuleTree& tree = base.architecture.tree;
  peft::BuildSpec build_spec{.base = weights,
                             .trainable = trainable,
                             .train_adapter = true,
                             .frozen_dtype = FrozenType(rank)};
  if (continued) {
    ABSL_ASSIGN_OR_RETURN(build_spec.adapters.emplace_back(),
                          peft::LoadAdapter(*continued, tree, weights));
  } else if (adapter) {
    build_spec.adapters.push_back(
        peft::NewAdapter(*adapter, tree, weights,
                         RandomKey(seed).Fold("adapter"), rank.host_kernels()));
  }
  return peft::BuildModel(base.architecture, build_spec);
}

std::filesystem::path Tuning::PredictionFile(const BaseModel& base) const {
  return (continued ? continued->folder : base.snapshot.folder) /
         kPredictionFile;
}

ParameterCounts CountParameters(const peft::BuiltModel& built) {
  ParameterCounts counts;
  for (const models::Parameter& parameter : built.parameters.all()) {
    // A tied head's copy in int8 adds no parameters.
    if (built.tree.tied && parameter.spec.name == peft::kInt8Head) continue;
    counts.all += parameter.spec.elements();
    if (parameter.trainable) counts.trained += parameter.spec.elements();
  }
  int64_t idle = 0;
  for (const models::Module& module : built.tree.modules) {
    // A layer's scale is a buffer, which Transformers does not count.
    if (module.kind == models::ModuleKind::kScaledLayer) --counts.all;
    if (module.kind != models::ModuleKind::kExperts) continue;
    for (const models::ParameterSpec& spec : module.parameters)
      idle += spec.elements();
  }
  const models::Model& model = built.model;
  if (idle > 0)
    idle = idle / model.num_experts * (model.num_experts - model.top_k);
  counts.active = counts.all - idle;
  return counts;
}

std::string Tuning::Describe(const peft::BuiltModel& built) const {
  const auto [all, active, trained] = CountParameters(built);
  std::string text = absl::StrFormat(
      "Training %s of %s parameters%s (%.2f%%).\n", WithCommas(trained),
      WithCommas(all),
      built.tree.language_model.empty() ? "" : " of the language model",
      100 * static_cast<double>(trained) / static_cast<double>(all));
  if (const models::Model& model = built.model; model.num_experts > 0) {
    absl::StrAppendFormat(
        &text, "A token goes to %d of %d experts, and so uses %s parameters.\n",
        model.top_k, model.num_experts, WithCommas(active));
  }
  if (!adapter) return text;
  if (lost_dropout) {
    text +=
        "warning: lora_dropout is taken as 0, since PEFT loads no adapter that "
        "has both dropout and LoRA on experts.\n";
  }
  text = absl::StrCat(peft::Describe(*adapter), ".\n", text);
  if (continued) {
    text = absl::StrCat("Continuing the adapter ", continued->folder.string(),
                        ", whose own settings replace peft_config's.\n", text);
  }
  if (adapter->config.task_type == peft::kSequenceClassification) return text;
  for (const std::string& warning : peft::ServingWarnings(
           fold_scales ? peft::FoldScales(*adapter) : *adapter)) {
    absl::StrAppend(&text, "warning: ", warning, "\n");
  }
  return text;
}

}  // namespace temper::checkpoint
