#include "train/text/text_modality.h"

#include <algorithm>
#include <utility>

#include "checkpoint/merge_check.h"
#include "inference/answers.h"
#include "inference/scoring.h"
#include "train/text/text_loader.h"

namespace temper::train {
namespace {

absl::StatusOr<data::Schedule> TrainingSchedule(const data::Dataset& dataset,
                                                const Config& config) {
  return data::Schedule::Create(dataset, config.schedule,
                                config.data.cutoff_len, config.seed);
}

std::string WarningOfLongRows(const data::Dataset& dataset,
                              int64_t max_positions) {
  int64_t count = 0;
  int64_t first = 0;
  for (int64_t row = 0; row < dataset.rows(); ++row) {
    // Tokens() counts both sides of a pair, so it is only an upper bound.
    if (dataset.Tokens(row) <= max_positions) continue;
    data::MicroBatch batch;
    dataset.AppendTo(batch, row, 0);
    const auto too_long = [&](const data::Document& document) {
      return document.end - document.begin > max_positions;
    };
    if (std::ranges::any_of(batch.documents, too_long) && count++ == 0) {
      first = row;
    }
  }
  if (count == 0) return "";
  return absl::StrFormat(
      "warning: rows longer than the model's %d positions: %d (first: %s). "
      "Lower cutoff_len, unless you mean to extend its context.",
      max_positions, count, dataset.Name(first));
}

class TextModality final : public Modality {
 public:
  TextModality(inference::TextModel text, const checkpoint::BaseModel& base)
      : text_(std::move(text)),
        model_config_(base.config),
        labels_(base.labels),
        vocab_size_(base.architecture.vocab_size),
        max_positions_(base.architecture.max_positions) {}

  absl::StatusOr<DataLoaders> TrainingLoaders(
      const Config& config, const LoaderOptions& options) const override {
    ABSL_ASSIGN_OR_RETURN(const data::LoadedData loaded,
                          data::LoadForTraining(config.data, text_.encoder,
                                                LoadOptions(config, options)));
    DataLoaders loaders{
        .summary = loaded.summary + text_.WarningOfQwen2Class(model_config_),
        .corrections = loaded.corrections,
        .has_conversations = loaded.has_conversations,
        .label_names = loaded.label_names};
    ABSL_ASSIGN_OR_RETURN(
        loaders.train,
        MakeLoader(TrainingSchedule(loaded.dataset, config), options));
    if (loaded.eval) {
      ABSL_ASSIGN_OR_RETURN(
          loaders.eval, MakeEvaluationLoader(*loaded.eval, config, options));
    }
    return loaders;
  }

  absl::StatusOr<DataLoaders> EvaluationLoader(
      const Config& config, const LoaderOptions& options) const override {
    ABSL_ASSIGN_OR_RETURN(
        const data::LoadedData loaded,
        data::LoadForEvaluation(config.data, text_.encoder,
                                LoadOptions(config, options)));
    DataLoaders loaders{.summary = loaded.summary};
    ABSL_ASSIGN_OR_RETURN(
        loaders.eval, MakeEvaluationLoader(loaded.dataset, config, options));
    return loaders;
  }

  absl::Status PrintBatches(const Config& config, const LoaderOptions& options,
                            const data::PrintOptions& print,
                            std::ostream& out) const override {
    ABSL_ASSIGN_OR_RETURN(const data::LoadedData loaded,
                          data::LoadForTraining(config.data, text_.encoder,
                                                LoadOptions(config, options)));
    options.rank->Say(loaded.summary);
    ABSL_ASSIGN_OR_RETURN(const data::Schedule schedule,
                          TrainingSchedule(loaded.dataset, config));
    return data::PrintBatches(schedule, text_.tokenizer, print, out);
  }

  const tokenizer::Tokenizer& tokenizer() const override {
    return text_.tokenizer;
  }

