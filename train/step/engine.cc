#include "train/step/engine.h"

#include <deque>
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

// Returns the tokens among `own` that an objective may read: those with a
// target, and the last of each document.
std::vector<int32_t> ReadRows(const data::MicroBatch& rows,
                              sharding::ShardRange own) {
  const std::vector<bool> read =
      PerToken<bool>(rows, own, [&](const data::Document& row, int64_t i) {
        return rows.labels[i] != data::kNoTarget || i + 1 == row.end;
      });
  std::vector<int32_t> indices;
  for (int32_t i = 0; i < std::ssize(read); ++i) {
    if (read[i]) indices.push_back(i);
  }
  return indices;
}

}  // namespace

// The activations of one micro-batch, or of one chunk of it. It is also the
// objective's head.
class Engine::MicroBatchState final : public Head {
 public:
  MicroBatchState(Engine& engine, const std::vector<ScheduleEntry>& schedule,
                  const data::MicroBatch& rows, const Batch& batch,
                  std::optional<RandomKey> dropout)
      : engine_(engine),
        model_(engine.model_),
        schedule_(schedule),
        rows_(rows),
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
    if (!pass_.device().is_gpu() && model_.outputs.size() == 1) {
      pass_.read_rows = ReadRows(rows, own_);
    }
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

  void Forward(size_t i) {
    models::Stage& stage = *model_.stages[i];
    values_[stage.output()] = stage.Forward(
        pass_, values_, schedule_[i].saves_activations ? &tapes_[i] : nullptr);
    DropValues(schedule_[i]);
  }

  absl::Status Route(int64_t number, AtRouters at_routers) {
    return pass_.router_log ? at_routers(number, router_log_)
                            : absl::OkStatus();
  }

  void RunHead(int64_t number, AtHead at_head) {
    if (schedule_.back().backward) {
      for (const std::string& output : model_.outputs) {
        gradients_[output] = at::zeros_like(values_.at(output));
      }
    }
    at_head(number, rows_, *this);
    DropValues(schedule_.back());
  }

  // Frees the stage's output, and recomputes what it did not save.
  void PrepareBackward(size_t i) {
    models::Stage& stage = *model_.stages[i];
    values_.erase(stage.output());
    if (!schedule_[i].saves_activations) {
      stage.Forward(pass_, values_, &tapes_[i]);
    }
  }

  void Backward(size_t i) {
    models::Stage& stage = *model_.stages[i];
    stage.Backward(pass_, values_,
                   std::exchange(gradients_.at(stage.output()), {}), tapes_[i],
                   gradients_);
  }

  // The first error of the collectives within attention.
  absl::Status status() const { return ulysses_.status(); }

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
  void DropValues(const ScheduleEntry& entry) {
    for (const std::string& name : entry.dropped_values) values_.erase(name);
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
    for (const int32_t position : share.readout.positions) {
      CHECK(pass_.read_rows.empty() ||
            std::ranges::binary_search(pass_.read_rows, position));
    }
    return share;
  }

  Engine& engine_;
  const models::Model& model_;
  const std::vector<ScheduleEntry>& schedule_;
  const data::MicroBatch& rows_;
  const sharding::ShardRange own_;
  models::DocumentAttention documents_;
  sharding::UlyssesAttention ulysses_;
  models::RouterLog router_log_;
  models::Pass pass_;
  models::NamedTensors values_;
  models::NamedTensors gradients_;
  std::vector<models::Tape> tapes_;
};

// Takes a rank's micro-batches through the schedule together.
class Engine::RoundState {
 public:
  // `reduce` says whether these are the last rows of their micro-batches.
  RoundState(Engine& engine, const std::vector<ScheduleEntry>& schedule,
             const Round& round, bool reduce)
      : engine_(engine),
        shards_(engine.shards_),
        schedule_(schedule),
        round_(round),
        reduce_(reduce) {}

  // `rows` are those of the round's next micro-batch, or a chunk of them. They
  // must outlive this.
  void Add(const data::MicroBatch& rows, std::optional<RandomKey> dropout) {
    states_.emplace_back(engine_, schedule_, rows,
                         round_.batches[states_.size()], dropout);
  }

