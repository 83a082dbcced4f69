// Turns prompts into the tokens of requests.

#ifndef TEMPER_INFERENCE_PROMPT_ENCODER_H_
#define TEMPER_INFERENCE_PROMPT_ENCODER_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "base/random.h"
#include "data/prompts.h"
#include "inference/text_model.h"

namespace temper::inference {

// Thread-safe. `text` must outlive it.
struct PromptEncoder {
  // Refuses a prompt that is empty, too long, or not in the vocabulary.
  absl::StatusOr<std::vector<int32_t>> Encode(const data::Prompt& prompt) const;

  const TextModel* text = nullptr;
  int64_t vocab_size = 0;
  int64_t max_positions = 0;
};

// Returns the key that a prompt's samples are folded from. It follows from the
// content, so that other prompts do not change this one's draws.
RandomKey PromptKey(uint64_t seed, absl::Span<const int32_t> prompt);

}  // namespace temper::inference

#endif  // TEMPER_INFERENCE_PROMPT_ENCODER_H_
