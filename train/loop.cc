#include "train/loop.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <utility>

#include "ATen/ops/zeros_like.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "checkpoint/manifest.h"
#include "checkpoint/saver.h"
#include "io/progress.h"
#include "kernels/cpu_allocator.h"
#include "runtime/stop_signal.h"
#include "train/answer_evaluation.h"
#include "train/metrics_log.h"
#include "train/modality.h"
#include "train/sample_log.h"
#include "train/step/step_runner.h"

namespace temper::train {
namespace {

using Clock = std::chrono::steady_clock;

// The share of the loss on the progress line that the latest step makes up.
constexpr double kSmoothing = 0.1;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

Metric Count(std::string name, int64_t value) {
  return {std::move(name), static_cast<double>(value), /*count=*/true};
}

// The key of DataLoader::State in RunRecord::resolved.
constexpr char kLoaderState[] = "feed_state";

std::string ReferenceName(const DataLoader& loader) {
  return absl::StrCat(loader.info().fingerprint, ":",
                      ReferenceSteps(loader.info()));
}

class Loop {
 public:
  Loop(const Run& run, std::vector<sharding::UnitLayout> units)
      : run_(run),
        rank_(run.rank),
        output_(run.config.output),
        record_(run.record),
        shards_(std::move(units), run.strategy, rank_.shard(), rank_.replicas(),
                rank_.kernels(), rank_.host_kernels()),
        train_state_{rank_,
                     run.base,
                     run.carried,
                     run.modality,
                     run.tuning,
                     shards_,
                     std::bind_front(&Optimizer::Moments, &run.optimizer)},
        saver_(train_state_, run.folder, output_, run.digest),
        engine_(
            run.built.model, shards_, rank_.kernels(), rank_.context(),
            {.reshard_after_forward = run.strategy.reshard_after_forward,
             .recompute = run.recompute,
             .interrupted =
                 rank_.world().size() == 1 ? runtime::StopRequested : nullptr}),
        runner_(rank_, engine_, run.objective,
                run.config.objective.router_aux_loss_coef, run.pass_tokens),
        policy_(rank_, run.built, shards_, run.generation_memory,
                run.build_initial),
        best_(run.best) {}

  absl::Status RunToEnd() {
    absl::Status status = Load();
    if (status.ok()) status = Train();
    if (status.ok() && best_) rank_.Say(best_->Verdict());
    // From here on the weights are not those of the last step, so nothing may
    // be saved as its checkpoint.
    if (status.ok() && ResultIsEarlier()) return WriteBestAsResult();
    if (status.ok()) status = saver_.WriteResult(record_);
    if (!absl::IsCancelled(status) && !runtime::IsSharedError(status))
      return status;
    progress_.reset();
    return saver_.Stop(status, State());
  }

 private:
  absl::Status Train() {
    progress_.emplace(io::ProgressOptions{.label = "Training",
                                          .total = record_.steps,
                                          .done = record_.step,
                                          .enabled = rank_.leads()});
    // The run may have been stopped during the evaluation of its saved step.
    ABSL_ASSIGN_OR_RETURN(
        const std::string evaluated,
        rank_.Broadcast(log_ && log_->LastStepWasEvaluated() ? "yes" : ""));
    if (evaluated.empty() && EvaluationIsDue()) {
      ABSL_RETURN_IF_ERROR(Evaluate());
      if (record_.step > 0) {
        ABSL_RETURN_IF_ERROR(SaveIfDue());
      }
    }

    while (record_.step < record_.steps &&
           !(best_ && best_->out_of_patience())) {
      ABSL_RETURN_IF_ERROR(Step());
      if (EvaluationIsDue()) {
        ABSL_RETURN_IF_ERROR(Evaluate());
      }
      ABSL_RETURN_IF_ERROR(SaveIfDue());
    }
    progress_->Finish();
    return absl::OkStatus();
  }

  absl::Status SaveIfDue() {
    return saver_.SaveIfDue(State(),
                            run_.loaders.train->info().steps_per_epoch);
  }

  bool ResultIsEarlier() const {
    return run_.config.evaluation.load_best_model_at_end && best_ &&
           best_->step() > 0 && best_->step() != record_.step;
  }

  absl::Status WriteBestAsResult() {
    const int64_t step = best_.value().step();
    const std::filesystem::path folder =
        checkpoint::CheckpointPath(run_.folder.path(), step);
    // The leader may only just have published it.
    ABSL_RETURN_IF_ERROR(rank_.world().Barrier());
    ABSL_RETURN_IF_ERROR(
        At("load_best_model_at_end",
           checkpoint::VerifyCheckpoint(folder, rank_.world()).status()));
    ABSL_RETURN_IF_ERROR(checkpoint::RestoreCheckpoint(folder, train_state_));
    record_.resolved[checkpoint::kResultStepKey] = absl::StrCat(step);
    return saver_.WriteResult(record_);
  }

