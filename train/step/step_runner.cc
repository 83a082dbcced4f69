#include "train/step/step_runner.h"

#include <algorithm>
#include <utility>

#include "io/progress.h"
#include "train/step/passes.h"
#include "train/step/rounds.h"

namespace temper::train {
namespace {

// Gives each rank about as many tokens as the others in every round.
std::vector<Round> Balanced(std::vector<Batch> step, int64_t max_tokens,
                            const distributed::Group& data) {
  std::vector<int64_t> tokens;
  tokens.reserve(step.size());
  for (const Batch& batch : step)
    tokens.push_back(std::ssize(batch.rows.tokens));
  std::vector<Round> rounds;
  int64_t number = 0;
  for (std::vector<int>& owners : PlanRounds(tokens, data.size(), max_tokens)) {
    Round& round = rounds.emplace_back(Round{.owners = std::move(owners)});
    for (const int owner : round.owners) {
      if (owner == data.rank()) {
        round.batches.push_back(std::move(step[number]));
        round.numbers.push_back(number);
      }
      ++number;
    }
  }
  return rounds;
}

// Makes a round of each of this rank's `batches`.
std::vector<Round> InTurn(std::vector<Batch> batches,
                          const distributed::Group& data) {
  std::vector<Round> rounds(batches.size());
  for (int64_t i = 0; i < std::ssize(rounds); ++i) {
    rounds[i].batches.push_back(std::move(batches[i]));
    rounds[i].numbers.push_back(i * data.size() + data.rank());
  }
  return rounds;
}

}  // namespace

Totals StepRunner::NoTotals() const {
  const std::vector<double> zeros(objective_.num_sums());
  return {.sums = zeros, .counts = zeros};
}

absl::StatusOr<std::vector<Round>> StepRunner::Load(DataLoader& loader,
                                                    int64_t step) {
  const bool on_gpu = rank_.gpu() != nullptr;
  if (!on_gpu && pass_tokens_ > 0 && loader.info().whole_steps) {
    return Balanced(loader.WholeStep(step), pass_tokens_, rank_.data());
  }
  absl::StatusOr<std::vector<Batch>> loaded = loader.Step(step);
  ABSL_RETURN_IF_ERROR(rank_.ShareError(loaded.status()));
  ABSL_ASSIGN_OR_RETURN(
      std::vector<Batch> passes,
      JoinMicroBatches(*std::move(loaded), on_gpu ? pass_tokens_ : 0,
                       rank_.data()));
  return InTurn(std::move(passes), rank_.data());
}

absl::Status StepRunner::Count(const std::vector<Round>& rounds,
                               Totals& totals) {
  // Whole numbers, so that the order of the sum over ranks does not matter.
  const size_t metrics = totals.counts.size();
  std::vector<double> counts(metrics + 3);
  for (const Round& round : rounds) {
    for (const Batch& batch : round.batches) {
      const data::MicroBatch& rows = batch.rows;
      objective_.Count(rows, absl::MakeSpan(counts).first(metrics));
      counts[metrics] += static_cast<double>(rows.tokens.size());
      counts[metrics + 1] +=
          static_cast<double>(std::ssize(rows.labels) -
                              std::ranges::count(rows.labels, data::kNoTarget));
      counts[metrics + 2] += static_cast<double>(rows.documents.size());
    }
  }
  ABSL_RETURN_IF_ERROR(rank_.data().Sum(absl::MakeSpan(counts)));
  for (size_t i = 0; i < metrics; ++i) totals.counts[i] += counts[i];
  totals.tokens += static_cast<int64_t>(counts[metrics]);
  totals.targets += static_cast<int64_t>(counts[metrics + 1]);
  totals.documents += static_cast<int64_t>(counts[metrics + 2]);
  return absl::OkStatus();
}

absl::Status StepRunner::AddStep(DataLoader& loader, int64_t step,
                                 std::optional<RandomKey> dropout,
                                 absl::Span<double> reference, Totals& totals) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Round> rounds, Load(loader, step));
  ABSL_RETURN_IF_ERROR(Count(rounds, totals));

  int64_t passes = 0;
  for (const Round& round : rounds) {
    passes +=
        round.owners.empty() ? rank_.data().size() : std::ssize(round.owners);
  }
  // A row of sums for each pass, which only its own ranks fill.
  const size_t metrics = totals.sums.size();
  std::vector<double> table(passes * metrics);
  LoadBalancing balancing(engine_.model(), router_aux_loss_coef_, totals.tokens,
                          passes, rank_.context());
  const auto apply = [&](int64_t pass, const data::MicroBatch& rows,
                         Head& head) {
    objective_.Apply(
        rows, head,
        {totals.counts, absl::MakeSpan(table).subspan(pass * metrics, metrics),
         reference});
  };
  const auto balance = [&](int64_t pass, models::RouterLog& log) {
    return balancing.Add(pass, log);
  };
  for (const Round& round : rounds) {
    ABSL_RETURN_IF_ERROR(rank_.CheckInterrupted());
    ABSL_RETURN_IF_ERROR(dropout
                             ? engine_.Train(round, *dropout, apply, balance)
                             : engine_.Evaluate(round, apply));
  }
  if (dropout) {
    ABSL_ASSIGN_OR_RETURN(totals.gradient, engine_.FinishTraining());
    if (engine_.model().num_experts > 0) {
      ABSL_ASSIGN_OR_RETURN(totals.experts, balancing.Finish(rank_.world()));
    }
  } else {
    engine_.Synchronize();
  }
  ABSL_RETURN_IF_ERROR(rank_.world().Sum(absl::MakeSpan(table)));
  for (size_t i = 0; i < table.size(); ++i)
    totals.sums[i % metrics] += table[i];
  return absl::OkStatus();
}

absl::StatusOr<Totals> StepRunner::Train(DataLoader& loader, int64_t step,
                                         RandomKey dropout,
                                         absl::Span<double> reference) {
  Totals totals = NoTotals();
  ABSL_RETURN_IF_ERROR(AddStep(loader, step, dropout, reference, totals));
  return totals;
}

absl::StatusOr<Totals> StepRunner::Evaluate(DataLoader& loader,
                                            absl::Span<double> reference) {
  Totals totals = NoTotals();
  const int64_t steps = loader.info().steps;
  for (int64_t step = 1; step <= steps; ++step) {
    ABSL_RETURN_IF_ERROR(
        AddStep(loader, step, std::nullopt, reference, totals));
  }
  return totals;
}

absl::StatusOr<std::vector<double>> StepRunner::ComputeReference(
    DataLoader& loader) {
  std::vector<double> reference(loader.info().documents);
  const MetricSums sums{.reference = absl::MakeSpan(reference)};
  const int64_t steps = ReferenceSteps(loader.info());
  io::Progress progress(
      {.label = "Reference", .total = steps, .enabled = rank_.leads()});
  for (int64_t step = 1; step <= steps; ++step) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<Round> rounds, Load(loader, step));
    for (const Round& round : rounds) {
      ABSL_RETURN_IF_ERROR(rank_.CheckInterrupted());
      ABSL_RETURN_IF_ERROR(engine_.Evaluate(
          round, [&](int64_t, const data::MicroBatch& rows, Head& head) {
            objective_.ComputeReference(rows, head, sums);
          }));
    }
    progress.Update(step);
  }
  // An epoch holds each document once, so only one rank has each value.
  ABSL_RETURN_IF_ERROR(rank_.data().Sum(absl::MakeSpan(reference)));
  return reference;
}

}  // namespace temper::train
