// Operators, subscripts and attributes, as in Jinja's immutable sandbox.

#ifndef TEMPER_TOKENIZER_JINJA_OPERATORS_H_
#define TEMPER_TOKENIZER_JINJA_OPERATORS_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "tokenizer/jinja/value.h"

namespace temper::tokenizer::jinja {

enum class Operator : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kIn,
  kNotIn,
};

// Integers have 64 bits; a result that needs more fails.
Value Apply(Context& context, Operator op, const Value& a, const Value& b);

// Returns a ~ b ~ ...
Value Concatenate(Context& context, std::span<const Value> values);

// value.name, which prefers a method to an item. `name` must outlive the
// result.
Value GetAttribute(Context& context, const Value& value, std::string_view name);

// value[key], which prefers an item to a method.
Value GetItem(Context& context, const Value& value, const Value& key);

// value[start:stop:step], where None stands for a missing bound.
Value GetSlice(Context& context, const Value& value, const Value& start,
               const Value& stop, const Value& step);

}  // namespace temper::tokenizer::jinja

#endif  // TEMPER_TOKENIZER_JINJA_OPERATORS_H_
