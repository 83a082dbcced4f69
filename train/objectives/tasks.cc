#include "train/objectives/tasks.h"

#include "train/objectives/preference.h"
#include "train/objectives/supervised.h"

namespace temper::train {
namespace {

using registry::NoParams;

absl::Status RefuseScorer(const Config& config) {
  if (config.model.model_class == "llm") return absl::OkStatus();
  return Refuse("model_class is cls, which only `rm` trains.");
}

absl::Status RefuseSupervisedOnly(const Config& config) {
  if (config.model.mtp_num_layers > 0) {
    return Refuse("mtp_num_layers is for supervised tuning. Set it to 0.");
  }
  if (config.mesh.cp_size > 1) {
    return Refuse("cp_size above 1 is for supervised tuning. Set it to 1.");
  }
  return absl::OkStatus();
}

absl::StatusOr<Task> Sft(const NoParams& /*params*/, const Config& config) {
  ABSL_RETURN_IF_ERROR(RefuseScorer(config));
  return Task{MakeSupervised(config.model.mtp_num_layers,
                             config.objective.mtp_loss_scaling_factor)};
}

absl::StatusOr<Task> Dpo(const NoParams& /*params*/, const Config& config) {
  ABSL_RETURN_IF_ERROR(RefuseScorer(config));
  ABSL_RETURN_IF_ERROR(RefuseSupervisedOnly(config));
  if (config.objective.dpo_label_smoothing > 0 &&
      config.objective.pref_loss != "sigmoid") {
    return Refuse(
        "dpo_label_smoothing has no effect on pref_loss %s. Remove it.",
        config.objective.pref_loss);
  }
  return Task{MakePreference(config.objective), data::RowKind::kPairs};
}

absl::StatusOr<Task> Rm(const NoParams& /*params*/, const Config& config) {
  ABSL_RETURN_IF_ERROR(RefuseSupervisedOnly(config));
  return Task{MakeRewardModelling(), data::RowKind::kPairs,
              models::HeadKind::kScore};
}

}  // namespace

const TaskFamily& Tasks() {
  static const auto* const kFamily = new TaskFamily(
      {.name = "objective", .key = "the command"},
      {
          {"sft", "Predicts the targets of each row.", &Sft},
          {"dpo", "Prefers the chosen answer of each pair.", &Dpo},
          {"rm", "Scores the chosen answer of each pair higher.", &Rm},
      });
  return *kFamily;
}

}  // namespace temper::train
