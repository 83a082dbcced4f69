// Normalisers and pre-tokenisers: steps that rewrite or split text.

#ifndef TEMPER_TOKENIZER_TEXT_STEPS_H_
#define TEMPER_TOKENIZER_TEXT_STEPS_H_

#include <cstddef>
#include <functional>
#include <vector>

#include "base/status.h"
#include "io/json.h"
#include "tokenizer/piece.h"
#include "tokenizer/regex.h"

namespace temper::tokenizer {

// A chain of steps. Thread-safe.
class TextSteps {
 public:
  using Step =
      std::function<absl::Status(const Piece&, MatchBudget&, PieceSink)>;

  // Both take the whole of tokenizer.json.
  static absl::StatusOr<TextSteps> Normalizer(const io::Json& root);
  static absl::StatusOr<TextSteps> PreTokenizer(const io::Json& root);

  // Hands `sink` what becomes of `piece`, leaving out empty pieces.
  absl::Status Run(const Piece& piece, MatchBudget& budget,
                   PieceSink sink) const {
    return RunFrom(0, piece, budget, sink);
  }

  // Whether the vocabulary spells these pieces in the byte-level alphabet. They
  // themselves stay as they are.
  bool byte_level() const { return byte_level_; }

 private:
  absl::Status RunFrom(size_t step, const Piece& piece, MatchBudget& budget,
                       PieceSink sink) const;

  std::vector<Step> steps_;
  bool byte_level_ = false;
};

}  // namespace temper::tokenizer

#endif  // TEMPER_TOKENIZER_TEXT_STEPS_H_
