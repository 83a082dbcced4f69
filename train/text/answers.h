// Answers text prompts: those of a config all at once, or a user's one by one.

#ifndef TEMPER_TRAIN_TEXT_ANSWERS_H_
#define TEMPER_TRAIN_TEXT_ANSWERS_H_

#include <istream>
#include <ostream>

#include "train/served_model.h"
#include "train/text/text_model.h"

namespace temper::train {

// Checks every prompt of `message`, `prompt` or `prompts`, loads the weights,
// and prints a line of JSON for each prompt, in order.
absl::Status PrintAnswers(const Config& config, const TextModel& text,
                          const ServedModel& served, std::ostream& out);

// Takes each line of `in` as a user's turn, and streams the answers to `out`.
// "/clear" forgets the conversation, "/adapter NAME" switches, and "/exit"
// ends.
absl::Status Chat(const Config& config, const TextModel& text,
                  const ServedModel& served, std::istream& in,
                  std::ostream& out);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_TEXT_ANSWERS_H_
