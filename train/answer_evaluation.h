// Evaluation by generated answers: `eval_metrics` and `predictions`.

#ifndef TEMPER_TRAIN_ANSWER_EVALUATION_H_
#define TEMPER_TRAIN_ANSWER_EVALUATION_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "data/load_questions.h"
#include "inference/scorers/interval.h"
#include "inference/scorers/scorers.h"
#include "train/modality.h"

namespace temper::train {

// Every method is collective, unless it is const.
class AnswerEvaluation {
 public:
  struct Result {
    // One for each of names().
    std::vector<inference::Estimate> estimates;
    // The first few lines of `predictions`.
    std::vector<io::Json> answers;
    // Lines for the user on answers that were cut short or not scored.
    std::string notes;
  };

  using Generator =
      absl::FunctionRef<absl::StatusOr<std::vector<inference::Completion>>(
          const inference::TextModel&, std::vector<inference::Request>)>;

  // Returns null if the config asks for no answers. Reads and checks the rows,
  // but starts no program. `rank` and `modality` must outlive the result.
  static absl::StatusOr<std::unique_ptr<AnswerEvaluation>> Open(
      const runtime::Rank& rank, const Config& config, const Modality& modality,
      const checkpoint::BaseModel& base, data::RowKind rows);

  // Call it once before Run.
  absl::Status Start();

  // Answers each row with `generation`'s settings, and writes `predictions`.
  absl::StatusOr<Result> Run(const inference::GenerationConfig& generation,
                             Generator generate);

  // The scorers' names. Those of `rewards` come after "reward", their weighted
  // sum.
  const std::vector<std::string>& names() const { return names_; }
  const data::QuestionSet& rows() const { return rows_; }
  GenerationSize size(const inference::GenerationConfig& generation) const;

 private:
  AnswerEvaluation(const runtime::Rank& rank, const inference::TextModel& text,
                   data::QuestionSet rows);

  const runtime::Rank& rank_;
  const inference::TextModel& text_;
  const data::QuestionSet rows_;
  inference::ScorerList scorers_;
  std::vector<std::string> names_;
  int64_t seed_ = 0;
  std::optional<std::string> predictions_;
};

// Returns `config`, but without an `eval_dataset` in which some row lacks a
// reply, and so gives no loss. `answers` is from that config, and may be null.
Config WithRowsForLoss(Config config, const AnswerEvaluation* answers);

// Returns the settings that evaluation answers with: the config's, but greedy,
// and for a run that samples with its `max_completion_length`.
inference::GenerationConfig EvaluationSettings(const Config& config);

// Such as "0.6250 (0.470 to 0.758)".
std::string Describe(const inference::Estimate& estimate);

// Refuses a prompt that the model cannot read.
absl::Status CheckQuestions(const data::QuestionSet& set,
                            const models::Architecture& architecture);

data::LoadOptions QuestionOptions(const runtime::Rank& rank,
                                  const Config& config);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_ANSWER_EVALUATION_H_
