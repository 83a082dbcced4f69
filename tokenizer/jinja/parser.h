// Parses a template's statements.

#ifndef TEMPER_TOKENIZER_JINJA_PARSER_H_
#define TEMPER_TOKENIZER_JINJA_PARSER_H_

#include <memory>
#include <string_view>

#include "tokenizer/jinja/syntax.h"

namespace temper::tokenizer::jinja {

// Fails with "line N: ...". A filter or test that is not supported fails only
// when it is reached, since templates name some that they never use.
std::unique_ptr<Program> Parse(std::string_view source);

}  // namespace temper::tokenizer::jinja

#endif  // TEMPER_TOKENIZER_JINJA_PARSER_H_
