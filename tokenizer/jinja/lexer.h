// Splits a template into tokens, with trim_blocks and lstrip_blocks on.

#ifndef TEMPER_TOKENIZER_JINJA_LEXER_H_
#define TEMPER_TOKENIZER_JINJA_LEXER_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace temper::tokenizer::jinja {

struct Token {
  enum class Type : uint8_t {
    kText,  // Between tags.
    kName,
    kString,  // With its escapes decoded.
    kInteger,
    kFloat,
    kSymbol,  // An operator, a bracket or a tag's {{ }} {% %}.
    kEnd,
  };

  Type type;
  std::string text;
  int line;
};

// Returns the tokens, of which the last is kEnd. Fails with "line N: ...".
std::vector<Token> Lex(std::string_view source);

}  // namespace temper::tokenizer::jinja

#endif  // TEMPER_TOKENIZER_JINJA_LEXER_H_
