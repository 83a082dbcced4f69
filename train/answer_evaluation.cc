#include "train/answer_evaluation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "inference/many_ranks.h"
#include "inference/prompt_encoder.h"
#include "inference/scorers/reward_model.h"
#include "io/environment.h"
#include "io/file.h"
#include "io/text_file.h"
#include "train/sample_log.h"

namespace temper::train {
namespace {

bool GiveLoss(const data::QuestionSet& rows) {
  return std::ranges::all_of(rows.questions, &data::Question::has_targets);
}

bool IsPrediction(std::string_view line) {
  constexpr std::array kKeys = {"id", "prompt", "reference", "answer",
                                "scores"};
  const io::Json json = io::ParseJson(line, "").value_or(nullptr);
  return json.size() == kKeys.size() &&
         std::ranges::all_of(
             kKeys, [&](const char* key) { return json.contains(key); }) &&
         json.at("scores").is_object();
}

// A slip of the hand must not replace a data file.
absl::Status CheckReplaceable(const std::string& path) {
  if (io::IsFolder(path))
    return Refuse("predictions: %s is a folder. Name a file.", path);
  absl::StatusOr<io::LineReader> reader =
      io::IsFile(path) ? io::LineReader::Open(path) : absl::NotFoundError("");
  std::string line;
  if (absl::IsNotFound(reader.status())) return absl::OkStatus();
  if (reader.ok() && (!reader->Next(line) || IsPrediction(line))) {
    return absl::OkStatus();
  }
  return Refuse(
      "predictions: %s exists, and holds something else. Choose another name.",
      path);
}

}  // namespace

AnswerEvaluation::AnswerEvaluation(const runtime::Rank& rank,
                                   const inference::TextModel& text,
                                   data::QuestionSet rows)
    : rank_(rank), text_(text), rows_(std::move(rows)) {}

absl::StatusOr<std::unique_ptr<AnswerEvaluation>> AnswerEvaluation::Open(
    const runtime::Rank& rank, const Config& config, const Modality& modality,
    const checkpoint::BaseModel& base, data::RowKind rows) {
  const EvaluationConfig& wanted = config.evaluation;
  const bool has_rows =
      config.data.eval_size > 0 || !config.data.eval_dataset.is_null();
  const bool by_rewards =
      wanted.eval_metrics.empty() && !config.online.rewards.empty() && has_rows;
  if (wanted.eval_metrics.empty() && !wanted.predictions && !by_rewards)
    return nullptr;
  const char* key =
      wanted.eval_metrics.empty() ? "predictions" : "eval_metrics";
  if (!has_rows) {
    return Refuse("%s is set, but neither eval_dataset nor eval_size is.", key);
  }
  if (base.scores()) {
    return Refuse(
        "%s needs answers, and a model with a score head writes none.", key);
  }
  ABSL_ASSIGN_OR_RETURN(const inference::TextModel* text, modality.Text(key));
  data::LoadOptions options = QuestionOptions(rank, config);
  options.kind = rows;
  data::DataConfig held_out = config.data;
  // `cutoff_len` suits the training rows, and would drop a test set's longer
  // prompts.
  if (held_out.eval_size == 0) {
    held_out.cutoff_len =
        std::min<int64_t>(base.architecture.max_positions - 1, 1 << 30);
  }
  ABSL_ASSIGN_OR_RETURN(
      data::QuestionSet set,
      data::LoadEvaluationQuestions(held_out, text->encoder, options,
                                    config.online.samples()));
  ABSL_RETURN_IF_ERROR(CheckQuestions(set, base.architecture));
  if (!config.online.samples() && !GiveLoss(set)) {
    set.summary += "  No loss is computed, since not every row has a reply.\n";
  }

  std::unique_ptr<AnswerEvaluation> result(
      new AnswerEvaluation(rank, *text, std::move(set)));
  result->seed_ = config.seed;
  ABSL_ASSIGN_OR_RETURN(
      result->scorers_,
      inference::ScorerList::Open(
          by_rewards ? "rewards" : key,
          by_rewards ? config.online.rewards : wanted.eval_metrics,
          inference::RewardModelsOn(rank, config)));
  ABSL_RETURN_IF_ERROR(result->scorers_.Check(result->rows_.questions));
  result->names_ = result->scorers_.names();
  if (by_rewards) result->names_.insert(result->names_.begin(), "reward");
  if (wanted.predictions) {
    result->predictions_ = io::ExpandHome(*wanted.predictions);
    ABSL_RETURN_IF_ERROR(CheckReplaceable(*result->predictions_));
  }
  return result;
}

absl::Status AnswerEvaluation::Start() {
  ABSL_RETURN_IF_ERROR(
      rank_.job().Agree({{"the rows to answer", rows_.fingerprint}}));
  ABSL_RETURN_IF_ERROR(rank_.ShareError(
      predictions_ && rank_.leads()
          ? At("predictions", io::AtomicFile::Create(*predictions_).status())
          : absl::OkStatus()));
  return inference::StartScorers(rank_, scorers_);
}

absl::StatusOr<AnswerEvaluation::Result> AnswerEvaluation::Run(
    const inference::GenerationConfig& generation, Generator generate) {
  std::vector<inference::Request> requests;
  std::vector<const data::Question*> questions;
  for (const data::Question& question : rows_.questions) {
    inference::Request& request =
        requests.emplace_back(generation.NewRequest());
    request.prompt = question.tokens;
    request.key =
        inference::PromptKey(seed_, question.tokens).Fold(uint64_t{0});
    questions.push_back(&question);
  }
  ABSL_ASSIGN_OR_RETURN(const auto answers,
                        generate(text_, std::move(requests)));
  ABSL_ASSIGN_OR_RETURN(auto scores, inference::RateOnLeader(
                                         rank_, scorers_, questions, answers));
  for (std::vector<inference::Score>& row : scores) {
    if (row.size() < names_.size())
      row.insert(row.begin(), scorers_.Reward(row));
  }
  Result result;
  for (size_t scorer = 0; scorer < names().size(); ++scorer) {
    std::vector<double> given;
    for (const auto& row : scores) {
      if (const inference::Score score = row[scorer]) given.push_back(*score);
    }
    result.estimates.push_back(inference::EstimateMean(given));
    if (given.size() == scores.size()) continue;
    absl::StrAppendFormat(
        &result.notes, "%s gave no score to %d of %d answers.\n",
        names()[scorer], scores.size() - given.size(), scores.size());
  }
  if (const int64_t cut = std::ranges::count(
          answers, true, &inference::Completion::truncated)) {
    absl::StrAppendFormat(&result.notes,
                          "%d of %d answers were cut off at %d tokens.\n", cut,
                          answers.size(), generation.max_new_tokens);
  }
  std::string lines;
  for (size_t i = 0; i < answers.size() && rank_.leads(); ++i) {
    io::Json line =
        DescribeAnswer(*questions[i], answers[i].text, names(), scores[i]);
    if (predictions_) lines += io::DumpJson(line) + '\n';
    if (i < SampleLog::kMostAnswers) result.answers.push_back(std::move(line));
  }
  ABSL_RETURN_IF_ERROR(rank_.ShareError(
      predictions_ && rank_.leads() ? io::WriteFile(*predictions_, lines)
                                    : absl::OkStatus()));
  return result;
}

GenerationSize AnswerEvaluation::size(
    const inference::GenerationConfig& generation) const {
  int64_t longest = 0;
  for (const data::Question& question : rows_.questions) {
    longest = std::max(longest, std::ssize(question.tokens));
  }
  return {std::ssize(rows_.questions), longest + generation.max_new_tokens};
}

Config WithRowsForLoss(Config config, const AnswerEvaluation* answers) {
  if (answers != nullptr && !config.online.samples() &&
      !GiveLoss(answers->rows())) {
    config.data.eval_dataset = {};
  }
  return config;
}

inference::GenerationConfig EvaluationSettings(const Config& config) {
  inference::GenerationConfig generation = config.generation;
  generation.temperature = 0;
  if (config.online.samples()) {
    generation.max_new_tokens = config.online.max_completion_length;
  }
  return generation;
}

std::string Describe(const inference::Estimate& estimate) {
  if (estimate.count == 0) return "none";
  std::string text = absl::StrFormat("%.4f", estimate.mean);
  if (std::isnan(estimate.low)) return text;
  return absl::StrFormat("%s (%.3f to %.3f)", text, estimate.low,
                         estimate.high);
}

absl::Status CheckQuestions(const data::QuestionSet& set,
                            const models::Architecture& architecture) {
  for (const data::Question& question : set.questions) {
    const std::string& where = question.prompt.where;
    ABSL_RETURN_IF_ERROR(
        At(where,
           inference::CheckTokens(question.tokens, architecture.vocab_size)));
    if (std::ssize(question.tokens) < architecture.max_positions) continue;
    return Refuse(
        "%s: the prompt has %d tokens, but the model takes %d with the answer.",
        where, question.tokens.size(), architecture.max_positions);
  }
  return absl::OkStatus();
}

data::LoadOptions QuestionOptions(const runtime::Rank& rank,
                                  const Config& config) {
  return {
      .seed = static_cast<uint64_t>(config.seed),
      .threads = std::clamp(config.compute.batching_workers, 1, rank.threads()),
      .show_progress = rank.leads()};
}

}  // namespace temper::train