  absl::Status Step() {
    const Clock::time_point start = Clock::now();
    const int64_t step = record_.step + 1;
    const OptimizationConfig& optimization = run_.config.optimization;
    rank_.kernels().device().ResetPeak();

    DataLoader& loader = *run_.loaders.train;
    const RandomKey dropout =
        RandomKey(run_.config.seed).Fold("dropout").Fold(step);
    ABSL_ASSIGN_OR_RETURN(
        const Totals totals,
        runner_.Train(loader, step, dropout, ReferenceOf(loader)));
    ABSL_RETURN_IF_ERROR(saver_.CheckFiles());
    const sharding::GradientTotals& gradient = totals.gradient;
    if (!std::isfinite(totals.Mean(0)) || !std::isfinite(gradient.norm)) {
      return absl::AbortedError(absl::StrFormat(
          "step %d: the loss is %g and the gradient norm %g, so the run stops "
          "before they reach the weights. Lower learning_rate, or check the "
          "model's weights. Checkpoints are unharmed, and a resumed run may "
          "take another rate.",
          step, totals.Mean(0), gradient.norm));
    }

    Update update{step,
                  optimization.learning_rate * run_.scheduler.factor(step)};
    if (optimization.max_grad_norm > 0) {
      update.gradient_scale =
          std::min(1.0, optimization.max_grad_norm / (gradient.norm + 1e-6));
    }
    ABSL_RETURN_IF_ERROR(run_.optimizer.Apply(update, shards_));
    ABSL_RETURN_IF_ERROR(shards_.PublishWeights());
    record_.step = step;
    // Taken now, since a step that fails may already have changed it.
    if (std::string state = loader.State(); !state.empty()) {
      record_.resolved[kLoaderState] = std::move(state);
    }
    return Report(totals, update, SecondsSince(start));
  }

  absl::Status Report(const Totals& totals, const Update& update,
                      double seconds) {
    ABSL_ASSIGN_OR_RETURN(const kernels::MemoryStats memory,
                          MemoryOfFullestRank());
    peak_bytes_ = std::max(peak_bytes_, memory.max_allocated_bytes);
    ABSL_ASSIGN_OR_RETURN(const LoaderReport loaded,
                          run_.loaders.train->Report());
    if (!rank_.leads()) return absl::OkStatus();

    std::vector<Metric> metrics;
    for (const std::string& name : run_.objective.metrics()) {
      metrics.push_back({name, totals.Mean(metrics.size())});
    }
    metrics.insert(metrics.end(), loaded.metrics.begin(), loaded.metrics.end());
    if (const std::optional<ExpertUse>& use = totals.experts) {
      metrics.insert(metrics.end(), {{"load_balancing_loss", use->loss},
                                     {"expert-max-load", use->max_load},
                                     Count("experts-unused", use->unused)});
    }
    metrics.insert(metrics.end(),
                   {{"grad-norm", totals.gradient.norm},
                    {"learning-rate", update.learning_rate},
                    Count("num-zeros", totals.gradient.zeros),
                    Count("tokens", totals.tokens),
                    Count("targets", totals.targets),
                    {"iteration-time", seconds},
                    Count("mem-allocated-bytes", memory.allocated_bytes),
                    Count("mem-max-allocated-bytes", peak_bytes_)});
    // A loss of `grpo` hovers around 0, so its reward says more.
    const auto reward = std::ranges::find(metrics, "reward", &Metric::name);
    ShowProgress(
        reward == metrics.end() ? Metric{"loss", totals.Mean(0)} : *reward,
        static_cast<double>(totals.tokens) / seconds);
    if (!loaded.warning.empty()) progress_->Print(loaded.warning);
    ABSL_RETURN_IF_ERROR(samples_->Add("train", update.step, loaded.answers));
    return log_->AddStep(metrics);
  }

  void ShowProgress(const Metric& headline, double tokens_per_second) {
    if (std::isfinite(headline.value)) {
      smoothed_sum_ += kSmoothing * (headline.value - smoothed_sum_);
      smoothed_weight_ += kSmoothing * (1 - smoothed_weight_);
    }
    if (shown_.empty() || record_.step % output_.logging_steps == 0) {
      const int64_t epoch = run_.loaders.train->info().steps_per_epoch;
      shown_ = absl::StrFormat(
          "%s%s %.4f  %.0f tokens/s",
          epoch > 0 ? absl::StrFormat("epoch %.2f  ",
                                      static_cast<double>(record_.step) /
                                          static_cast<double>(epoch))
                    : "",
          headline.name, smoothed_sum_ / smoothed_weight_, tokens_per_second);
    }
    progress_->Update(record_.step, shown_);
  }

