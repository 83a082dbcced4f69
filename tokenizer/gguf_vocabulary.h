// A tokenizer as the keys of a GGUF file. llama.cpp does not read
// tokenizer.json: it has a fixed list of ways to split text, and a file names
// one.

#ifndef TEMPER_TOKENIZER_GGUF_VOCABULARY_H_
#define TEMPER_TOKENIZER_GGUF_VOCABULARY_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "io/gguf_metadata.h"
#include "tokenizer/tokenizer.h"

namespace temper::tokenizer {

struct GgufVocabularyOptions {
  // The rows of the model's embedding. Spare ones get unused tokens.
  int64_t size = 0;
  std::vector<int32_t> stop_tokens;
  // A prompt as the chat template prints it. Where llama.cpp cannot encode both
  // chats and plain text as the tokenizer does, chats decide.
  std::string sample_chat;
  // Whether the model is Gemma 4, for which llama.cpp has a tokenizer of its
  // own.
  bool gemma4 = false;
};

struct GgufVocabulary {
  io::GgufMetadata keys;
  // Whether llama.cpp puts BOS before every prompt.
  bool adds_bos = false;
  // Whether special tokens strip the white space after them. llama.cpp does
  // that if and only if `general.name` has "phi3" or "phi-3" in it.
  bool strips_as_phi3 = false;
  // Lines for the user.
  std::vector<std::string> warnings;
};

// `tokenizer` must come from `tokenizer_json`, perhaps with more tokens.
// Refuses one that llama.cpp cannot follow.
absl::StatusOr<GgufVocabulary> MakeGgufVocabulary(
    const Tokenizer& tokenizer, std::string_view tokenizer_json,
    const GgufVocabularyOptions& options);

}  // namespace temper::tokenizer

#endif  // TEMPER_TOKENIZER_GGUF_VOCABULARY_H_
