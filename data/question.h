// A row as a prompt to answer, with what an answer is scored against.

#ifndef TEMPER_DATA_QUESTION_H_
#define TEMPER_DATA_QUESTION_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/prompts.h"

namespace temper::tokenizer {
class ChatEncoder;
}  // namespace temper::tokenizer

namespace temper::data {

struct Source;

struct Question {
  // The prompt for people and programs: a list of messages with `role` and
  // `content`, raw text, or token ids.
  io::Json PromptAsJson() const;

  // Its `id` if the row has one, and else where it is.
  io::Json Id() const;

  // The cell of a column, whose name compares as in data/names.h, as text.
  // A blank one is none.
  std::optional<std::string> Cell(std::string_view column) const;

  Prompt prompt;
  // Not empty.
  std::vector<int32_t> tokens;
  // The row's last assistant turn, or a pair's chosen one, unless it has no
  // text.
  std::optional<std::string> reference;
  // The other side, if the row is a pair.
  std::optional<tokenizer::Conversation> rejected;
  // Whether the row is also one that a loss can be computed on.
  bool has_targets = false;
  // The row as its file has it.
  io::Json columns;
};

// Reads a row in any form that training reads. Its reply may be missing.
// `cells` is as for Row. Leaves `prompt.where` empty.
absl::StatusOr<Question> ReadQuestion(io::Json object, const Source& source,
                                      bool cells,
                                      const tokenizer::ChatEncoder& encoder);

// Returns a prompt's tokens, with the header of the reply if it is a chat.
absl::StatusOr<std::vector<int32_t>> EncodePrompt(
    const Prompt& prompt, const tokenizer::ChatEncoder& encoder);

}  // namespace temper::data

#endif  // TEMPER_DATA_QUESTION_H_
