// Compares the text that templates write around messages.

#ifndef TEMPER_TOKENIZER_CHAT_MARKUP_H_
#define TEMPER_TOKENIZER_CHAT_MARKUP_H_

#include <cstddef>
#include <string_view>

namespace temper::tokenizer {

// Returns the size of the start that `a` and `b` share. Where they part ways
// inside a word or a tag, such as <think> and <tool_call>, none of that counts.
size_t SharedMarkup(std::string_view a, std::string_view b);

}  // namespace temper::tokenizer

#endif  // TEMPER_TOKENIZER_CHAT_MARKUP_H_