  absl::Status Run(AtHead at_head, AtRouters at_routers) {
    const size_t head = schedule_.size() - 1;
    for (size_t stage = 0; stage < head; ++stage) {
      ABSL_RETURN_IF_ERROR(BeginEntry(stage, &schedule_[stage + 1]));
      for (MicroBatchState& state : states_) state.Forward(stage);
      EndForward(stage);
    }
    for (size_t i = 0; i < states_.size(); ++i) {
      ABSL_RETURN_IF_ERROR(states_[i].Route(round_.numbers[i], at_routers));
    }
    ABSL_RETURN_IF_ERROR(BeginEntry(head, NextBackward(head)));
    for (size_t i = 0; i < states_.size(); ++i) {
      if (schedule_[head].backward) OpenGradients(head, i);
      states_[i].RunHead(round_.numbers[i], at_head);
    }
    EndForward(head);
    ABSL_RETURN_IF_ERROR(EndBackward(head));
    for (size_t stage = head; stage-- > 0;) {
      if (!schedule_[stage].backward) continue;
      ABSL_RETURN_IF_ERROR(BeginEntry(stage, NextBackward(stage)));
      for (size_t i = 0; i < states_.size(); ++i) {
        states_[i].PrepareBackward(stage);
        OpenGradients(stage, i);
        states_[i].Backward(stage);
      }
      ABSL_RETURN_IF_ERROR(EndBackward(stage));
    }
    return Status();
  }

 private:
  const ScheduleEntry* NextBackward(size_t entry) const {
    while (entry-- > 0) {
      if (schedule_[entry].backward) return &schedule_[entry];
    }
    return nullptr;
  }

  absl::Status Status() const {
    for (const MicroBatchState& state : states_) {
      ABSL_RETURN_IF_ERROR(state.status());
    }
    return absl::OkStatus();
  }

  absl::Status BeginEntry(size_t entry, const ScheduleEntry* next) {
    const auto& interrupted = engine_.options_.interrupted;
    if (interrupted && interrupted()) {
      return absl::CancelledError("Interrupted.");
    }
    ABSL_RETURN_IF_ERROR(Status());
    for (const size_t unit : schedule_[entry].units) {
      ABSL_RETURN_IF_ERROR(shards_.Gather(unit));
    }
    if (next != nullptr) {
      for (const size_t unit : next->units) shards_.Prefetch(unit);
    }
    return absl::OkStatus();
  }

  void OpenGradients(size_t entry, size_t micro_batch) {
    for (const size_t unit : schedule_[entry].units) {
      shards_.OpenGradients(unit, micro_batch);
    }
  }

  void EndForward(size_t entry) {
    for (const size_t unit : schedule_[entry].released_units) {
      shards_.Release(unit);
    }
  }

  absl::Status EndBackward(size_t entry) {
    for (const size_t unit : schedule_[entry].finished_units) {
      shards_.Release(unit);
      if (reduce_) {
        ABSL_RETURN_IF_ERROR(shards_.ReduceGradients(unit, round_.owners));
      }
    }
    return absl::OkStatus();
  }

  Engine& engine_;
  sharding::Shards& shards_;
  const std::vector<ScheduleEntry>& schedule_;
  const Round& round_;
  const bool reduce_;
  std::deque<MicroBatchState> states_;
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

absl::Status Engine::Train(const Round& round, RandomKey dropout,
                           AtHead at_head, AtRouters at_routers) {
  return Run(round, training_, dropout, at_head, at_routers);
}

absl::Status Engine::Evaluate(const Round& round, AtHead at_head) {
  return Run(round, evaluation_, std::nullopt, at_head,
             [](int64_t, models::RouterLog&) { return absl::OkStatus(); });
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

absl::Status Engine::Run(const Round& round,
                         const std::vector<ScheduleEntry>& schedule,
                         std::optional<RandomKey> dropout, AtHead at_head,
                         AtRouters at_routers) {
  // Micro-batches are joined only where the memory for that is there.
  if (!in_chunks_ || round.batches.size() > 1) {
    RoundState state(*this, schedule, round, /*reduce=*/true);
    for (const Batch& batch : round.batches) state.Add(batch.rows, dropout);
    return state.Run(at_head, at_routers);
  }
  const Batch& batch = round.batches.front();
  const std::vector<data::MicroBatch> chunks =
      SplitIntoChunks(batch.rows, batch.pairs);
  for (const data::MicroBatch& rows : chunks) {
    RoundState state(*this, schedule, round, &rows == &chunks.back());
    state.Add(rows, dropout);
    ABSL_RETURN_IF_ERROR(state.Run(at_head, at_routers));
  }
  return absl::OkStatus();
}

}  // namespace temper::train
