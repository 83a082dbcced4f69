#include "train/objectives/tasks.h"

#include "train/objectives/classification.h"
#include "train/objectives/preference.h"
#include "train/objectives/supervised.h"
#include "train/online/distill.h"
#include "train/online/grpo.h"

namespace temper::train {
namespace {

using registry::NoParams;

absl::Status RefuseSupervisedOnly(const Config& config) {
  if (config.model.mtp_num_layers > 0) {
    return Refuse(
        "mtp_num_layers is for supervised tuning of a language model. Set it "
        "to 0.");
  }
  if (config.mesh.cp_size > 1) {
    return Refuse(
        "cp_size above 1 is for supervised tuning of a language model. Set it "
        "to 1.");
  }
  return absl::OkStatus();
}

absl::StatusOr<Task> Sft(const NoParams& /*params*/, const Config& config) {
  if (config.model.model_class == "cls") {
    ABSL_RETURN_IF_ERROR(RefuseSupervisedOnly(config));
    return Task{&MakeClassification, data::RowKind::kLabelled,
                models::HeadKind::kScore};
  }
  return Task{[depths = config.model.mtp_num_layers,
               factor = config.objective.mtp_loss_scaling_factor](int64_t) {
    return MakeSupervised(depths, factor);
  }};
}

absl::StatusOr<Task> Dpo(const NoParams& /*params*/, const Config& config) {
  if (config.model.model_class == "cls") {
    return Refuse(
        "model_class is cls, which `train` and `rm` take, not `dpo`.");
  }
  ABSL_RETURN_IF_ERROR(RefuseSupervisedOnly(config));
  if (config.objective.dpo_label_smoothing > 0 &&
      config.objective.pref_loss != "sigmoid") {
    return Refuse(
        "dpo_label_smoothing has no effect on pref_loss %s. Remove it.",
        config.objective.pref_loss);
  }
  return Task{[settings = config.objective](int64_t) {
                return MakePreference(settings);
              },
              data::RowKind::kPairs};
}

absl::StatusOr<Task> Rm(const NoParams& /*params*/, const Config& config) {
  ABSL_RETURN_IF_ERROR(RefuseSupervisedOnly(config));
  return Task{[](int64_t) { return MakeRewardModelling(); },
              data::RowKind::kPairs, models::HeadKind::kScore};
}

template <absl::StatusOr<Task> (*kMake)(const Config&)>
absl::StatusOr<Task> Online(const NoParams& /*params*/, const Config& config) {
  if (config.model.model_class == "cls") {
    return Refuse(
        "model_class is cls, but this command tunes a language model.");
  }
  ABSL_RETURN_IF_ERROR(RefuseSupervisedOnly(config));
  if (config.generation.temperature == 0) {
    return Refuse("temperature is 0, but this command needs it to be above 0.");
  }
  return kMake(config);
}

}  // namespace

const TaskFamily& Tasks() {
  static const auto* const kFamily = new TaskFamily(
      {.name = "objective", .key = "the command"},
      {
          {"sft", "Predicts the targets of each row, or its label.", &Sft},
          {"dpo", "Prefers the chosen answer of each pair.", &Dpo},
          {"rm", "Scores the chosen answer of each pair higher.", &Rm},
          {"grpo",
           "Prefers the better rewarded of its own answers to a prompt.",
           &Online<MakeGrpo>},
          {"distill", "Follows a teacher model's distribution.",
           &Online<MakeDistillation>},
      });
  return *kFamily;
}

}  // namespace temper::train