  absl::StatusOr<kernels::MemoryStats> MemoryOfFullestRank() const {
    const kernels::MemoryStats own = rank_.kernels().device().memory();
    const size_t ranks = rank_.world().size();
    std::vector<int64_t> table(2 * ranks);
    table[rank_.world().rank()] = own.allocated_bytes;
    table[ranks + rank_.world().rank()] = own.max_allocated_bytes;
    const absl::Span<int64_t> all = absl::MakeSpan(table);
    ABSL_RETURN_IF_ERROR(rank_.world().Sum(all));
    return kernels::MemoryStats{std::ranges::max(all.first(ranks)),
                                std::ranges::max(all.last(ranks))};
  }

  bool EvaluationIsDue() const {
    if (!run_.loaders.eval && run_.answers == nullptr) return false;
    if (record_.step == 0) return run_.config.evaluation.eval_on_start;
    const std::optional<int64_t> interval =
        run_.config.EvalInterval(run_.loaders.train->info().steps_per_epoch);
    return record_.step == record_.steps ||
           (interval && record_.step % *interval == 0);
  }

  absl::Status Evaluate() {
    std::vector<Metric> metrics;
    std::vector<std::string> shown;
    const auto add = [&](const std::string& name,
                         const inference::Estimate& value) {
      metrics.push_back({"eval " + name, value.mean});
      shown.push_back(absl::StrCat(name, " ", Describe(value)));
    };
    if (DataLoader* loader = run_.loaders.eval.get()) {
      ABSL_ASSIGN_OR_RETURN(const Totals totals,
                            runner_.Evaluate(*loader, ReferenceOf(*loader)));
      Scores scores = run_.objective.Score(totals.sums, totals.counts);
      scores.insert(scores.begin(), {"loss", totals.Mean(0)});
      for (const auto& [name, score] : scores) add(name, {score, NAN, NAN, 1});
    }
    AnswerEvaluation::Result answered;
    if (run_.answers != nullptr) {
      ABSL_ASSIGN_OR_RETURN(
          answered, run_.answers->Run(EvaluationSettings(run_.config),
                                      [&](const auto& text, auto requests) {
                                        return policy_.Generate(
                                            text, std::move(requests), 1);
                                      }));
      for (size_t i = 0; i < answered.estimates.size(); ++i) {
        add(run_.answers->names()[i], answered.estimates[i]);
      }
    }
    ABSL_RETURN_IF_ERROR(saver_.CheckFiles());
    if (best_) {
      best_->Add(record_.step, metrics);
      TrackBest();
    }
    if (!rank_.leads() || metrics.empty()) return absl::OkStatus();
    progress_->Print(absl::StrCat(
        "step ", record_.step, ": eval ", absl::StrJoin(shown, ", "),
        answered.notes.empty() ? "" : ". ",
        absl::StrReplaceAll(answered.notes, {{"\n", " "}})));
    ABSL_RETURN_IF_ERROR(samples_->Add("eval", record_.step, answered.answers,
                                       best_ ? best_->step() : 0));
    return log_->Amend(metrics);
  }

  void TrackBest() {
    const BestStep& best = best_.value();
    best.Store(record_.resolved);
    if (run_.config.evaluation.keeps_best()) saver_.Keep(best.step());
  }

  absl::Status RestoreBest(const checkpoint::RunRecord& earlier) {
    if (!best_) return absl::OkStatus();
    const bool keeps = run_.config.evaluation.keeps_best();
    if (!best_->Restore(earlier.resolved) && keeps &&
        earlier.resolved.contains(checkpoint::kBestStepKey)) {
      rank_.Say(
          "warning: the run was evaluated in another way so far, so the best "
          "step is sought from here on.");
    }
    TrackBest();
    if (!run_.config.evaluation.load_best_model_at_end || best_->step() == 0) {
      return absl::OkStatus();
    }
    return At("load_best_model_at_end needs the best checkpoint so far",
              run_.folder.BringCheckpoint(best_->step()));
  }

  checkpoint::RunState State() const {
    return {record_, log_ ? log_->text() : std::string_view(), references_};
  }

