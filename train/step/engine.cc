#include "train/step/engine.h"

#include <utility>

#include "ATen/ops/zeros_like.h"
#include "models/head.h"
#include "sharding/runtime/ulysses.h"
#include "train/step/chunks.h"

namespace temper::train {
namespace {

using models::ToTensor;

// Returns value(document, i) for each token i of `own`.
template <typename T, typename Function>
std::vector<T> PerToken(const data::MicroBatch& rows, sharding::ShardRange own,
                        Function value) {
  std::vector<T> values;
  for (const data::Document& document : rows.documents) {
    for (int64_t i = std::max(document.begin, own.begin);
         i < std::min(document.end, own.end); ++i) {
      values.push_back(static_cast<T>(value(document, i)));
    }
  }
  return values;
}

}  // namespace

// The state of one forward and backward. It is also the objective's head.
class Engine::MicroBatchState final : public Head {
 public:
  MicroBatchState(Engine& engine, const std::vector<ScheduleEntry>& schedule,
                  const data::MicroBatch& rows, const Batch& batch,
                  std::optional<RandomKey> dropout)
      : engine_(engine),
        model_(engine.model_),
        shards_(engine.shards_),
        schedule_(schedule),
        own_(sharding::OwnedRange(std::ssize(rows.tokens),
                                  engine.context_.size(),
                                  engine.context_.rank())),
        documents_(DocumentLengths(rows)),
        ulysses_(documents_, std::ssize(rows.tokens), engine.context_),
        values_(batch.inputs),
        tapes_(schedule.size()) {
    using data::Document;
    pass_.kernels = &engine.kernels_;
    pass_.attention = &documents_;
    if (engine.context_.size() > 1) pass_.attention = &ulysses_;
    pass_.positions = ToTensor(PerToken<int32_t>(
        rows, own_,
        [](const Document& row, int64_t i) { return i - row.begin; }));
    pass_.document_lengths = PerToken<int32_t>(
        rows, own_,
        [](const Document& row, int64_t) { return row.end - row.begin; });
    if (dropout && model_.num_experts > 0) pass_.router_log = &router_log_;
    for (const int64_t boundary : batch.boundaries) {
      router_log_.boundaries.push_back(boundary - own_.begin);
    }
    if (dropout && batch.dropout) {
      pass_.dropout_keys = ToTensor(
          PerToken<int64_t>(rows, own_, [&](const Document& row, int64_t i) {
            return dropout->Fold(row.index_in_step).Bits(i - row.begin);
          }));
    }
    for (int ahead = 0; ahead < std::ssize(model_.outputs); ++ahead) {
      values_[models::TokensName(ahead)] = ToTensor(
          PerToken<int32_t>(rows, own_, [&](const Document& row, int64_t i) {
            return i + ahead < row.end ? rows.tokens[i + ahead] : 0;
          }));
    }
  }

  absl::Status Forward(AtRouters at_routers) {
    ABSL_RETURN_IF_ERROR(models::RunStages(
        model_.stages, pass_, values_,
        [&](size_t i) -> absl::StatusOr<models::Tape*> {
          ABSL_RETURN_IF_ERROR(BeginEntry(schedule_[i], &schedule_[i + 1]));
          const bool record = schedule_[i].saves_activations;
          return record ? &tapes_[i] : nullptr;
        },
        [&](size_t i) { EndForward(schedule_[i]); }));
    return pass_.router_log ? at_routers(router_log_) : absl::OkStatus();
  }

  // `reduce` says whether these are the last rows of their micro-batch.
  absl::Status RunHead(const data::MicroBatch& rows, AtHead at_head,
                       bool reduce) {
    const ScheduleEntry& entry = schedule_.back();
    ABSL_RETURN_IF_ERROR(BeginEntry(entry, NextBackward(model_.stages.size())));
    if (entry.backward) {
      for (const size_t unit : entry.units) shards_.OpenGradients(unit);
      for (const std::string& output : model_.outputs) {
        gradients_[output] = at::zeros_like(values_.at(output));
      }
    }
    at_head(rows, *this);
    EndForward(entry);
    return EndBackward(entry, reduce);
  }

  absl::Status Backward(bool reduce) {
    for (size_t i = model_.stages.size(); i-- > 0;) {
      if (!schedule_[i].backward) continue;
      ABSL_RETURN_IF_ERROR(BeginEntry(schedule_[i], NextBackward(i)));
      models::Stage& stage = *model_.stages[i];
      values_.erase(stage.output());
      if (!schedule_[i].saves_activations)
        stage.Forward(pass_, values_, &tapes_[i]);
      for (const size_t unit : schedule_[i].units) shards_.OpenGradients(unit);
      stage.Backward(pass_, values_,
                     std::exchange(gradients_.at(stage.output()), {}),
                     tapes_[i], gradients_);
      ABSL_RETURN_IF_ERROR(EndBackward(schedule_[i], reduce));
    }
    return ulysses_.status();
  }

  std::vector<float> Read(int depth, const models::Readout& readout) override {
    const Share own = ShareOf(readout);
    const at::Tensor read = models::ReadHead(
        pass_, *model_.head, values_.at(model_.outputs[depth]), own.readout);
    pass_.device().Wait();
    std::vector<float> values(readout.positions.size());
    std::ranges::copy(models::Elements<float>(read), values.data() + own.first);
    return values;
  }

