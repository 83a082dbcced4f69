#include "cli/config_warnings.h"

#include "absl/strings/str_format.h"
#include "cli/program.h"
#include "peft/method.h"

namespace temper::cli {
namespace {

std::string WarningOfLikelyMistake(std::string_view task, const Config& config,
                                   int64_t steps) {
  constexpr int64_t kTrialSteps = 50;
  const registry::Value* init = config.model.init_config.Find("name");
  const bool from_scratch =
      (init ? *init : config.model.init_config).text() == "random";
  if (task != "sft" || steps < kTrialSteps || from_scratch) return "";
  const peft::Method method =
      peft::ParseMethod(config.model.peft_config).value_or(peft::Method());
  const bool lora = std::holds_alternative<peft::LoraParams>(method);
  const double rate = config.optimization.learning_rate;
  std::string_view problem;
  if (!lora && rate >= 1e-4 && config.schedule.global_batch_size < 4) {
    problem =
        "tuning the model's own weights at this learning_rate, on fewer than "
        "four rows a step, can make it worse";
  } else if (lora && rate <= 1e-5) {
    problem = "LoRA learns very little at a learning_rate of 1e-5 or less";
  } else if (rate > (lora ? 1e-2 : 2e-3)) {
    problem = "a learning_rate this high usually ruins a pretrained model";
  } else {
    return "";
  }
  return absl::StrFormat(
      "warning: %s. `%s init model=... train_dataset=...` suggests settings.\n",
      problem, ProgramName());
}

}  // namespace

std::string ConfigWarnings(std::string_view task, const Config& config,
                           const train::Scheduler& scheduler, int64_t steps,
                           int ranks) {
  std::string text = WarningOfLikelyMistake(task, config, steps);
  const train::OnlineConfig& online = config.online;
  if (task == "grpo" && online.loss_type == "cispo" &&
      online.epsilon_high.value_or(online.epsilon) < 1) {
    text +=
        "warning: under cispo, epsilon_high is the largest ratio itself, so a "
        "value below 1 caps every token. 5 is usual.\n";
  }
  if (task == "grpo" && config.optimization.learning_rate > 5e-4) {
    text +=
        "warning: this learning_rate is high for `grpo`. LoRA usually takes "
        "1e-5 to 3e-4, and full tuning 1e-6.\n";
  }
  if (config.evaluation.keeps_best() && !config.EvalInterval(1)) {
    text +=
        "warning: without eval_steps only the last step is evaluated, so it is "
        "also the best.\n";
  }
  if (task != "dpo" &&
      config.objective.pref_loss != train::ObjectiveConfig().pref_loss) {
    text += "warning: pref_loss has no effect here. It is for `dpo`.\n";
  }
  if (config.view.world_size.value_or(ranks) != ranks) {
    absl::StrAppendFormat(
        &text,
        "warning: world_size is only for `batches` and `plan`. Ranks: %d. To "
        "start more, set nproc_per_node.\n",
        ranks);
  }
  if (scheduler.warmup_steps >= steps) {
    absl::StrAppendFormat(&text,
                          "warning: the warm-up takes %d steps and the run %d, "
                          "so learning_rate is never reached.\n",
                          scheduler.warmup_steps, steps);
  }
  return text;
}

}  // namespace temper::cli