  absl::Status Load() {
    const std::optional<checkpoint::Checkpoint>& start = run_.folder.start();
    std::string earlier_metrics;
    if (start) {
      ABSL_ASSIGN_OR_RETURN(
          earlier_metrics,
          io::ReadFile(start->folder / checkpoint::kMetricsFile));
    }
    if (rank_.leads()) {
      ABSL_ASSIGN_OR_RETURN(
          MetricsLog log,
          MetricsLog::Create(run_.folder.path(), earlier_metrics));
      log_.emplace(std::move(log));
      ABSL_ASSIGN_OR_RETURN(
          samples_,
          SampleLog::Open(run_.folder.path(), start ? start->record.step : 0));
    }
    ABSL_RETURN_IF_ERROR(shards_.LoadFrozen());
    for (models::Parameter& parameter : run_.built.parameters.all()) {
      if (!run_.packs_frozen) break;
      ABSL_RETURN_IF_ERROR(parameter.PackForTraining(rank_.kernels()));
    }
    for (sharding::Slice& slice : shards_.slices()) {
      slice.moments.resize(
          run_.optimizer.Moments(slice.parameter->spec).size());
      for (at::Tensor& moment : slice.moments)
        moment = at::zeros_like(slice.weight);
    }
    if (!start) {
      ABSL_RETURN_IF_ERROR(LoadFirstWeights());
    }
    if (run_.objective.needs_reference()) {
      ABSL_RETURN_IF_ERROR(LoadReferences());
    }
    if (start) {
      ABSL_RETURN_IF_ERROR(
          checkpoint::RestoreCheckpoint(start->folder, train_state_));
    }
    for (DataLoader* loader :
         {run_.loaders.train.get(), run_.loaders.eval.get()}) {
      if (loader != nullptr) {
        ABSL_RETURN_IF_ERROR(loader->Attach(policy_));
      }
    }
    kernels::ReleaseFreeCpuMemory();
    ABSL_RETURN_IF_ERROR(saver_.CheckFiles());
    if (!start) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(RestoreBest(start->record));
    // Last, so that a run which stops while loading has no step to save.
    record_.step = start->record.step;
    const auto& resolved = start->record.resolved;
    if (const auto state = resolved.find(kLoaderState);
        state != resolved.end()) {
      run_.loaders.train->Restore(state->second);
      record_.resolved.insert(*state);
    }
    return absl::OkStatus();
  }

  absl::Status LoadFirstWeights() {
    return shards_.LoadTrained([](const models::Parameter& parameter) {
      return absl::StatusOr<models::Source>(parameter.source);
    });
  }

  // Reads reference log-probabilities from the checkpoint, or else computes
  // them with the initial weights.
  absl::Status LoadReferences() {
    checkpoint::References stored;
    const std::optional<checkpoint::Checkpoint>& start = run_.folder.start();
    if (start) {
      ABSL_ASSIGN_OR_RETURN(stored, checkpoint::ReadReferences(start->folder));
    }
    for (DataLoader* loader :
         {run_.loaders.train.get(), run_.loaders.eval.get()}) {
      if (loader == nullptr) continue;
      std::vector<double>& values = stored[ReferenceName(*loader)];
      if (std::ssize(values) != loader->info().documents) {
        if (start) {
          ABSL_RETURN_IF_ERROR(LoadFirstWeights());
        }
        ABSL_ASSIGN_OR_RETURN(values, runner_.ComputeReference(*loader));
      }
      references_[ReferenceName(*loader)] = values;
    }
    return absl::OkStatus();
  }

  absl::Span<double> ReferenceOf(const DataLoader& loader) {
    if (references_.empty()) return {};
    return absl::MakeSpan(references_.at(ReferenceName(loader)));
  }

  const Run& run_;
  const runtime::Rank& rank_;
  const checkpoint::OutputConfig& output_;
  checkpoint::RunRecord record_;
  sharding::Shards shards_;
  const checkpoint::TrainState train_state_;
  checkpoint::Saver saver_;
  Engine engine_;
  StepRunner runner_;
  Policy policy_;
  std::optional<BestStep> best_;
  checkpoint::References references_;
  int64_t peak_bytes_ = 0;
  // Only the leader has these two.
  std::optional<MetricsLog> log_;
  std::optional<SampleLog> samples_;
  std::optional<io::Progress> progress_;
  std::string shown_;
  double smoothed_sum_ = 0;
  double smoothed_weight_ = 0;
};

}  // namespace

absl::Status RunTraining(const Run& run) {
  ABSL_ASSIGN_OR_RETURN(
      std::vector<sharding::UnitLayout> units,
      sharding::LayOutUnits(run.built.parameters, run.built.tree,
                            run.rank.shard().size()));
  return Loop(run, std::move(units)).RunToEnd();
}

}  // namespace temper::train