  void Train(int depth, const models::Readout& readout,
             absl::Span<const float> weights, double* sum) override {
    const Share own = ShareOf(readout);
    const std::string& output = model_.outputs[depth];
    const at::Tensor& hidden = values_.at(output);
    const at::Tensor read =
        schedule_.back().backward
            ? models::TrainHead(
                  pass_, *model_.head, hidden, own.readout,
                  weights.subspan(own.first, own.readout.positions.size()),
                  gradients_.at(output))
            : models::ReadHead(pass_, *model_.head, hidden, own.readout);
    if (sum != nullptr) engine_.pending_losses_.push_back({read, sum});
    if (!pass_.device().is_gpu()) engine_.Synchronize();
  }

 private:
  const ScheduleEntry* NextBackward(size_t entry) const {
    while (entry-- > 0) {
      if (schedule_[entry].backward) return &schedule_[entry];
    }
    return nullptr;
  }

  absl::Status BeginEntry(const ScheduleEntry& entry,
                          const ScheduleEntry* next) {
    const auto& interrupted = engine_.options_.interrupted;
    if (interrupted && interrupted())
      return absl::CancelledError("Interrupted.");
    ABSL_RETURN_IF_ERROR(ulysses_.status());
    for (const size_t unit : entry.units)
      ABSL_RETURN_IF_ERROR(shards_.Gather(unit));
    if (next != nullptr) {
      for (const size_t unit : next->units) shards_.Prefetch(unit);
    }
    return absl::OkStatus();
  }

  void EndForward(const ScheduleEntry& entry) {
    for (const size_t unit : entry.released_units) shards_.Release(unit);
    for (const std::string& name : entry.dropped_values) values_.erase(name);
  }

  absl::Status EndBackward(const ScheduleEntry& entry, bool reduce) {
    for (const size_t unit : entry.finished_units) {
      shards_.Release(unit);
      if (reduce) {
        ABSL_RETURN_IF_ERROR(shards_.ReduceGradients(unit));
      }
    }
    return absl::OkStatus();
  }

  // This rank's part of a readout, whose positions must be sorted.
  struct Share {
    models::Readout readout;
    size_t first = 0;
  };

  Share ShareOf(const models::Readout& readout) const {
    const std::vector<int32_t>& positions = readout.positions;
    Share share{{.temperature = readout.temperature,
                 .read_logits = readout.read_logits}};
    share.first =
        std::ranges::lower_bound(positions, own_.begin) - positions.begin();
    for (size_t i = share.first;
         i < positions.size() && positions[i] < own_.end; ++i) {
      share.readout.positions.push_back(
          static_cast<int32_t>(positions[i] - own_.begin));
      if (!readout.targets.empty())
        share.readout.targets.push_back(readout.targets[i]);
    }
    return share;
  }

  Engine& engine_;
  const models::Model& model_;
  sharding::Shards& shards_;
  const std::vector<ScheduleEntry>& schedule_;
  const sharding::ShardRange own_;
  models::DocumentAttention documents_;
  sharding::UlyssesAttention ulysses_;
  models::RouterLog router_log_;
  models::Pass pass_;
  models::NamedTensors values_;
  models::NamedTensors gradients_;
  std::vector<models::Tape> tapes_;
};

Engine::Engine(const models::Model& model, sharding::Shards& shards,
               kernels::Kernels& kernels, distributed::Group& context,
               EngineOptions options)
    : model_(model),
      shards_(shards),
      kernels_(kernels),
      context_(context),
      options_(std::move(options)),
      training_(
          PlanSchedule(model, shards.units(),
                       {.training = true,
                        .reshard_after_forward = options_.reshard_after_forward,
                        .recompute = options_.recompute})),
      evaluation_(PlanSchedule(model, shards.units(), {})),
      in_chunks_(RunsInChunks(model, {.on_gpu = kernels.device().is_gpu(),
                                      .bf16 = kernels.uses_bf16(),
                                      .whole_weights = shards.whole(),
                                      .context_ranks = context.size()})) {}

absl::Status Engine::Train(const Batch& batch, RandomKey dropout,
                           AtHead at_head, AtRouters at_routers) {
  return Run(batch, training_, dropout, at_head, at_routers);
}

absl::Status Engine::Evaluate(const Batch& batch, AtHead at_head) {
  return Run(batch, evaluation_, std::nullopt, at_head,
             [](models::RouterLog&) { return absl::OkStatus(); });
}

absl::StatusOr<sharding::GradientTotals> Engine::FinishTraining() {
  ABSL_ASSIGN_OR_RETURN(const sharding::GradientTotals totals,
                        shards_.FinishGradients());
  Synchronize();
  return totals;
}

void Engine::Synchronize() {
  kernels_.device().Wait();
  for (const auto& [values, sum] : std::exchange(pending_losses_, {})) {
    for (const float value : models::Elements<float>(values)) *sum -= value;
  }
}

absl::Status Engine::Run(const Batch& batch,
                         const std::vector<ScheduleEntry>& schedule,
                         std::optional<RandomKey> dropout, AtHead at_head,
                         AtRouters at_routers) {
  const std::vector<data::MicroBatch> chunks =
      in_chunks_ ? SplitIntoChunks(batch.rows, batch.pairs)
                 : std::vector{batch.rows};
  for (const data::MicroBatch& rows : chunks) {
    const bool last = &rows == &chunks.back();
    MicroBatchState state(*this, schedule, rows, batch, dropout);
    ABSL_RETURN_IF_ERROR(state.Forward(at_routers));
    ABSL_RETURN_IF_ERROR(state.RunHead(rows, at_head, last));
    ABSL_RETURN_IF_ERROR(state.Backward(last));
  }
  return absl::OkStatus();
}

}  // namespace temper::train
