// Answers text prompts with a served model.

#ifndef TEMPER_INFERENCE_ANSWERS_H_
#define TEMPER_INFERENCE_ANSWERS_H_

#include <cstdint>
#include <map>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "data/prompts.h"
#include "inference/answer_line.h"
#include "inference/engine.h"
#include "inference/prompt_encoder.h"
#include "inference/served_model.h"

namespace temper::inference {

PromptEncoder EncoderOf(const TextModel& text, const ServedModel& served);
EngineOptions EngineOptionsOf(const TextModel& text, const ServedModel& served);

// Turns prompts into requests with the config's settings. A prompt that comes
// again gets new draws. Its arguments must outlive it.
class RequestBuilder {
 public:
  // Warns of settings that have no effect.
  RequestBuilder(const Config& config, const TextModel& text,
                 const ServedModel& served);

  absl::StatusOr<Request> Build(const data::Prompt& prompt);

 private:
  const Config& config_;
  const ServedModel& served_;
  const PromptEncoder encoder_;
  std::map<std::pair<uint64_t, int>, uint64_t> repeats_;
};

// Returns the prompts of `message`, `prompt` or `prompts`. `columns` renames
// those of the `prompts` file.
absl::StatusOr<std::vector<data::Prompt>> ListPrompts(
    const GenerationConfig& config,
    const registry::OrderedMap<std::string>& columns);

// Checks every one of those prompts, loads the weights, and prints the answers
// in order.
absl::Status PrintAnswers(const Config& config,
                          const registry::OrderedMap<std::string>& columns,
                          const TextModel& text, const ServedModel& served,
                          AnswerFormat format, std::ostream& out);

}  // namespace temper::inference

#endif  // TEMPER_INFERENCE_ANSWERS_H_
