// The values of a template, which behave as Python's do.

#ifndef TEMPER_TOKENIZER_JINJA_VALUE_H_
#define TEMPER_TOKENIZER_JINJA_VALUE_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include "tokenizer/jinja/context.h"
#include "tokenizer/jinja/text.h"

namespace temper::tokenizer::jinja {

enum class Kind : uint8_t {
  kUndefined,
  kNone,
  kBool,
  kInt,
  kFloat,
  kString,
  // Those that hold items.
  kList,
  kTuple,
  kRange,
  kView,       // Of a dict's keys, values or items.
  kGenerator,  // Gives its items once.
  // Those that hold entries.
  kDict,
  kNamespace,
  // Those that hold an object.
  kCallable,
  kLoop,
};

class Value;
struct Entry;
struct Arguments;
using Items = std::pmr::vector<Value>;
using Entries = std::pmr::vector<Entry>;

// A function, method, macro or `loop`.
class Object {
 public:
  virtual ~Object() = default;
  virtual Value Call(const Arguments& arguments) = 0;
  virtual Value Attribute(std::string_view name);
};

// Cheap to copy: what it holds lives in a context. The accessors fail on a
// value of another kind.
class Value {
 public:
  Value() : text_() {}

  // `name` is what was looked for, for the error that using the value gives.
  static Value Undefined(Text name) { return {Kind::kUndefined, name}; }
  static Value None() { return {Kind::kNone, int64_t{0}}; }
  static Value Bool(bool value) { return {Kind::kBool, int64_t{value}}; }
  static Value Int(int64_t value) { return {Kind::kInt, value}; }
  static Value Float(double value);
  static Value String(Text text) { return {Kind::kString, text}; }
  static Value String(std::string_view text) { return String(Text(text)); }
  // A string marked safe: adding another to it escapes the other as HTML.
  static Value Markup(Text text);
  static Value Sequence(Context& context, Kind kind = Kind::kList,
                        std::span<const Value> items = {});
  static Value Tuple(Context& context, std::initializer_list<Value> items);
  static Value Mapping(Context& context, Kind kind = Kind::kDict);
  static Value Of(Kind kind, Object* object);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_markup() const { return markup_; }
  bool is_integral() const { return is(Kind::kBool) || is(Kind::kInt); }
  bool is_number() const { return is_integral() || is(Kind::kFloat); }
  bool has_items() const {
    return kind_ >= Kind::kList && kind_ <= Kind::kGenerator;
  }
  bool has_entries() const { return is(Kind::kDict) || is(Kind::kNamespace); }

  int64_t integer() const {
    if (!is_integral()) FailAs("an integer");
    return integer_;
  }
  double number() const;
  Text text() const {
    if (!is(Kind::kString)) FailAs("a string");
    return text_;
  }
  std::string_view view() const { return text().view(); }
  Items& items() const {
    if (!has_items()) FailAs("a list");
    return *items_;
  }
  Entries& entries() const {
    if (!has_entries()) FailAs("a mapping");
    return *entries_;
  }
  Object& object() const {
    if (kind_ < Kind::kCallable) FailAs("something to call");
    return *object_;
  }

  bool truthy() const;

  // Python's name for the type.
  std::string_view type_name() const;

  // Fails, saying that `wanted` was needed here.
  [[noreturn]] void FailAs(std::string_view wanted) const;

 private:
  Value(Kind kind, Text text) : kind_(kind), text_(text) {}
  Value(Kind kind, int64_t integer) : kind_(kind), integer_(integer) {}

  Kind kind_ = Kind::kUndefined;
  bool markup_ = false;
  union {
    int64_t integer_;
    double float_;
    Text text_;
    Items* items_;
    Entries* entries_;
    Object* object_;
  };
};

struct Entry {
  Value key;
  Value value;
};

struct Arguments {
  std::span<const Value> positional;
  std::span<const Entry> keywords;
};

// Return the value that `mapping` has under `key`, or null.
Value* Find(const Value& mapping, std::string_view key);
Value* Find(Context& context, const Value& mapping, const Value& key);

// Adds an entry to `mapping`, or gives the one with that key a new value.
void Put(Context& context, const Value& mapping, const Value& key,
         const Value& value);

// Python's == and <. `depth` is for their own recursion.
bool Equal(Context& context, const Value& a, const Value& b, int depth = 0);
bool Less(Context& context, const Value& a, const Value& b, int depth = 0);

// Fails if a walk through a value has gone deeper than kMaxNesting.
void CheckNesting(int depth);

// Returns what a loop over `value` visits, and empties a generator.
std::span<const Value> Iterate(Context& context, const Value& value);

// Python's len.
int64_t Length(Context& context, const Value& value);

}  // namespace temper::tokenizer::jinja

#endif  // TEMPER_TOKENIZER_JINJA_VALUE_H_
