// `merge`: writes one model from a base and what a run trained.

#include "checkpoint/merge.h"

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "cli/commands/commands.h"
#include "cli/earlier_runs.h"
#include "cli/next_steps.h"
#include "cli/report/model_card.h"
#include "nlohmann/json.hpp"
#include "train/modalities.h"

namespace temper::cli {
namespace {

absl::StatusOr<peft::LoraParams> MergeParams(const Config& config) {
  ABSL_ASSIGN_OR_RETURN(const peft::Method method,
                        peft::ParseMethod(config.model.peft_config));
  const auto* lora = std::get_if<peft::LoraParams>(&method);
  if (lora != nullptr && !lora->export_dir.value_or("").empty()) return *lora;
  return Refuse("Say where to write: peft_config.export_dir=FOLDER.");
}

std::string DescribeQuality(const checkpoint::MergeResult& merge,
                            bool nearest) {
  const checkpoint::MergeQuality& quality = merge.quality;
  if (!quality.update_kept || !quality.rounding_noise) {
    return absl::StrFormat(
        "On a probe, its logits differ from the tuned model's by at most %.2g. "
        "How much of the update it kept is not measured, since %s.",
        quality.max_logit_difference,
        merge.knows_untuned ? "the update hardly moves them"
                            : "`model` does not give the model before tuning");
  }
  std::string text = absl::StrFormat(
      "On a probe, it keeps %.0f%% of the update's effect on the logits, and "
      "rounding adds noise of %.0f%% of that effect.",
      100 * *quality.update_kept, 100 * *quality.rounding_noise);
  constexpr double kLittle = 0.9;
  if (nearest && *quality.update_kept < kLittle) {
    absl::StrAppend(&text,
                    "\nwarning: rounding to nearest lost much of the update. "
                    "peft_config.merge_rounding=stochastic keeps it on "
                    "average, and peft_config.infer_dtype=float32 exactly.");
  } else if (*quality.rounding_noise > 1) {
    absl::StrAppend(&text,
                    "\nwarning: the update is smaller than the noise of "
                    "rounding, so the share kept is a rough figure. "
                    "peft_config.infer_dtype=float32 keeps it exactly.");
  }
  return text;
}

io::Json NumberOrNull(std::optional<double> value) {
  return value ? io::Json(*value) : io::Json();
}

}  // namespace

absl::Status PrepareMergeConfig(const std::filesystem::path& file,
                                Config& config) {
  config.compute.bf16 = false;
  registry::Value& method = config.model.peft_config;
  const registry::Value* name = method.Find("name");
  if (method.is_mapping() && (name == nullptr || name->text() == "freeze")) {
    peft::FreezeParams freeze;
    registry::Fields fields;
    freeze.Declare(fields);
    for (const std::string& key : fields.Keys()) method.Erase(key);
    method.Set("name", registry::Value::Text("lora"));
  }
  return UseFinishedRun(file, config);
}

absl::Status MergeCommand(const runtime::Rank& rank, const Config& given,
                          std::ostream& out) {
  Config config = given;
  ABSL_ASSIGN_OR_RETURN(const peft::LoraParams params, MergeParams(config));
  const std::string target = params.export_dir.value_or("");
  UseOneAdapter(config);
  ABSL_ASSIGN_OR_RETURN(const checkpoint::WeightChoice choice,
                        checkpoint::WeightChoice::Make(rank, config));
  ABSL_ASSIGN_OR_RETURN(
      const auto modality,
      train::OpenModality(choice.base, choice.tokenizer_folder, config));
  ABSL_ASSIGN_OR_RETURN(
      const checkpoint::MergeResult merge,
      checkpoint::Merge(rank, config, params, choice, *modality));
  const std::filesystem::path run = choice.adapters.empty()
                                        ? choice.base.snapshot.folder
                                        : choice.adapters.back().folder;
  ABSL_RETURN_IF_ERROR(
      WriteModelCard(run, target, HubTaskOf(choice.base)).status());

  const char* onto = merge.dequantized ? "dequantized" : "original";
  rank.Say(absl::StrFormat(
      "Wrote %s in %s%s%s. %s", target, merge.dtype,
      choice.adapters.empty()
          ? ""
          : absl::StrCat(", merged onto the ", onto, " weights"),
      merge.untied ? ", with the embeddings untied" : "",
      DescribeQuality(merge, params.merge_rounding == "nearest")));
  out << io::DumpJson(
             {{"export_dir", target},
              {"dtype", merge.dtype},
              {"merge_base", onto},
              {"max_logit_difference", merge.quality.max_logit_difference},
              {"merge_rounding", params.merge_rounding},
              {"update_kept", NumberOrNull(merge.quality.update_kept)},
              {"rounding_noise", NumberOrNull(merge.quality.rounding_noise)}})
      << '\n';
  return absl::OkStatus();
}

}  // namespace temper::cli
