#include "tokenizer/jinja/template.h"

#include <limits>
#include <string>
#include <utility>

#include "nlohmann/json.hpp"
#include "tokenizer/jinja/evaluator.h"
#include "tokenizer/jinja/parser.h"

namespace temper::tokenizer::jinja {
namespace {

Value Convert(Context& context, const io::Json& json,
              absl::FunctionRef<Text(std::string_view)> label, int depth) {
  CheckNesting(depth);
  if (json.is_string()) {
    return Value::String(label(json.get_ref<const std::string&>()));
  }
  if (json.is_object()) {
    const Value dict = Value::Mapping(context);
    for (const auto& [key, item] : json.get_ref<const io::Json::object_t&>()) {
      dict.entries().push_back({Value::String(label(key)),
                                Convert(context, item, label, depth + 1)});
    }
    return dict;
  }
  if (json.is_array()) {
    const Value list = Value::Sequence(context);
    for (const io::Json& item : json) {
      list.items().push_back(Convert(context, item, label, depth + 1));
    }
    return list;
  }
  if (json.is_boolean()) return Value::Bool(json.get<bool>());
  if (json.is_number_float()) return Value::Float(json.get<double>());
  if (json.is_number_unsigned() &&
      json.get<uint64_t>() > std::numeric_limits<int64_t>::max()) {
    Fail("the integer %d is too large; write it as a string",
         json.get<uint64_t>());
  }
  return json.is_null() ? Value::None() : Value::Int(json.get<int64_t>());
}

}  // namespace

Template::Template(std::shared_ptr<const Program> program)
    : program_(std::move(program)) {}

absl::StatusOr<Template> Template::Parse(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    return Refuse("a template may have at most %d MiB", kMaxSourceBytes >> 20);
  }
  try {
    return Template(jinja::Parse(source));
  } catch (const Error& error) {
    return Refuse("%s", error.what());
  }
}

absl::StatusOr<Text> Template::Render(
    Context& context, absl::FunctionRef<Value()> variables) const {
  try {
    return Evaluate(context, *program_, variables());
  } catch (const Error& error) {
    return Refuse("%s", error.what());
  }
}

Value FromJson(Context& context, const io::Json& json) {
  return FromJson(context, json,
                  [](std::string_view text) { return Text(text); });
}

Value FromJson(Context& context, const io::Json& json,
               absl::FunctionRef<Text(std::string_view)> label) {
  return Convert(context, json, label, 0);
}

}  // namespace temper::tokenizer::jinja
