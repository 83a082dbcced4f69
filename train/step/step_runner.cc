#include "train/step/step_runner.h"

#include <algorithm>
#include <utility>

#include "io/progress.h"
#include "train/step/passes.h"

namespace temper::train {

Totals StepRunner::NoTotals() const {
  const std::vector<double> zeros(objective_.num_sums());
  return {.sums = zeros, .counts = zeros};
}

absl::StatusOr<std::vector<Batch>> StepRunner::Load(DataLoader& loader,
                                                    int64_t step) {
  absl::StatusOr<std::vector<Batch>> loaded = loader.Step(step);
  ABSL_RETURN_IF_ERROR(rank_.ShareError(loaded.status()));
  return JoinMicroBatches(*std::move(loaded), pass_tokens_, rank_.data());
}

absl::Status StepRunner::Count(const std::vector<Batch>& batches,
                               Totals& totals) {
  // Whole numbers, so that the order of the sum over ranks does not matter.
  const size_t metrics = totals.counts.size();
  std::vector<double> counts(metrics + 3);
  for (const Batch& batch : batches) {
    const data::MicroBatch& rows = batch.rows;
    objective_.Count(rows, absl::MakeSpan(counts).first(metrics));
    counts[metrics] += static_cast<double>(rows.tokens.size());
    counts[metrics + 1] +=
        static_cast<double>(std::ssize(rows.labels) -
                            std::ranges::count(rows.labels, data::kNoTarget));
    counts[metrics + 2] += static_cast<double>(rows.documents.size());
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
  ABSL_ASSIGN_OR_RETURN(const std::vector<Batch> batches, Load(loader, step));
  ABSL_RETURN_IF_ERROR(Count(batches, totals));

  // A row of sums for each pass, which only its own ranks fill.
  const size_t metrics = totals.sums.size();
  const size_t ranks = rank_.data().size();
  std::vector<double> table(batches.size() * ranks * metrics);
  LoadBalancing balancing(engine_.model(), router_aux_loss_coef_, totals.tokens,
                          std::ssize(batches) * rank_.data().size(),
                          rank_.context());
  for (size_t round = 0; round < batches.size(); ++round) {
    ABSL_RETURN_IF_ERROR(rank_.CheckInterrupted());
    const size_t row = round * ranks + rank_.data().rank();
    const MetricSums sums{totals.counts,
                          absl::MakeSpan(table).subspan(row * metrics, metrics),
                          reference};
    const auto apply = [&](const data::MicroBatch& rows, Head& head) {
      objective_.Apply(rows, head, sums);
    };
    const auto balance = [&](models::RouterLog& log) {
      return balancing.Add(static_cast<int64_t>(row), log);
    };
    ABSL_RETURN_IF_ERROR(
        dropout ? engine_.Train(batches[round], *dropout, apply, balance)
                : engine_.Evaluate(batches[round], apply));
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
    ABSL_ASSIGN_OR_RETURN(const std::vector<Batch> batches, Load(loader, step));
    for (const Batch& batch : batches) {
      ABSL_RETURN_IF_ERROR(rank_.CheckInterrupted());
      ABSL_RETURN_IF_ERROR(engine_.Evaluate(
          batch, [&](const data::MicroBatch& rows, Head& head) {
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
