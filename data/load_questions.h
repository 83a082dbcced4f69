// From the config's data keys to prompts, for evaluation and for online
// training.

#ifndef TEMPER_DATA_LOAD_QUESTIONS_H_
#define TEMPER_DATA_LOAD_QUESTIONS_H_

#include <optional>
#include <string>
#include <vector>

#include "data/load.h"
#include "data/question.h"

namespace temper::data {

struct QuestionSet {
  // Its rows are the prompts alone, unless they were held out from supervised
  // rows. Either way there is a question for each.
  Dataset dataset;
  std::vector<Question> questions;
  // A hash of all their columns, and of the prompts' tokens.
  std::string fingerprint;
  // Whole lines for the user.
  std::string summary;
};

// Returns the prompts of `train_dataset` that `eval_size` does not hold out. A
// prompt longer than `cutoff_len` is left out, and counted in the summary.
absl::StatusOr<QuestionSet> LoadTrainingQuestions(
    const DataConfig& config, const tokenizer::ChatEncoder& encoder,
    const LoadOptions& options);

// Returns those of `eval_dataset`, or those that `eval_size` holds out: from
// the rows of LoadTrainingQuestions if `online`, and else from those of
// LoadForTraining.
absl::StatusOr<QuestionSet> LoadEvaluationQuestions(
    const DataConfig& config, const tokenizer::ChatEncoder& encoder,
    const LoadOptions& options, bool online);

}  // namespace temper::data

#endif  // TEMPER_DATA_LOAD_QUESTIONS_H_
