// Turns tokens, as the vocabulary spells them, back into text.

#ifndef TEMPER_TOKENIZER_DECODER_H_
#define TEMPER_TOKENIZER_DECODER_H_

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "io/json.h"

namespace temper::tokenizer {

// Thread-safe.
class Decoder {
 public:
  using Tokens = std::vector<std::string>;
  using Step = std::function<void(Tokens&)>;

  // Takes the whole of tokenizer.json.
  static absl::StatusOr<Decoder> Create(const io::Json& root);

  std::string Decode(Tokens tokens) const;

 private:
  std::vector<Step> steps_;
};

// Whether `token` is spelled like "<0x0A>". A run of those is decoded as a
// whole, so its text is not final until another kind of token follows.
bool IsFallbackByte(std::string_view token);

}  // namespace temper::tokenizer

#endif  // TEMPER_TOKENIZER_DECODER_H_
