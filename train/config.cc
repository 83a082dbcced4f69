#include "train/config.h"

#include <algorithm>

namespace temper::train {

void OptimizationConfig::Declare(registry::Fields& f) {
  f.Add("learning_rate", &learning_rate, "The peak learning rate.").AtLeast(0);
  f.Add("max_grad_norm", &max_grad_norm,
        "Gradients are clipped to this norm. 0 turns clipping off.")
      .AtLeast(0);
  f.Add("optim_config", &optim_config, "The optimiser.").PluginOf("optimizer");
  f.Add("lr_scheduler_config", &lr_scheduler_config,
        "How the rate changes over the run.")
      .PluginOf("scheduler");
}

void ObjectiveConfig::Declare(registry::Fields& f) {
  f.Add("mtp_loss_scaling_factor", &mtp_loss_scaling_factor,
        "The weight of the mean of the multi-token losses.")
      .AtLeast(0);
  f.Add("router_aux_loss_coef", &router_aux_loss_coef,
        "The weight of the loss that spreads tokens evenly over a model's "
        "experts.")
      .AtLeast(0);
  f.Add("pref_loss", &pref_loss, "The loss of `dpo`.")
      .OneOf({"sigmoid", "orpo", "simpo"});
  f.Add("pref_beta", &pref_beta, "The preference loss's beta.").Above(0);
  f.Add("pref_ftx", &pref_ftx,
        "The weight of a supervised loss on the chosen answer.")
      .AtLeast(0);
  f.Add("simpo_gamma", &simpo_gamma, "The margin that `simpo` aims for.");
  f.Add("dpo_label_smoothing", &dpo_label_smoothing,
        "For `sigmoid`: the share of pairs that are taken to be mislabelled.")
      .AtLeast(0)
      .Below(0.5);
  f.Add("ld_alpha", &ld_alpha,
        "The weight of an answer's tokens past the shorter answer's length.")
      .AtLeast(0)
      .AtMost(1);
}

void OnlineConfig::Declare(registry::Fields& f) {
  f.Add("rewards", &rewards,
        "For `grpo`: a list of `scorer` plugins, whose weighted sum is an "
        "answer's reward.");
  f.Add("num_generations", &num_generations,
        "For `grpo`: the answers that are sampled for each prompt.")
      .AtLeast(2)
      .AtMost(1024);
  f.Add("max_completion_length", &max_completion_length,
        "For `grpo` and `distill`: the most tokens of an answer.")
      .AtLeast(1)
      .AtMost(1 << 20);
  f.Add("loss_type", &loss_type, "The loss of `grpo`.")
      .OneOf({"dapo", "grpo", "dr_grpo", "cispo"});
  f.Add(
       "importance_sampling_level", &importance_sampling_level,
       "Whether `grpo` has a probability ratio for each token, or one for each "
       "answer (GSPO).")
      .OneOf({"token", "sequence"});
  f.Add("beta", &beta,
        "For `grpo`: the weight of the KL term, by default 0. For `distill`: 0 "
        "is forward KL and 1, the default, reverse KL.")
      .AtLeast(0);
  f.Add("epsilon", &epsilon, "For `grpo`: how far below 1 a ratio is clipped.")
      .AtLeast(0);
  f.Add("epsilon_high", &epsilon_high,
        "How far above 1 it is clipped, by default `epsilon`. For `cispo`, the "
        "largest ratio itself.")
      .AtLeast(0);
  f.Add("num_iterations", &num_iterations,
        "For `grpo`: the steps that train on each set of samples.")
      .AtLeast(1)
      .AtMost(1024);
  f.Add("scale_rewards", &scale_rewards,
        "For `grpo`: whose standard deviation divides an advantage.")
      .OneOf({"group", "batch", "none"});
  f.Add("mask_truncated_completions", &mask_truncated_completions,
        "For `grpo`: leaves answers that reach `max_completion_length` out of "
        "the loss.");
  f.Add("teacher_model", &teacher_model,
        "For `distill`: the teacher's folder, or its name on the hub.")
      .Alias("teacher_model_name_or_path");
  f.Add("teacher_quant_config", &teacher_quant_config,
        "As `quant_config`, for the teacher.")
      .PluginOf("quantization");
  f.Add("lmbda", &lmbda,
        "For `distill`: 1 trains on the model's own answers, and 0 on the "
        "data's replies.");
}

absl::Status OnlineConfig::Validate() const {
  if (lmbda == 0 || lmbda == 1) return absl::OkStatus();
  return Refuse(
      "lmbda is %g. Use 1 for the model's own answers, or 0 for the data's "
      "replies.",
      lmbda);
}

void EvaluationConfig::Declare(registry::Fields& f) {
  f.Add("eval_metrics", &eval_metrics,
        "A list of `scorer` plugins, which evaluation applies to the model's "
        "answers.");
  f.Add("predictions", &predictions,
        "A JSONL file for each evaluated row's prompt, reference, answer and "
        "scores.");
  f.Add("eval_epochs", &eval_epochs,
        "The interval of evaluation in epochs. Overrides `eval_steps`.")
      .Above(0)
      .AtMost(1e6);
  f.Add("eval_on_start", &eval_on_start, "Also evaluates before step 1.");
  f.Add("load_best_model_at_end", &load_best_model_at_end,
        "Makes the best evaluated step the run's result, and not the last.");
  f.Add("metric_for_best_model", &metric_for_best_model,
        "What the best step is chosen by, such as `exact_match`.");
  f.Add("greater_is_better", &greater_is_better,
        "For that metric. By default true, unless it is the loss.");
  f.Add("early_stopping_patience", &early_stopping_patience,
        "Ends the run after this many evaluations in a row without a new best.")
      .AtLeast(1);
}

std::optional<int64_t> Config::EvalInterval(int64_t steps_per_epoch) const {
  if (!evaluation.eval_epochs) return output.eval_steps;
  const double steps =
      static_cast<double>(steps_per_epoch) * *evaluation.eval_epochs;
  return std::max<int64_t>(1, static_cast<int64_t>(steps));
}

}  // namespace temper::train
