#include "data/load_questions.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/hash.h"
#include "base/text.h"
#include "data/hold_out.h"
#include "data/loaded_rows.h"

namespace temper::data {
namespace {

absl::StatusOr<QuestionSet> QuestionsOf(const Dataset& dataset,
                                        const LoadedRows& loaded,
                                        const tokenizer::ChatEncoder& encoder) {
  QuestionSet set{.dataset = dataset, .fingerprint = dataset.fingerprint()};
  for (int64_t row = 0; row < dataset.rows(); ++row) {
    const auto& [json, cells, source] =
        loaded.rows.as_read[dataset.origin(row).number - 1];
    const std::string where = dataset.Name(row);
    ABSL_ASSIGN_OR_RETURN(io::Json object, io::ParseJson(json, where));
    set.fingerprint = Sha256(set.fingerprint + io::DumpJson(object));
    absl::StatusOr<Question> question =
        ReadQuestion(std::move(object), loaded.sources[source], cells, encoder);
    ABSL_RETURN_IF_ERROR(At(where, question.status()));
    question->prompt.where = where;
    set.questions.push_back(*std::move(question));
  }
  return set;
}

std::string Describe(std::string_view title, const QuestionSet& set) {
  size_t longest = 0;
  int64_t replies = 0;
  for (const Question& question : set.questions) {
    longest = std::max(longest, question.tokens.size());
    replies += question.reference ? 1 : 0;
  }
  return absl::StrFormat(
      "%s: %s prompts to answer, of up to %s tokens. %s have a reference.\n",
      title, WithCommas(std::ssize(set.questions)),
      WithCommas(static_cast<int64_t>(longest)), WithCommas(replies));
}

}  // namespace

absl::StatusOr<QuestionSet> LoadTrainingQuestions(
    const DataConfig& config, const tokenizer::ChatEncoder& encoder,
    const LoadOptions& options) {
  ABSL_ASSIGN_OR_RETURN(
      LoadedRows loaded,
      LoadRows(Purpose::kTraining, config, encoder, options, Questions::kOnly));
  ABSL_ASSIGN_OR_RETURN(
      const std::vector<bool> held,
      HoldOut(loaded.rows, config.eval_size, options.seed, loaded.notes));
  ABSL_ASSIGN_OR_RETURN(const Dataset dataset,
                        Mix(loaded, held, options.seed, config.max_samples));
  ABSL_ASSIGN_OR_RETURN(QuestionSet set, QuestionsOf(dataset, loaded, encoder));
  set.summary = FallbackNotice(loaded, encoder) + Describe(loaded.key, set) +
                DescribeReading(loaded, config.cutoff_len);
  return set;
}

absl::StatusOr<QuestionSet> LoadEvaluationQuestions(
    const DataConfig& config, const tokenizer::ChatEncoder& encoder,
    const LoadOptions& options, bool online) {
  if (config.eval_size == 0) {
    ABSL_ASSIGN_OR_RETURN(LoadedRows loaded,
                          LoadRows(Purpose::kEvaluation, config, encoder,
                                   options, Questions::kOnly));
    const std::vector<bool> none(loaded.rows.store->rows());
    ABSL_ASSIGN_OR_RETURN(const Dataset dataset,
                          Mix(loaded, none, options.seed));
    ABSL_ASSIGN_OR_RETURN(QuestionSet set,
                          QuestionsOf(dataset, loaded, encoder));
    set.summary =
        Describe(loaded.key, set) + DescribeReading(loaded, config.cutoff_len);
    return set;
  }
  ABSL_ASSIGN_OR_RETURN(LoadedRows loaded,
                        LoadRows(Purpose::kTraining, config, encoder, options,
                                 online ? Questions::kOnly : Questions::kAlso));
  ABSL_ASSIGN_OR_RETURN(
      std::vector<bool> held,
      HoldOut(loaded.rows, config.eval_size, options.seed, loaded.notes));
  // A conversation that became several rows is still one question.
  const RowStore& store = *loaded.rows.store;
  for (int64_t row = 1; row < store.rows(); ++row) {
    if (store.origin(row).number == store.origin(row - 1).number) {
      held[row - 1] = false;
    }
  }
  ABSL_ASSIGN_OR_RETURN(QuestionSet set,
                        QuestionsOf(HeldRows(loaded, held), loaded, encoder));
  set.summary = Describe("held out by eval_size", set);
  return set;
}

}  // namespace temper::data
