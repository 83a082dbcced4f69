// Scores texts with a classifier or a reward model.

#ifndef TEMPER_INFERENCE_SCORING_H_
#define TEMPER_INFERENCE_SCORING_H_

#include <ostream>

#include "data/load.h"
#include "data/prompts.h"
#include "inference/served_model.h"
#include "inference/text_model.h"

namespace temper::inference {

// Like PrintAnswers, for a model with a score head. Each line has a reward
// model's `score`, or a classifier's `label` and `probabilities`. Texts are
// encoded as in training, and so are cut at `data.cutoff_len`.
absl::Status PrintScores(const Config& config, const data::DataConfig& data,
                         const TextModel& text, const ServedModel& served,
                         std::ostream& out);

// Returns a reward model's score of a conversation or a raw text, cut to the
// model's length. Requires loaded weights.
absl::StatusOr<double> Reward(const data::Prompt& whole, const TextModel& text,
                              const ServedModel& served);

}  // namespace temper::inference

#endif  // TEMPER_INFERENCE_SCORING_H_
