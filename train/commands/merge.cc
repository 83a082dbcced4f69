// `merge`: writes a model with its adapters folded in, a tensor at a time.

#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "io/file.h"
#include "io/progress.h"
#include "peft/layers/base_weights.h"
#include "peft/method.h"
#include "train/commands/commands.h"
#include "train/modalities.h"
#include "train/served_model.h"
#include "train/store/export.h"
#include "train/store/run_folder.h"
#include "train/store/tensor_files.h"

namespace temper::train {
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

absl::StatusOr<peft::LoraParams> MergeParams(const Config& config) {
  ABSL_ASSIGN_OR_RETURN(const peft::Method method,
                        peft::ParseMethod(config.model.peft_config));
  const auto* lora = std::get_if<peft::LoraParams>(&method);
  if (lora != nullptr && !lora->export_dir.value_or("").empty()) return *lora;
  return Refuse(
      "Say where to write: peft_config.name=lora "
      "peft_config.export_dir=FOLDER.");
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
                            return IsResultFile(entry.filename());
                          }) &&
      !fs::equivalent(folder, base.snapshot.folder, absent);
  if (merged && overwrite) return absl::OkStatus();
  return Refuse("peft_config.export_dir: %s is in use. Choose a new folder%s.",
                folder.string(),
                merged ? ", or set overwrite_output_dir=true" : "");
}

absl::Status WriteWeights(const models::ModuleTree& tree,
                          const models::Sources& weights,
                          const NumberType& type, double shard_gigabytes,
                          const fs::path& folder) {
  std::vector<io::TensorSpec> specs;
  for (const models::Module& module : tree.modules) {
    for (const models::ParameterSpec& spec : module.parameters) {
      if (weights.contains(spec.name))
        specs.push_back({spec.name, type.stored, spec.shape});
    }
  }
  ABSL_ASSIGN_OR_RETURN(
      auto writer,
      io::TensorWriter::CreateSharded(
          folder, specs, static_cast<int64_t>(shard_gigabytes * 1e9)));
  io::Progress progress({.label = "Merging", .total = std::ssize(specs)});
  int64_t done = 0;
  for (const io::TensorSpec& spec : specs) {
    ABSL_ASSIGN_OR_RETURN(
        const kernels::Matrix whole,
        weights.at(spec.name).ReadWhole({spec.name, spec.shape}));
    ABSL_RETURN_IF_ERROR(writer.Write(
        spec.name, BytesOf(whole.data.to(type.scalar).contiguous())));
    progress.Update(++done);
  }
  return writer.Commit();
}

absl::StatusOr<at::Tensor> ProbeOf(const Rank& rank, const BaseModel& base,
                                   const Modality& modality,
                                   const peft::Recipe& recipe) {
  const std::unique_ptr<peft::Assembly> assembly =
      peft::Assemble(base.architecture, recipe);
  ABSL_RETURN_IF_ERROR(assembly->parameters.LoadWhole(at::kCPU));
  return modality.Probe(assembly->model, rank.kernels());
}

// Returns the largest difference between the logits of the two.
absl::StatusOr<double> Compare(const Rank& rank, const BaseModel& base,
                               const Modality& modality,
                               const peft::Recipe& unmerged,
                               const fs::path& folder, const NumberType& type) {
  ABSL_ASSIGN_OR_RETURN(const at::Tensor expected,
                        ProbeOf(rank, base, modality, unmerged));
  ABSL_ASSIGN_OR_RETURN(
      const BaseModel written,
      BaseModel::Open(rank, folder, "main", base.architecture.variant));
  ABSL_ASSIGN_OR_RETURN(const auto files, io::TensorFiles::Open(folder));
  ABSL_ASSIGN_OR_RETURN(
      const models::Sources weights,
      peft::StoredWeights(written.architecture.tree.modules, files));
  ABSL_ASSIGN_OR_RETURN(const at::Tensor found,
                        ProbeOf(rank, written, modality, {.base = weights}));
  const auto difference = found.sub(expected).abs().max().item<double>();
  const auto size = expected.abs().max().item<double>();
  // Rounding explains a few percent in 16 bits, and next to nothing in 32.
  const bool exact = type.scalar == at::kFloat && !rank.kernels().uses_bf16();
  if (difference <= (exact ? 1e-3 : 0.25) * (1 + size)) return difference;
  return absl::DataLossError(
      absl::StrFormat("The merged model's logits differ from the unmerged "
                      "one's by %g, where the largest is %g, so nothing was "
                      "written. Try peft_config.infer_dtype=float32.",
                      difference, size));
}

}  // namespace

