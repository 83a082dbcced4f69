#include "train/online/distill.h"

#include <memory>
#include <utility>

#include "base/text.h"
#include "checkpoint/record.h"
#include "inference/scorers/reward_model.h"
#include "models/document_pass.h"
#include "models/head.h"
#include "train/objectives/supervised.h"
#include "train/online/sampling_loader.h"
#include "train/step/chunks.h"

namespace temper::train {
namespace {

using Teacher = inference::ServedModel;

class Distillation final : public Objective {
 public:
  Distillation(const Config& config, std::shared_ptr<const Teacher> teacher)
      : beta_(static_cast<float>(config.online.beta.value_or(1))),
        temperature_(config.generation.temperature),
        teacher_(std::move(teacher)) {}

  std::vector<std::string> metrics() const override { return {"loss"}; }

  void Count(const data::MicroBatch& batch,
             absl::Span<double> counts) const override {
    counts[0] += static_cast<double>(TargetsOf(batch, 0).positions.size());
  }

  void Apply(const data::MicroBatch& batch, Head& head,
             const MetricSums& totals) const override {
    const std::vector<int32_t> positions = TargetsOf(batch, 0).positions;
    if (positions.empty()) return;
    kernels::Kernels& kernels = teacher_->rank->kernels();
    const models::Model& model = teacher_->built->model;
    const models::Pass pass{.kernels = &kernels};
    const at::Tensor hidden =
        models::HiddenStates(model, pass, batch.tokens, DocumentLengths(batch));
    const auto diverge = [&](int64_t first, const at::Tensor& logits,
                             const at::Tensor& weights) {
      const auto rows =
          absl::MakeConstSpan(positions).subspan(first, logits.size(0));
      const at::Tensor taught = (*model.head)(
          pass, kernels.Gather(hidden, models::ToTensor(rows)), nullptr);
      models::ApplyTemperature(taught, temperature_);
      // The head maximises what it reads.
      return kernels.Divergence(logits, taught, beta_, weights).neg_();
    };
    head.Train(
        0,
        {.positions = positions,
         .temperature = temperature_,
         .read_logits = diverge},
        std::vector(positions.size(), static_cast<float>(1 / totals.counts[0])),
        totals.sums.data());
  }

 private:
  const float beta_;
  const double temperature_;
  const std::shared_ptr<const Teacher> teacher_;
};

// Gives another loader's batches, and loads the teacher when the run begins.
class WithTeacher final : public DataLoader {
 public:
  WithTeacher(std::unique_ptr<DataLoader> rows,
              std::shared_ptr<const Teacher> teacher)
      : rows_(std::move(rows)), teacher_(std::move(teacher)) {}

  LoaderInfo info() const override {
    LoaderInfo info = rows_->info();
    for (const models::Parameter& parameter :
         teacher_->built->parameters.all()) {
      info.other_weight_bytes += parameter.held_bytes();
    }
    return info;
  }
  absl::Status Attach(Policy& policy) override {
    ABSL_RETURN_IF_ERROR(checkpoint::CheckSameWeights(
        *teacher_->rank, "teacher_model", teacher_->files));
    ABSL_RETURN_IF_ERROR(teacher_->LoadWhole());
    return rows_->Attach(policy);
  }
  absl::StatusOr<std::vector<Batch>> Step(int64_t step) override {
    return rows_->Step(step);
  }
  absl::StatusOr<LoaderReport> Report() override { return rows_->Report(); }

