#include "train/online/sampling_loader.h"

#include <algorithm>
#include <utility>

#include "data/batching.h"
#include "train/answer_evaluation.h"
#include "train/policy.h"
#include "train/step/chunks.h"

namespace temper::train {
namespace {

void Append(const data::Question& question, const inference::Completion& answer,
            int64_t index, data::MicroBatch& batch) {
  const int64_t begin = std::ssize(batch.tokens);
  batch.tokens.insert(batch.tokens.end(), question.tokens.begin(),
                      question.tokens.end());
  batch.labels.resize(batch.tokens.size() - 1, data::kNoTarget);
  // The last token is only a target, as it was when it was sampled.
  batch.tokens.insert(batch.tokens.end(), answer.tokens.begin(),
                      answer.tokens.end() - 1);
  batch.labels.insert(batch.labels.end(), answer.tokens.begin(),
                      answer.tokens.end());
  batch.documents.push_back(
      {question.prompt.where, index, index, begin, std::ssize(batch.tokens)});
}

}  // namespace

absl::StatusOr<SamplingLoader::Setup> SamplingLoader::Prepare(
    const runtime::Rank& rank, const Config& config, const Modality& modality,
    const checkpoint::BaseModel& base, bool training, int64_t group,
    int64_t iterations) {
  ABSL_ASSIGN_OR_RETURN(const inference::TextModel* text,
                        modality.Text("Training on samples"));
  const data::LoadOptions options = QuestionOptions(rank, config);
  ABSL_ASSIGN_OR_RETURN(
      data::QuestionSet rows,
      training
          ? data::LoadTrainingQuestions(config.data, text->encoder, options)
          : data::LoadEvaluationQuestions(config.data, text->encoder, options,
                                          /*online=*/true));
  ABSL_RETURN_IF_ERROR(CheckQuestions(rows, base.architecture));

  data::ScheduleConfig prompts = config.schedule;
  prompts.batching_strategy = data::ScheduleConfig().batching_strategy;
  if (!(data::BatchingStrategies().Resolve(config.schedule.batching_strategy) ==
        data::BatchingStrategies().Resolve(prompts.batching_strategy))) {
    return Refuse(
        "batching_strategy needs the rows' lengths, and samples have none in "
        "advance. Set it to normal.");
  }
  prompts.micro_batch_size = 1;
  const int64_t limit = config.schedule.max_steps.value_or(0);
  if (limit > 0) prompts.max_steps = (limit + iterations - 1) / iterations;
  const int64_t cutoff_len = config.data.cutoff_len;
  ABSL_ASSIGN_OR_RETURN(
      data::Schedule schedule,
      training
          ? data::Schedule::Create(rows.dataset, prompts, cutoff_len,
                                   config.seed)
          : data::Schedule::ForEvaluation(rows.dataset, prompts, cutoff_len));
  const int64_t steps =
      training && limit > 0 ? limit : schedule.steps() * iterations;
  const int64_t most_prompts =
      std::min(prompts.global_batch_size.value_or(1), rows.dataset.rows());
  inference::GenerationConfig generation = config.generation;
  generation.max_new_tokens = config.online.max_completion_length;
  return Setup{
      &rank,
      text,
      std::move(rows),
      std::move(schedule),
      std::move(generation),
      RandomKey(config.seed).Fold(training ? "rollout" : "held-out rollout"),
      base.architecture.max_positions,
      config.schedule.micro_batch_size,
      most_prompts,
      group,
      iterations,
      steps};
}

SamplingLoader::SamplingLoader(Setup setup) : setup_(std::move(setup)) {}

LoaderInfo SamplingLoader::info() const {
  const data::Schedule& schedule = setup_.schedule;
  const int64_t answer = setup_.generation.max_new_tokens;
  const int64_t row = std::min(schedule.largest_micro_batch().tokens + answer,
                               setup_.max_positions);
  const int64_t epoch = schedule.steps_per_epoch();
  const int64_t answers = setup_.group * setup_.prompts;
  const int64_t rows = std::min(setup_.micro_batch_size, answers);
  const int64_t chunk = std::min(rows * row, kChunkTokens + row);
  return {.steps = setup_.steps,
          .steps_per_epoch = epoch * setup_.iterations,
          .largest = {rows * row, rows * std::min(answer, row)},
          .largest_chunk = {chunk, std::min(chunk, rows * answer)},
          .fixed_rows_per_step = true,
          .fingerprint = setup_.rows.fingerprint,
          .generation = {answers, row}};
}

absl::Status SamplingLoader::Attach(Policy& policy) {
  policy_ = &policy;
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Batch>> SamplingLoader::Step(int64_t step) {
  ABSL_RETURN_IF_ERROR(Sample(step));
  return Batches([](size_t) { return true; });
}

absl::StatusOr<LoaderReport> SamplingLoader::Report() {
  double tokens = 0;
  double truncated = 0;
  double surprise = 0;
  for (const inference::Completion& answer : answers_) {
    tokens += static_cast<double>(answer.tokens.size());
    truncated += answer.truncated ? 1 : 0;
    for (const float logprob : answer.logprobs) surprise -= logprob;
  }
  const auto count = static_cast<double>(answers_.size());
  return LoaderReport{.metrics = {{"completion-length", tokens / count},
                                  {"truncated-completions", truncated / count},
                                  {"entropy", surprise / tokens}}};
}

void SamplingLoader::Ask(int64_t round) {
  questions_.clear();
  for (const data::MicroBatch& batch : setup_.schedule.Step(round)) {
    const data::Document& prompt = batch.documents.front();
    const auto first = static_cast<size_t>(prompt.index_in_step * setup_.group);
    questions_.resize(std::max(questions_.size(), first + setup_.group));
    std::fill_n(&questions_[first], setup_.group,
                &setup_.rows.questions[prompt.index]);
  }
}

absl::Status SamplingLoader::Sample(int64_t round) {
  Ask(round);
  std::vector<inference::Request> requests;
  for (const data::Question* question : questions_) {
    inference::Request request = setup_.generation.NewRequest();
    request.prompt = question->tokens;
    request.max_new_tokens =
        std::min(request.max_new_tokens,
                 setup_.max_positions - std::ssize(request.prompt));
    request.logprob_temperature = request.sampling.temperature;
    const int64_t place = std::ssize(requests);
    request.key = setup_.key.Fold(round)
                      .Fold(place / setup_.group)
                      .Fold(place % setup_.group);
    requests.push_back(std::move(request));
  }
  ABSL_ASSIGN_OR_RETURN(
      answers_,
      policy_->Generate(*setup_.text, std::move(requests), setup_.group));
  return absl::OkStatus();
}

std::vector<Batch> SamplingLoader::Batches(
    absl::FunctionRef<bool(size_t)> used) const {
  std::vector<data::MicroBatch> all(1);
  for (size_t i = 0; i < answers_.size(); ++i) {
    if (!used(i)) continue;
    const auto place = static_cast<int64_t>(i);
    const std::vector<data::Document>& open = all.back().documents;
    if (!open.empty() && open.back().index / setup_.micro_batch_size !=
                             place / setup_.micro_batch_size) {
      all.emplace_back();
    }
    Append(*questions_[i], answers_[i], place, all.back());
  }
  const size_t ranks = setup_.rank->data().size();
  std::vector<Batch> own((all.size() + ranks - 1) / ranks, {.dropout = false});
  for (size_t i = setup_.rank->data().rank(); i < all.size(); i += ranks) {
    own[i / ranks].rows = std::move(all[i]);
  }
  return own;
}

DataLoaders LoadersFor(const SamplingLoader::Setup& setup) {
  DataLoaders loaders{.summary = setup.rows.summary};
  loaders.has_conversations = std::ranges::any_of(
      setup.rows.questions, [](const data::Question& question) {
        return std::holds_alternative<tokenizer::Conversation>(
            question.prompt.input);
      });
  inference::GenerationConfig generation = setup.generation;
  const registry::Value settings = registry::ToValue(generation);
  for (const char* key : {"temperature", "top_p", "top_k", "min_p",
                          "repetition_penalty", "stop"}) {
    loaders.facts[key] = registry::ToInlineYaml(*settings.Find(key));
  }
  return loaders;
}

}  // namespace temper::train
