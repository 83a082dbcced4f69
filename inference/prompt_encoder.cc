#include "inference/prompt_encoder.h"

namespace temper::inference {
namespace {

absl::StatusOr<std::vector<int32_t>> Tokens(
    const tokenizer::ChatEncoder& encoder, const data::Prompt& prompt) {
  if (const auto* raw = std::get_if<data::RawPrompt>(&prompt.input)) {
    return encoder.EncodeRawPrompt(raw->text);
  }
  if (const auto* chat = std::get_if<tokenizer::Conversation>(&prompt.input)) {
    return encoder.EncodePrompt(*chat);
  }
  if (const auto* tokens = std::get_if<data::TokenPrompt>(&prompt.input)) {
    return tokens->ids;
  }
  return Refuse(
      "audio_filepath needs a speech model, and this one takes text.");
}

}  // namespace

absl::StatusOr<std::vector<int32_t>> PromptEncoder::Encode(
    const data::Prompt& prompt) const {
  ABSL_ASSIGN_OR_RETURN(std::vector<int32_t> tokens,
                        Tokens(text->encoder, prompt));
  if (tokens.empty()) return Refuse("the prompt is empty.");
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
