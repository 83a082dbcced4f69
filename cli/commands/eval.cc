// `eval`: prints the loss, and any other scores, on held-out data.

#include <cmath>
#include <utility>

#include "base/hash.h"
#include "cli/commands/commands.h"
#include "cli/earlier_runs.h"
#include "cli/sizing.h"
#include "inference/answers.h"
#include "inference/many_ranks.h"
#include "io/mapped_file.h"
#include "nlohmann/json.hpp"
#include "sharding/runtime/ulysses.h"
#include "train/answer_evaluation.h"
#include "train/modalities.h"
#include "train/objectives/classification.h"
#include "train/objectives/preference.h"
#include "train/objectives/supervised.h"
#include "train/step/step_runner.h"

namespace temper::cli {
namespace {

using inference::ServedModel;

// Loads the weights of `served`, sharded, and calls `run` while they are held.
template <typename Result>
absl::StatusOr<Result> WithWeights(
    const runtime::Rank& rank, const ServedModel& served,
    const sharding::Strategy& strategy, const train::Objective& objective,
    absl::FunctionRef<absl::StatusOr<Result>(train::StepRunner)> run) {
  ABSL_RETURN_IF_ERROR(rank.job().Agree(
      {{"config.json", Sha256(io::DumpJson(served.choice.base.config))}}));
  ABSL_RETURN_IF_ERROR(
      checkpoint::CheckSameWeights(rank, "the weights", served.files));
  const peft::BuiltModel& built = *served.built;
  ABSL_ASSIGN_OR_RETURN(
      std::vector<sharding::UnitLayout> units,
      sharding::LayOutUnits(built.parameters, built.tree, rank.shard().size()));
  kernels::Kernels& kernels = served.rank->kernels();
  sharding::Shards shards(std::move(units), strategy, rank.shard(),
                          rank.replicas(), kernels,
                          served.rank->host_kernels());
  ABSL_RETURN_IF_ERROR(shards.LoadFrozen());
  train::Engine engine(built.model, shards, kernels, rank.context(), {});
  absl::StatusOr<Result> result = run({rank, engine, objective});
  ABSL_RETURN_IF_ERROR(result.status());
  ABSL_RETURN_IF_ERROR(rank.ShareError(io::CheckMappedFiles()));
  return result;
}

data::RowKind RowsFor(const checkpoint::BaseModel& base) {
  if (!base.scores()) return data::RowKind::kAsFirstRow;
  return base.labels.empty() ? data::RowKind::kPairs : data::RowKind::kLabelled;
}

absl::StatusOr<std::unique_ptr<train::Objective>> ChooseObjective(
    const checkpoint::BaseModel& base, bool pairs, const Config& config) {
  if (!base.scores() && !pairs) return train::MakeSupervised(0, 0);
  if (config.mesh.cp_size > 1) {
    return Refuse(
        "cp_size above 1 is for a language model's loss. Set it to 1.");
  }
  if (!base.scores()) return train::MakePreference(config.objective);
  if (pairs) return train::MakeRewardModelling();
  return train::MakeClassification(std::ssize(base.labels));
}

// Returns DPO's reference log-probabilities, from the weights before tuning.
absl::StatusOr<std::vector<double>> ComputeReference(
    const runtime::Rank& rank, const Config& config,
    const checkpoint::WeightChoice& tuned, const sharding::Strategy& strategy,
    const train::Objective& objective, train::DataLoader& loader) {
  std::vector<std::filesystem::path> adapters;
  adapters.reserve(tuned.adapters.size());
  for (const auto& adapter : tuned.adapters) adapters.push_back(adapter.folder);
  const std::optional<Config> before = ConfigBeforeTuning(
      config, tuned.base.name, tuned.base.snapshot.commit, adapters);
  if (!before) {
    return Refuse(
        "DPO's rewards compare a model with the one that it was tuned from, "
        "which is not known for %s. Give a run's run.yaml or an adapter, or "
        "set pref_loss=simpo, which needs no reference.",
        tuned.base.name);
  }
  rank.Say("The reference model comes first.");
  ABSL_ASSIGN_OR_RETURN(const ServedModel reference,
                        ServedModel::Open(rank, *before));
  if (reference.choice.base.architecture.vocab_size !=
      tuned.base.architecture.vocab_size) {
    return Refuse(
        "The reference model has another vocabulary. Give the run's "
        "add_tokens and add_special_tokens, or set pref_loss=simpo.");
  }
  return WithWeights<std::vector<double>>(
      rank, reference, strategy, objective, [&](train::StepRunner runner) {
        return runner.ComputeReference(loader);
      });
}

void AddInterval(const std::string& name, const inference::Estimate& estimate,
                 io::Json& result) {
  result["intervals"][name] = {estimate.low, estimate.high};
}

absl::StatusOr<io::Json> EvaluateLoss(const runtime::Rank& rank,
                                      const Config& config,
                                      const ServedModel& served,
                                      const train::Modality& modality,
                                      const sharding::Strategy& strategy) {
  const checkpoint::BaseModel& base = served.choice.base;
  ABSL_ASSIGN_OR_RETURN(
      const train::DataLoaders loaders,
      modality.EvaluationLoader(config, {RowsFor(base), &rank}));
  rank.Say(loaders.summary);
  train::DataLoader& loader = *loaders.eval;
  ABSL_RETURN_IF_ERROR(
      rank.job().Agree({{"eval_dataset", loader.info().fingerprint}}));
  const bool pairs = loader.info().pairs;
  ABSL_ASSIGN_OR_RETURN(const auto objective,
                        ChooseObjective(base, pairs, config));

  std::vector<double> reference;
  if (objective->needs_reference()) {
    ABSL_ASSIGN_OR_RETURN(
        reference, ComputeReference(rank, config, served.choice, strategy,
                                    *objective, loader));
  }
  ABSL_ASSIGN_OR_RETURN(
      const train::Totals totals,
      WithWeights<train::Totals>(
          rank, served, strategy, *objective, [&](train::StepRunner runner) {
            return runner.Evaluate(loader, absl::MakeSpan(reference));
          }));
  if (totals.targets > 0 && !std::isfinite(totals.Mean(0))) {
    return absl::AbortedError(
        absl::StrFormat("The loss is %g. Check the weights.", totals.Mean(0)));
  }
  io::Json result = {{objective->metrics().front(), totals.Mean(0)},
                     {"targets", totals.targets},
                     {"rows", totals.documents / (pairs ? 2 : 1)}};
  ABSL_ASSIGN_OR_RETURN(const train::Scores of_answers, loader.Score(served));
  for (const train::Scores& scores :
       {objective->Score(totals.sums, totals.counts), of_answers}) {
    for (const auto& [name, score] : scores) result[name] = score;
  }
  for (const char* share : {"accuracy", "rewards/accuracies"}) {
    if (!result.contains(share)) continue;
    AddInterval(share,
                inference::EstimateShare(result[share].get<double>(),
                                         result["rows"].get<int64_t>()),
                result);
  }
  return result;
}

absl::Status AddScoresOfAnswers(const runtime::Rank& rank, const Config& config,
                                const ServedModel& served,
                                train::AnswerEvaluation& answers,
                                io::Json& result) {
  inference::GenerationConfig settings = train::EvaluationSettings(config);
  if (config.overridden.contains("temperature")) {
    settings.temperature = config.generation.temperature;
  }
  if (config.overridden.contains("max_new_tokens")) {
    settings.max_new_tokens = config.generation.max_new_tokens;
  }
  ABSL_RETURN_IF_ERROR(served.LoadWhole());
  const auto generate = [&](const inference::TextModel& text,
                            std::vector<inference::Request> requests) {
    inference::Engine engine(served.built->model, served.rank->kernels(),
                             inference::EngineOptionsOf(text, served));
    return inference::GenerateOnAllRanks(rank, engine, std::move(requests), 1);
  };
  ABSL_ASSIGN_OR_RETURN(const auto scored, answers.Run(settings, generate));
  ABSL_RETURN_IF_ERROR(rank.ShareError(io::CheckMappedFiles()));
  for (size_t i = 0; i < scored.estimates.size(); ++i) {
    const std::string& name = answers.names()[i];
    const inference::Estimate& estimate = scored.estimates[i];
    result[name] = estimate.mean;
    AddInterval(name, estimate, result);
    result["scored"][name] = estimate.count;
    rank.Say(
        absl::StrFormat("%s: %s on %d rows, with its 95%% confidence interval.",
                        name, train::Describe(estimate), estimate.count));
  }
  rank.Say(scored.notes);
  return absl::OkStatus();
}

}  // namespace

absl::Status EvalCommand(const runtime::Rank& rank, const Config& given,
                         std::ostream& out) {
  Config config = given;
  UseOneAdapter(config);
  ResolveGlobalBatch(rank.mesh(), config);
  ABSL_ASSIGN_OR_RETURN(const sharding::Strategy strategy,
                        ChooseStrategy(rank.mesh(), config));
  ABSL_ASSIGN_OR_RETURN(const ServedModel served,
                        ServedModel::Open(rank, config));
  const checkpoint::BaseModel& base = served.choice.base;
  ABSL_RETURN_IF_ERROR(
      sharding::CheckUlysses(base.architecture, rank.context().size()));
  ABSL_ASSIGN_OR_RETURN(const auto modality,
                        train::OpenModality(served, config));
  ABSL_ASSIGN_OR_RETURN(const auto answers,
                        train::AnswerEvaluation::Open(rank, config, *modality,
                                                      base, RowsFor(base)));
  io::Json result = io::Json::object();
  if (answers) {
    rank.Say(answers->rows().summary);
    ABSL_RETURN_IF_ERROR(answers->Start());
  }
  if (config.online.teacher_model) {
    rank.Say(
        "`eval` does not run the teacher: the divergence is `eval loss` in the "
        "run's metrics.jsonl. Rows without a reply need eval_metrics.");
  }
  const data::DataConfig rows =
      train::WithRowsForLoss(config, answers.get()).data;
  if (!answers || (!config.online.samples() &&
                   (rows.eval_size > 0 || !rows.eval_dataset.is_null()))) {
    ABSL_ASSIGN_OR_RETURN(
        result, EvaluateLoss(rank, config, served, *modality, strategy));
  } else {
    result["rows"] = answers->rows().questions.size();
  }
  if (answers) {
    ABSL_RETURN_IF_ERROR(
        AddScoresOfAnswers(rank, config, served, *answers, result));
  }
  // These come last, after all that they are about.
  for (const char* key : {"intervals", "scored"}) {
    const io::Json details = result.value(key, io::Json());
    if (result.erase(key) > 0) result[key] = details;
  }
  if (rank.leads()) out << io::DumpJson(result) << '\n';
  return absl::OkStatus();
}

}  // namespace temper::cli