 private:
  const std::unique_ptr<DataLoader> rows_;
  const std::shared_ptr<const Teacher> teacher_;
};

absl::Status CheckSameVocabulary(const checkpoint::WeightChoice& teacher,
                                 const TaskInputs& in) {
  if (teacher.base.scores() || teacher.base.architecture.takes_audio()) {
    return Refuse("%s is not a language model.", teacher.base.name);
  }
  constexpr std::string_view kAdvice =
      "The two must share a vocabulary. Choose a teacher of the same family, "
      "or "
      "`train` on its answers.";
  const int64_t size = in.base.architecture.vocab_size;
  if (teacher.base.architecture.vocab_size != size) {
    return Refuse("its vocab_size is %d, and the model's %d. %s",
                  teacher.base.architecture.vocab_size, size, kAdvice);
  }
  ABSL_ASSIGN_OR_RETURN(const auto theirs,
                        tokenizer::Tokenizer::Load(teacher.tokenizer_folder));
  const tokenizer::Tokenizer& ours = in.modality.tokenizer();
  for (int32_t id = 0; id < size; ++id) {
    if (theirs.IdToToken(id) == ours.IdToToken(id)) continue;
    return Refuse("its token %d is '%s', and the model's '%s'. %s", id,
                  theirs.IdToToken(id).value_or(""),
                  ours.IdToToken(id).value_or(""), kAdvice);
  }
  return absl::OkStatus();
}

// Returns what identifies the teacher's weights.
absl::StatusOr<std::string> OpenTeacher(const TaskInputs& in,
                                        Teacher& teacher) {
  inference::Config config = inference::ConfigOfOtherModel(
      in.config, in.config.online.teacher_model.value());
  config.model.quant_config = in.config.online.teacher_quant_config;
  ABSL_ASSIGN_OR_RETURN(checkpoint::WeightChoice choice,
                        checkpoint::WeightChoice::Make(in.rank, config));
  ABSL_RETURN_IF_ERROR(CheckSameVocabulary(choice, in));
  ABSL_ASSIGN_OR_RETURN(teacher,
                        Teacher::Open(in.rank, config, std::move(choice)));
  return teacher.fingerprint;
}

absl::StatusOr<DataLoaders> LoadRows(const TaskInputs& in) {
  const Config& config = in.config;
  if (!config.online.samples()) {
    return in.modality.TrainingLoaders(config,
                                       {data::RowKind::kSupervised, &in.rank});
  }
  const auto prepare = [&](bool training) {
    return SamplingLoader::Prepare(in.rank, config, in.modality, in.base,
                                   training, 1, 1);
  };
  ABSL_ASSIGN_OR_RETURN(SamplingLoader::Setup setup, prepare(true));
  DataLoaders loaders = LoadersFor(setup);
  loaders.train = std::make_unique<SamplingLoader>(std::move(setup));
  if (config.data.eval_size > 0 || !config.data.eval_dataset.is_null()) {
    ABSL_ASSIGN_OR_RETURN(SamplingLoader::Setup held_out, prepare(false));
    loaders.summary += held_out.rows.summary;
    loaders.eval = std::make_unique<SamplingLoader>(std::move(held_out));
  }
  return loaders;
}

}  // namespace

absl::StatusOr<Task> MakeDistillation(const Config& config) {
  if (!config.online.teacher_model) {
    return Refuse(
        "teacher_model is not set. Name a folder, or a model on the hub.");
  }
  if (config.online.beta > 1) {
    return Refuse("beta is %g, but for `distill` it goes from 0 to 1.",
                  config.online.beta.value());
  }
  const auto teacher = std::make_shared<Teacher>();
  Task task{[config, teacher](int64_t) {
    return std::make_unique<Distillation>(config, teacher);
  }};
  task.load = [teacher](const TaskInputs& in) -> absl::StatusOr<DataLoaders> {
    ABSL_RETURN_IF_ERROR(in.modality.Text("`distill`").status());
    const absl::StatusOr<std::string> identity = OpenTeacher(in, *teacher);
    ABSL_RETURN_IF_ERROR(At("teacher_model", identity.status()));
    ABSL_ASSIGN_OR_RETURN(DataLoaders loaders, LoadRows(in));
    loaders.facts["teacher_model"] = checkpoint::ContentFact(*identity);
    loaders.facts["temperature"] =
        ShortestDecimal(in.config.generation.temperature);
    loaders.train =
        std::make_unique<WithTeacher>(std::move(loaders.train), teacher);
    return loaders;
  };
  return task;
}

}  // namespace temper::train
