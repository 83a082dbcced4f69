// The `converter` plugins: the forms that a row may have.

#ifndef TEMPER_DATA_CONVERTERS_H_
#define TEMPER_DATA_CONVERTERS_H_

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "io/json.h"
#include "registry/family.h"
#include "tokenizer/chat/conversation.h"

namespace temper::data {

struct PlainText {
  std::string text;
};

struct Pair {
  tokenizer::Conversation chosen;
  tokenizer::Conversation rejected;
};

using Example = std::variant<PlainText, tokenizer::Conversation, Pair>;

class Row;

// Takes the columns that it uses out of a row.
using Converter = absl::StatusOr<Example> (*)(Row& row);

using ConverterFamily = registry::Family<Converter>;

const ConverterFamily& Converters();

// The columns that some converter reads.
const std::vector<std::string>& KnownColumns();

}  // namespace temper::data

#endif  // TEMPER_DATA_CONVERTERS_H_