absl::Status MergeCommand(const Rank& rank, const Config& given,
                          std::ostream& out) {
  Config config = given;
  ABSL_ASSIGN_OR_RETURN(const peft::LoraParams params, MergeParams(config));
  const fs::path target = params.export_dir.value_or("");
  UseOneAdapter(config);
  ABSL_ASSIGN_OR_RETURN(const WeightChoice choice,
                        WeightChoice::Make(rank, config));
  const BaseModel& base = choice.base;
  if (choice.adapters.empty()) {
    return Refuse(
        "There is no adapter to merge. Set peft_config.adapter_name_or_path, "
        "or output_dir to a finished LoRA run.");
  }
  ABSL_RETURN_IF_ERROR(
      CheckTarget(target, base, config.output.overwrite_output_dir));
  if (params.merge_base == "original") {
    if (base.stored_quantization) {
      return Refuse("merge_base is original, but %s holds only 4-bit weights.",
                    base.name);
    }
    config.model.quant_config = {};
  }
  ABSL_ASSIGN_OR_RETURN(const auto modality,
                        OpenModality(base, choice.tokenizer_folder, config));
  ABSL_ASSIGN_OR_RETURN(const BaseWeights weights,
                        OpenBaseWeights(rank, base, config));
  ABSL_ASSIGN_OR_RETURN(const peft::Recipe unmerged,
                        choice.MakeRecipe(rank, weights));
  const bool dequantized = weights.in_four_bits();
  if (!dequantized && params.merge_base != "original" &&
      TrainedOnFourBits(choice.adapters.front().folder)) {
    return Refuse(
        "%s was trained on 4-bit weights. Give that run's quant_config to "
        "merge onto what it saw, or set peft_config.merge_base=original.",
        choice.adapters.front().folder.string());
  }

  const models::ModuleTree& tree = base.architecture.tree;
  const models::Sources merged = peft::MergeAdapter(
      unmerged.adapters.back(), tree, unmerged.base, rank.kernels());
  const bool tied = tree.tied && !merged.contains(tree.output_head + ".weight");
  const NumberType& type =
      ChooseType(params.infer_dtype, base.architecture.stored_dtype);

  ABSL_ASSIGN_OR_RETURN(io::AtomicFolder folder,
                        io::AtomicFolder::Create(target));
  ABSL_RETURN_IF_ERROR(
      WriteWeights(tree, merged, type, params.export_size, folder.staging()));
  io::Json model_config = ExportedConfig(base, type.name, tied);
  for (const peft::StoredAdapter& adapter : choice.adapters) {
    model_config[kMergedAdapters].push_back(Fingerprint(adapter.tensors));
  }
  ABSL_RETURN_IF_ERROR(
      io::WriteJsonFile(folder.staging() / kModelConfigFile, model_config));
  ABSL_RETURN_IF_ERROR(modality->Export(folder.staging()));
  const fs::path predictions = choice.adapters.back().folder / kPredictionFile;
  if (io::IsFile(predictions)) {
    ABSL_RETURN_IF_ERROR(
        io::CopyFile(predictions, folder.staging() / kPredictionFile));
  }
  ABSL_ASSIGN_OR_RETURN(
      const double difference,
      Compare(rank, base, *modality, unmerged, folder.staging(), type));
  ABSL_RETURN_IF_ERROR(folder.Commit());

  const char* onto = dequantized ? "dequantized" : "original";
  rank.Say(absl::StrFormat(
      "Wrote %s in %s, merged onto the %s weights%s. On a probe, its logits "
      "differ from the unmerged model's by at most %.2g.",
      target.string(), type.name, onto,
      tied == tree.tied ? "" : ", with the embeddings untied", difference));
  out << io::DumpJson({{"export_dir", target.string()},
                       {"dtype", type.name},
                       {"merge_base", onto},
                       {"max_logit_difference", difference}})
      << '\n';
  return absl::OkStatus();
}

}  // namespace temper::train
