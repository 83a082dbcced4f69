// The keys of the optimiser, of the objectives and of evaluation.

#ifndef TEMPER_TRAIN_CONFIG_H_
#define TEMPER_TRAIN_CONFIG_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/load.h"
#include "data/schedule.h"
#include "distributed/mesh.h"
#include "inference/config.h"
#include "registry/fields.h"
#include "registry/value.h"

namespace temper::train {

struct OptimizationConfig {
  double learning_rate = 1e-4;
  double max_grad_norm = 1;
  registry::Value optim_config;
  registry::Value lr_scheduler_config;

  void Declare(registry::Fields& f);
};

struct ObjectiveConfig {
  double mtp_loss_scaling_factor = 0.1;
  double router_aux_loss_coef = 0;
  std::string pref_loss = "sigmoid";
  double pref_beta = 0.1;
  double pref_ftx = 0;
  double simpo_gamma = 0.5;
  double dpo_label_smoothing = 0;
  std::optional<double> ld_alpha;

  void Declare(registry::Fields& f);
};

// For `grpo` and `distill`, which train on the model's own answers.
struct OnlineConfig {
  std::vector<registry::Value> rewards;
  int64_t num_generations = 8;
  int64_t max_completion_length = 512;
  std::string loss_type = "dapo";
  std::string importance_sampling_level = "token";
  std::optional<double> beta;
  double epsilon = 0.2;
  std::optional<double> epsilon_high;
  int64_t num_iterations = 1;
  std::string scale_rewards = "group";
  bool mask_truncated_completions = false;
  std::optional<std::string> teacher_model;
  registry::Value teacher_quant_config;
  double lmbda = 1;

  void Declare(registry::Fields& f);
  absl::Status Validate() const;

  // Whether the config is for a run that samples, whose rows are prompts.
  bool samples() const {
    return !rewards.empty() || (teacher_model && lmbda == 1);
  }
};

struct EvaluationConfig {
  std::vector<registry::Value> eval_metrics;
  std::optional<std::string> predictions;
  std::optional<double> eval_epochs;
  bool eval_on_start = false;
  bool load_best_model_at_end = false;
  std::string metric_for_best_model = "eval loss";
  std::optional<bool> greater_is_better;
  std::optional<int64_t> early_stopping_patience;

  void Declare(registry::Fields& f);

  // Whether each best step so far is saved, and spared from deletion.
  bool keeps_best() const {
    return load_best_model_at_end || early_stopping_patience.has_value();
  }
};

// What this package reads.
struct Config : inference::Config {
  data::DataConfig data;
  data::ScheduleConfig schedule;
  OptimizationConfig optimization;
  ObjectiveConfig objective;
  OnlineConfig online;
  EvaluationConfig evaluation;

  // Returns the steps between evaluations that `eval_epochs` or `eval_steps`
  // ask for.
  std::optional<int64_t> EvalInterval(int64_t steps_per_epoch) const;
  distributed::MeshConfig mesh;
};

}  // namespace temper::train

#endif  // TEMPER_TRAIN_CONFIG_H_
