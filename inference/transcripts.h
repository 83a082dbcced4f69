// From audio to text.

#ifndef TEMPER_INFERENCE_TRANSCRIPTS_H_
#define TEMPER_INFERENCE_TRANSCRIPTS_H_

#include <cstdint>
#include <ostream>
#include <string>
#include <vector>

#include "inference/answer_line.h"
#include "inference/served_model.h"
#include "inference/speech_model.h"

namespace temper::inference {

struct AudioRequest {
  std::vector<float> features;
  // Empty to detect it.
  std::string language;
  // See Request.
  int adapter = -1;
  RandomKey key{0};
};

struct Transcript {
  std::vector<int32_t> prefix;
  Completion completion;
};

// Transcribes any number of clips, a few at a time. A transcript ends at
// `max_new_tokens`, or where the decoder does. Requires loaded weights.
absl::StatusOr<std::vector<Transcript>> Transcribe(
    const SpeechModel& speech, const ServedModel& served,
    const GenerationConfig& config, std::vector<AudioRequest> requests);

// Checks every line of `prompts`, loads the weights, and prints their
// transcripts in order.
absl::Status PrintTranscripts(const Config& config, const SpeechModel& speech,
                              const ServedModel& served, AnswerFormat format,
                              std::ostream& out);

}  // namespace temper::inference

#endif  // TEMPER_INFERENCE_TRANSCRIPTS_H_
