#include "inference/prompt_encoder.h"

#include "data/question.h"

namespace temper::inference {

absl::StatusOr<std::vector<int32_t>> PromptEncoder::Encode(
    const data::Prompt& prompt) const {
  ABSL_ASSIGN_OR_RETURN(std::vector<int32_t> tokens,
                        data::EncodePrompt(prompt, text->encoder));
  if (std::ssize(tokens) > max_positions) {
    return Refuse("the prompt has %d tokens, but the model takes %d.",
                  tokens.size(), max_positions);
  }
  ABSL_RETURN_IF_ERROR(CheckTokens(tokens, vocab_size));
  return tokens;
}

RandomKey PromptKey(uint64_t seed, absl::Span<const int32_t> prompt) {
  RandomKey key = RandomKey(seed).Fold("sample");
  for (const int32_t token : prompt) key = key.Fold(token);
  return key;
}

}  // namespace temper::inference
