#include "checkpoint/merge.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "checkpoint/card_mark.h"
#include "checkpoint/export.h"
#include "checkpoint/manifest.h"
#include "checkpoint/merge_check.h"
#include "checkpoint/rounding.h"
#include "checkpoint/run_folder.h"
#include "checkpoint/tensor_files.h"
#include "io/file.h"
#include "io/mapped_file.h"
#include "io/progress.h"
#include "models/routing.h"
#include "peft/layers/base_weights.h"
#include "peft/method.h"

namespace temper::checkpoint {
namespace {

namespace fs = std::filesystem;

struct NumberType {
  std::string_view name;
  at::ScalarType scalar;
  io::Dtype stored;
};

constexpr NumberType kTypes[] = {{"float32", at::kFloat, io::Dtype::kF32},
                                 {"bfloat16", at::kBFloat16, io::Dtype::kBF16},
                                 {"float16", at::kHalf, io::Dtype::kF16}};

const NumberType& ChooseType(const std::string& asked,
                             at::ScalarType of_model) {
  return *std::ranges::find_if(kTypes, [&](const NumberType& type) {
    return asked == "auto" ? type.scalar == of_model : type.name == asked;
  });
}

// Whether `chosen` is the result of full tuning, as opposed to the model that
// an unfinished run started from.
bool IsFullyTuned(const BaseModel& chosen, const Config& config) {
  const std::optional<std::string>& run = config.output.output_dir;
  return chosen.config.contains(kExportMark) &&
         chosen.architecture.stored_dtype == at::kFloat &&
         (!run || config.model.adapter ||
          io::IsFile(fs::path(*run) / kFinishedFile) ||
          io::IsFile(chosen.snapshot.folder / kManifestFile));
}

// A model that can be probed.
struct ModelWeights {
  models::Architecture architecture;
  peft::BuildSpec build_spec;
};

// Returns the model that the fully tuned one started from, if the config names
// it. A merge can do without it.
std::optional<ModelWeights> OpenUntuned(const runtime::Rank& rank,
                                        const BaseModel& tuned,
                                        const Config& config) {
  const std::string& name = config.model.model;
  if (name.empty() || name == tuned.name) return std::nullopt;
  auto base = BaseModel::Open(rank, name, config.model.model_revision,
                              tuned.architecture.variant);
  const absl::Status opened =
      base.ok() ? base->ResizeVocabulary(tuned.architecture.vocab_size)
                : base.status();
  const auto weights =
      opened.ok() ? OpenBaseWeights(rank, *base, config) : opened;
  if (!weights.ok()) {
    rank.Say(absl::StrCat("warning: the model before tuning cannot be read: ",
                          weights.status().message()));
    return std::nullopt;
  }
  return ModelWeights{base->architecture, {.base = weights->sources}};
}

// What `infer_dtype: auto` means. A fully tuned model is in fp32 already, and
// is merged only to halve it.
at::ScalarType DefaultType(bool fully_tuned,
                           const std::optional<ModelWeights>& untuned) {
  const at::ScalarType type =
      untuned ? untuned->architecture.stored_dtype : at::kFloat;
  return fully_tuned && type == at::kFloat ? at::kBFloat16 : type;
}

// The whole folder is replaced, so it may hold nothing but an earlier merge.
absl::Status CheckTarget(const fs::path& folder, const BaseModel& base,
                         bool overwrite) {
  std::error_code absent;
  if (!fs::exists(folder, absent) ||
      (io::IsFolder(folder) && fs::is_empty(folder, absent))) {
    return absl::OkStatus();
  }
  const auto entries = io::ListFolder(folder).value_or(std::vector<fs::path>());
  const bool merged =
      io::ReadJsonFile(folder / kModelConfigFile)
          .value_or(io::Json())
          .contains(kExportMark) &&
      std::ranges::all_of(entries,
                          [](const fs::path& entry) {
                            return IsResultFile(entry.filename()) ||
                                   IsOwnModelCard(entry);
                          }) &&
      !fs::equivalent(folder, base.snapshot.folder, absent);
  if (merged && overwrite) return absl::OkStatus();
  return Refuse("peft_config.export_dir: %s is in use. Choose a new folder%s.",
                folder.string(),
                merged ? ", or set overwrite_output_dir=true" : "");
}

absl::Status WriteWeights(const models::ModuleTree& tree,
                          const models::Sources& weights,
                          const Carried& carried, const NumberType& type,
                          WeightRounder& rounder, double shard_gigabytes,
                          const fs::path& folder) {
  std::vector<const models::ParameterSpec*> parameters;
  std::vector<io::TensorSpec> specs;
  for (const models::Module& module : tree.modules) {
    for (const models::ParameterSpec& spec : module.parameters) {
      if (!weights.contains(spec.name)) continue;
      parameters.push_back(&spec);
      const models::ParameterSpec& tensor = carried.TensorOf(spec);
      const std::string name = carried.StoredName(tensor.name);
      if (specs.empty() || specs.back().name != name)
        specs.push_back({name, type.stored, tensor.shape});
    }
  }
  for (const CarriedTensor& tensor : carried.tensors)
    specs.push_back(tensor.spec);
  ABSL_ASSIGN_OR_RETURN(
      auto writer,
      io::TensorWriter::CreateSharded(
          folder, specs, static_cast<int64_t>(shard_gigabytes * 1e9)));
  io::Progress progress(
      {.label = "Merging",
       .total = std::ssize(parameters) + std::ssize(carried.tensors)});
  int64_t done = 0;
  for (const models::ParameterSpec* spec : parameters) {
    const std::string name = carried.StoredName(carried.TensorOf(*spec).name);
    ABSL_RETURN_IF_ERROR(
        rounder.Convert(*spec, weights.at(spec->name),
                        [&](int64_t /*first*/, const at::Tensor& chunk) {
                          return writer.Write(name, BytesOf(chunk));
                        }));
    progress.Update(++done);
  }
  for (const CarriedTensor& tensor : carried.tensors) {
    ABSL_ASSIGN_OR_RETURN(const at::Tensor bytes, tensor.read());
    ABSL_RETURN_IF_ERROR(writer.Write(tensor.spec.name, BytesOf(bytes)));
    progress.Update(++done);
  }
  return writer.Commit();
}

// Writes the config, the processor's files and any prediction modules.
absl::Status WriteOtherFiles(const WeightChoice& choice,
                             const Processor& processor, const NumberType& type,
                             bool tied, const fs::path& folder) {
  io::Json config = ExportedConfig(choice.base, type.name, tied);
  for (const peft::StoredAdapter& adapter : choice.adapters) {
    config[kMergedAdapters].push_back(Fingerprint(adapter.tensors));
  }
  ABSL_RETURN_IF_ERROR(io::WriteJsonFile(folder / kModelConfigFile, config));
  ABSL_RETURN_IF_ERROR(processor.Export(folder));
  const fs::path predictions =
      (choice.adapters.empty() ? choice.base.snapshot.folder
                               : choice.adapters.back().folder) /
      kPredictionFile;
  if (!io::IsFile(predictions)) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(io::CopyFile(predictions, folder / kPredictionFile));
  return EnsureWeightsIndex(folder);
}

// Reads back the model in `folder`, which was written from `merged`.
absl::StatusOr<MergeQuality> CheckFolder(
    const runtime::Rank& rank, const Processor& processor,
    const std::optional<ModelWeights>& untuned, const ModelWeights& tuned,
    const models::Sources& merged, WeightRounder& rounder,
    const fs::path& folder) {
  ABSL_ASSIGN_OR_RETURN(
      const BaseModel written,
      BaseModel::Open(rank, folder, "main", tuned.architecture.variant));
  const models::Architecture& architecture = written.architecture;
  ABSL_ASSIGN_OR_RETURN(auto files, io::TensorFiles::Open(folder));
  ABSL_RETURN_IF_ERROR(Carried::TakeFrom(files, architecture, {}).status());
  ABSL_ASSIGN_OR_RETURN(const models::Sources stored,
                        peft::StoredWeights(architecture.tree.modules, files));
  ABSL_RETURN_IF_ERROR(
      CheckWrittenWeights(architecture.tree, merged, stored, rounder));

  models::RouterLog routing;
  const models::Pass pass{.kernels = &rank.kernels(), .router_log = &routing};
  const auto probe = [&](const ModelWeights& weights) {
    return ProbeLayerByLayer(weights.architecture, weights.build_spec,
                             [&](const models::Model& model) {
                               return processor.Probe(model, pass);
                             });
  };
  MergeLogits logits;
  ABSL_ASSIGN_OR_RETURN(logits.tuned, probe(tuned));
  // Rounding alone can send a token to another expert, whose effect would hide
  // that of the weights.
  routing.replay = true;
  if (untuned) {
    ABSL_ASSIGN_OR_RETURN(logits.untuned, probe(*untuned));
  }
  ABSL_ASSIGN_OR_RETURN(logits.merged, probe({architecture, {.base = merged}}));
  ABSL_ASSIGN_OR_RETURN(logits.written,
                        probe({architecture, {.base = stored}}));
  return CheckMergedLogits(logits);
}

// Drops `quant_config` unless the merge is onto weights in 4 bits. An adapter
// that was trained in int8 belongs to the original weights.
Config OfMergeBase(Config config, const peft::LoraParams& params) {
  if (params.merge_base == "original" ||
      peft::IsInt8(config.model.quant_config)) {
    config.model.quant_config = {};
  }
  return config;
}

}  // namespace

absl::StatusOr<MergedWeights> OpenMergedWeights(const runtime::Rank& rank,
                                                const Config& config,
                                                const peft::LoraParams& params,
                                                const WeightChoice& choice) {
  const BaseModel& base = choice.base;
  const bool original = params.merge_base == "original";
  if (original && base.stored_format.four_bit) {
    return Refuse("merge_base is original, but %s holds only 4-bit weights.",
                  base.name);
  }
  ABSL_ASSIGN_OR_RETURN(
      BaseWeights weights,
      OpenBaseWeights(rank, base, OfMergeBase(config, params)));
  ABSL_ASSIGN_OR_RETURN(peft::BuildSpec unmerged,
                        choice.MakeBuildSpec(rank, weights));
  const bool adapted = !choice.adapters.empty();
  if (adapted && !original && !models::AnyQuantized(weights.sources) &&
      TrainedOnFourBits(choice.adapters.front().folder)) {
    return Refuse(
        "%s was trained on 4-bit weights. Give that run's quant_config to "
        "merge onto what it saw, or set peft_config.merge_base=original.",
        choice.adapters.front().folder.string());
  }
  models::Sources merged =
      peft::MergeAdapter(adapted ? unmerged.adapters.back() : peft::Adapter(),
                         base.architecture.tree, unmerged.base, rank.kernels());
  return MergedWeights{std::move(weights), std::move(unmerged),
                       std::move(merged)};
}

absl::StatusOr<MergeResult> Merge(const runtime::Rank& rank,
                                  const Config& config,
                                  const peft::LoraParams& params,
                                  const WeightChoice& choice,
                                  const Processor& processor) {
  const fs::path target = params.export_dir.value_or("");
  const BaseModel& base = choice.base;
  const bool fully_tuned = choice.adapters.empty();
  if (fully_tuned && !IsFullyTuned(base, config)) {
    return Refuse(
        "There is no adapter to merge, and no fully tuned model. Give the "
        "run.yaml of a finished run, or set adapter to a folder of either.");
  }
  ABSL_RETURN_IF_ERROR(
      CheckTarget(target, base, config.output.overwrite_output_dir));
  ABSL_ASSIGN_OR_RETURN(const MergedWeights opened,
                        OpenMergedWeights(rank, config, params, choice));
  const auto& [weights, unmerged, merged] = opened;
  const bool dequantized = models::AnyQuantized(weights.sources);
  const models::ModuleTree& tree = base.architecture.tree;
  const bool tied = tree.tied && !merged.contains(tree.output_head + ".weight");
  const std::optional<ModelWeights> untuned =
      fully_tuned ? OpenUntuned(rank, base, OfMergeBase(config, params))
                  : ModelWeights{base.architecture, {.base = weights.sources}};
  const NumberType& type =
      ChooseType(params.infer_dtype, DefaultType(fully_tuned, untuned));
  const Rounding rounding = params.merge_rounding == "nearest"
                                ? Rounding::kNearest
                                : Rounding::kStochastic;
  WeightRounder rounder(type.scalar, rounding, config.seed, rank.threads());

  ABSL_ASSIGN_OR_RETURN(io::AtomicFolder folder,
                        io::AtomicFolder::Create(target));
  ABSL_RETURN_IF_ERROR(WriteWeights(tree, merged, weights.carried, type,
                                    rounder, params.export_size,
                                    folder.staging()));
  ABSL_RETURN_IF_ERROR(
      WriteOtherFiles(choice, processor, type, tied, folder.staging()));
  ABSL_ASSIGN_OR_RETURN(
      const MergeQuality quality,
      CheckFolder(rank, processor, untuned, {base.architecture, unmerged},
                  merged, rounder, folder.staging()));
  ABSL_RETURN_IF_ERROR(io::CheckMappedFiles());
  ABSL_RETURN_IF_ERROR(folder.Commit());

  return MergeResult{.dtype = type.name,
                     .dequantized = dequantized,
                     .untied = tied != tree.tied,
                     .knows_untuned = untuned.has_value(),
                     .quality = quality};
}

}  // namespace temper::checkpoint