  absl::Status Generate(const Config& config,
                        const inference::ServedModel& served,
                        inference::AnswerFormat format,
                        std::ostream& out) const override {
    if (served.choice.base.scores()) {
      return inference::PrintScores(config, config.data, text_, served, out);
    }
    if (!config.generation.prompt) {
      served.rank->Say(text_.encoder.FallbackNotice());
    }
    return inference::PrintAnswers(config, config.data.columns, text_, served,
                                   format, out);
  }

  absl::StatusOr<const inference::TextModel*> Text(
      std::string_view /*use*/) const override {
    return &text_;
  }

  at::Tensor Probe(const models::Model& model,
                   const models::Pass& pass) const override {
    constexpr int64_t kMostTokens = 64;
    std::vector<int32_t> tokens =
        text_.encoder
            .EncodeRawPrompt(
                "Why is steel tempered? Hardening leaves it brittle, so it is "
                "heated again, to between 150 and 650 degrees, and left to "
                "cool. Here are three things to remember:\n1. Heat it evenly."
                "\n2. Watch the colour.\n3. Do not hurry.")
            .value_or(std::vector<int32_t>{0});
    tokens.resize(std::min({std::ssize(tokens), kMostTokens, max_positions_}));
    for (int32_t& token : tokens)
      token = static_cast<int32_t>(token % vocab_size_);
    return checkpoint::HeadOutputs(model, pass, tokens);
  }

  std::string WarningOfAdapter(
      const std::filesystem::path& folder) const override {
    return text_.WarningOfOtherTemplate(folder);
  }

  absl::Status Export(const std::filesystem::path& folder) const override {
    return text_.Export(folder);
  }

 private:
  data::LoadOptions LoadOptions(const Config& config,
                                const LoaderOptions& options) const {
    return {.kind = options.rows,
            .seed = static_cast<uint64_t>(config.seed),
            .threads = std::clamp(config.compute.batching_workers, 1,
                                  options.rank->threads()),
            .show_progress = options.rank->leads(),
            .label_names = labels_};
  }

  absl::StatusOr<std::unique_ptr<DataLoader>> MakeEvaluationLoader(
      const data::Dataset& dataset, const Config& config,
      const LoaderOptions& options) const {
    return MakeLoader(data::Schedule::ForEvaluation(dataset, config.schedule,
                                                    config.data.cutoff_len),
                      options);
  }

  absl::StatusOr<std::unique_ptr<DataLoader>> MakeLoader(
      absl::StatusOr<data::Schedule> schedule,
      const LoaderOptions& options) const {
    ABSL_RETURN_IF_ERROR(schedule.status());
    // Some tokenizers have more ids than their models, and need not use them.
    const data::Dataset& dataset = schedule->dataset();
    const bool too_many = text_.tokenizer.vocab_size() > vocab_size_;
    for (int64_t row = 0; too_many && row < dataset.rows(); ++row) {
      data::MicroBatch batch;
      dataset.AppendTo(batch, row, 0);
      ABSL_RETURN_IF_ERROR(
          At(dataset.Name(row),
             inference::CheckTokens(batch.tokens, vocab_size_)));
    }
    options.rank->Say(WarningOfLongRows(dataset, max_positions_));
    const distributed::Group& group = options.rank->data();
    return MakeTextLoader(*std::move(schedule), group.rank(), group.size());
  }

  const inference::TextModel text_;
  const io::Json model_config_;
  const checkpoint::Labels labels_;
  const int64_t vocab_size_;
  const int64_t max_positions_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Modality>> OpenTextModality(
    const checkpoint::BaseModel& base, const std::filesystem::path& folder,
    const Config& config) {
  ABSL_ASSIGN_OR_RETURN(
      inference::TextModel text,
      inference::TextModel::Load(folder, base.snapshot.folder, config.chat));
  return std::make_unique<TextModality>(std::move(text), base);
}

}  // namespace temper::train
