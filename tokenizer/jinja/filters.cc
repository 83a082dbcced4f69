// What can follow `|`.

#include <cmath>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "tokenizer/jinja/builtins.h"
#include "tokenizer/jinja/operators.h"
#include "tokenizer/jinja/print.h"

namespace temper::tokenizer::jinja {
namespace {

Value AsString(Context& context, const Value& value) {
  return Value::String(ToText(context, value));
}

// Returns `text`, which was made from `source`, and is markup if that is.
Value Like(const Value& source, Text text) {
  return source.is_markup() ? Value::Markup(text) : Value::String(text);
}

// Filters on strings.

Value String(Context& context, const Value& self, const Arguments& arguments) {
  MatchNone(arguments);
  return Like(self, ToText(context, self));
}

Value Safe(Context& context, const Value& self, const Arguments& arguments) {
  MatchNone(arguments);
  return Value::Markup(ToText(context, self));
}

Value Escape(Context& context, const Value& self, const Arguments& arguments) {
  MatchNone(arguments);
  return Value::Markup(EscapeHtml(context, self));
}

template <Case kCase>
Value ToCase(Context& context, const Value& self, const Arguments& arguments) {
  MatchNone(arguments);
  return Like(self, ChangeCase(context, ToText(context, self), kCase));
}

bool BreaksWords(Text text, size_t at) {
  const char32_t c = CodePointAt(text.view(), at).value;
  return IsSpace(c) ||
         std::u32string_view(U"-({[<").find(c) != std::u32string_view::npos;
}

// Unlike the method, it sees words between spaces, hyphens and brackets.
Value Title(Context& context, const Value& self, const Arguments& arguments) {
  MatchNone(arguments);
  const Text text = ToText(context, self);
  TextBuilder out(context);
  for (size_t at = 0; at < text.size();) {
    const size_t rest = at + CodePointAt(text.view(), at).size;
    size_t end = rest;
    while (end < text.size() && !BreaksWords(text, at) &&
           !BreaksWords(text, end)) {
      end += CodePointAt(text.view(), end).size;
    }
    out.Append(ChangeCase(context, text.Slice(at, rest), Case::kUpper));
    out.Append(ChangeCase(context, text.Slice(rest, end), Case::kLower));
    at = end;
  }
  return Value::String(out.text());
}

Value Trim(Context& context, const Value& self, const Arguments& arguments) {
  return Like(
      self,
      CallMethod(context, AsString(context, self), "strip", arguments).text());
}

Value Replace(Context& context, const Value& self, const Arguments& arguments) {
  const auto [old, with, count] =
      Match(arguments, {{"old"}, {"new"}, {"count", Value::None()}});
  const std::array values = {AsString(context, old), AsString(context, with),
                             count.is(Kind::kNone) ? Value::Int(-1) : count};
  return CallMethod(context, AsString(context, self), "replace", {values});
}

Value Format(Context& context, const Value& self, const Arguments& arguments) {
  MatchNone({.keywords = arguments.keywords});
  return Apply(context, Operator::kModulo, Like(self, ToText(context, self)),
               Value::Sequence(context, Kind::kTuple, arguments.positional));
}

// Returns `width` if it is a string, or that many spaces.
Text Indentation(Context& context, const Value& width) {
  if (width.is(Kind::kString)) return width.text();
  return Apply(context, Operator::kMultiply, Value::String(" "), width).text();
}

Value Indent(Context& context, const Value& self, const Arguments& arguments) {
  const auto [width, first, blank] =
      Match(arguments, {{"width", Value::Int(4)},
                        {"first", Value::Bool(false)},
                        {"blank", Value::Bool(false)}});
  const Text indentation = Indentation(context, width);
  const Value closed =
      Apply(context, Operator::kAdd, self, Value::String("\n"));
  const Value split = CallMethod(context, closed, "splitlines");
  const Items& lines = split.items();
  TextBuilder out(context);
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) out.Append("\n");
    if (i == 0 ? first.truthy() : blank.truthy() || lines[i].truthy()) {
      out.Append(indentation);
    }
    out.Append(lines[i].text());
  }
  return Like(self, out.text());
}

Value Json(Context& context, const Value& self, const Arguments& arguments) {
  const auto [ensure_ascii, indent, separators, sort_keys] =
      Match(arguments, {{"ensure_ascii", Value::Bool(false)},
                        {"indent", Value::None()},
                        {"separators", Value::None()},
                        {"sort_keys", Value::Bool(false)}});
  JsonStyle style = {.ensure_ascii = ensure_ascii.truthy(),
                     .sort_keys = sort_keys.truthy()};
  if (!indent.is(Kind::kNone)) {
    style.indent = Indentation(context, indent).view();
    style.item_separator = ",";
  }
  if (!separators.is(Kind::kNone)) {
    if (separators.items().size() != 2) separators.FailAs("two separators");
    style.item_separator = separators.items()[0].view();
    style.key_separator = separators.items()[1].view();
  }
  return Value::String(ToJson(context, self, style));
}

// Filters on numbers.

// Returns what Python's float gives, or nothing where it raises.
std::optional<double> ParseFloat(const Value& value) {
  if (value.is_number() || value.is(Kind::kUndefined)) return value.number();
  if (!value.is(Kind::kString)) return std::nullopt;
  const std::string_view text = StripRight(StripLeft(value.text())).view();
  if (std::ranges::any_of(text, [](char c) {
        return c == '_' || c == 'x' || c == 'X' || !absl::ascii_isascii(c);
      })) {
    Fail("reading '%s' as a number is not supported", text);
  }
  double number = 0;
  return absl::SimpleAtod(text, &number) ? std::optional(number) : std::nullopt;
}

Value Float(Context&, const Value& self, const Arguments& arguments) {
  const auto [fallback] = Match(arguments, {{"default", Value::Float(0)}});
  const std::optional<double> number = ParseFloat(self);
  return number ? Value::Float(*number) : fallback;
}

Value Int(Context&, const Value& self, const Arguments& arguments) {
  const auto [fallback] = Match(arguments, {{"default", Value::Int(0)}});
  if (self.is_integral()) return Value::Int(self.integer());
  if (int64_t integer = 0;
      self.is(Kind::kString) && absl::SimpleAtoi(self.view(), &integer)) {
    return Value::Int(integer);
  }
  const std::optional<double> number = ParseFloat(self);
  if (!number || std::isnan(*number)) return fallback;
  if (std::abs(*number) >= 0x1p63) {
    Fail("integers of over 64 bits are not supported");
  }
  return Value::Int(static_cast<int64_t>(*number));
}

Value Abs(Context& context, const Value& self, const Arguments& arguments) {
  MatchNone(arguments);
  return Apply(context, Operator::kMultiply, self,
               Value::Int(std::signbit(self.number()) ? -1 : 1));
}

// Filters on collections.

// Follows a path such as "function.name" from `item`. None is the empty path.
Value Follow(Context& context, Value item, const Value& path) {
  context.Spend(1);
  if (path.is(Kind::kNone)) return item;
  if (!path.is(Kind::kString)) return GetItem(context, item, path);
  context.Spend(path.text().size() / 4);
  if (path.view().find(',') != std::string_view::npos) {
    Fail("several attributes, as in '%s', are not supported", path.view());
  }
  for (const std::string_view part : absl::StrSplit(path.view(), '.')) {
    int64_t index = 0;
    const bool is_index = std::ranges::all_of(part, absl::ascii_isdigit) &&
                          absl::SimpleAtoi(part, &index);
    item = GetItem(context, item,
                   is_index ? Value::Int(index) : Value::String(part));
  }
  return item;
}

// Returns the items of `self`, each with the key that it is compared by.
Entries Keyed(Context& context, const Value& self, const Value& path,
              const Value& case_sensitive) {
  Entries keyed(&context);
  for (const Value& item : Iterate(context, self)) {
    Value key = Follow(context, item, path);
    if (key.is(Kind::kString) && !case_sensitive.truthy()) {
      key = Value::String(ChangeCase(context, key.text(), Case::kLower));
    }
    keyed.push_back({key, item});
  }
  return keyed;
}

Value Sorted(Context& context, Entries keyed, bool reverse) {
  std::ranges::stable_sort(keyed, [&](const Entry& a, const Entry& b) {
    return !Equal(context, a.key, b.key) &&
           Less(context, a.key, b.key) != reverse;
  });
  const Value list = Value::Sequence(context);
  for (const Entry& entry : keyed) list.items().push_back(entry.value);
  return list;
}

Value Sort(Context& context, const Value& self, const Arguments& arguments) {
  const auto [reverse, case_sensitive, path] =
      Match(arguments, {{"reverse", Value::Bool(false)},
                        {"case_sensitive", Value::Bool(false)},
                        {"attribute", Value::None()}});
  return Sorted(context, Keyed(context, self, path, case_sensitive),
                reverse.truthy());
}

Value Pairs(Context& context, const Value& dict) {
  if (!dict.is(Kind::kDict)) dict.FailAs("a mapping");
  return CallMethod(context, dict, "items");
}

Value DictSort(Context& context, const Value& self,
               const Arguments& arguments) {
  const auto [case_sensitive, by, reverse] =
      Match(arguments, {{"case_sensitive", Value::Bool(false)},
                        {"by", Value::String("key")},
                        {"reverse", Value::Bool(false)}});
  if (by.view() != "key" && by.view() != "value") by.FailAs("'key' or 'value'");
  const Value path = Value::Int(by.view() == "key" ? 0 : 1);
  return Sorted(context,
                Keyed(context, Pairs(context, self), path, case_sensitive),
                reverse.truthy());
}

Entries KeyedByArguments(Context& context, const Value& self,
                         const Arguments& arguments) {
  const auto [case_sensitive, path] = Match(
      arguments,
      {{"case_sensitive", Value::Bool(false)}, {"attribute", Value::None()}});
  return Keyed(context, self, path, case_sensitive);
}

Value Unique(Context& context, const Value& self, const Arguments& arguments) {
  const Value seen = Value::Mapping(context);
  const Value unique = Value::Sequence(context, Kind::kGenerator);
  for (const Entry& entry : KeyedByArguments(context, self, arguments)) {
    if (Find(context, seen, entry.key) != nullptr) continue;
    seen.entries().push_back(entry);
    unique.items().push_back(entry.value);
  }
  return unique;
}

template <bool kLargest>
Value Extreme(Context& context, const Value& self, const Arguments& arguments) {
  const Entries keyed = KeyedByArguments(context, self, arguments);
  const auto found =
      std::ranges::min_element(keyed, [&](const Entry& a, const Entry& b) {
        return kLargest ? Less(context, b.key, a.key)
                        : Less(context, a.key, b.key);
      });
  return found == keyed.end() ? Value() : found->value;
}

Value Sum(Context& context, const Value& self, const Arguments& arguments) {
  auto [path, sum] = Match(
      arguments, {{"attribute", Value::None()}, {"start", Value::Int(0)}});
  for (const Value& item : Iterate(context, self)) {
    sum = Apply(context, Operator::kAdd, sum, Follow(context, item, path));
    // Python compensates for the rounding of floats.
    if (sum.is(Kind::kFloat)) Fail("'sum' does not support floats");
  }
  return sum;
}

Value Join(Context& context, const Value& self, const Arguments& arguments) {
  const auto [separator, path] = Match(
      arguments, {{"d", Value::String("")}, {"attribute", Value::None()}});
  const Value parts = Value::Sequence(context);
  for (const Value& item : Iterate(context, self)) {
    parts.items().push_back(AsString(context, Follow(context, item, path)));
  }
  return CallMethod(context, AsString(context, separator), "join",
                    {{&parts, 1}});
}

// Applies the filter or test that `arguments` names first, with the rest.
Value ApplyNamed(Context& context, Builtin (*find)(std::string_view),
                 const Value& item, const Arguments& arguments) {
  const std::string_view name = arguments.positional[0].view();
  const Builtin builtin = find(name);
  if (builtin == nullptr)
    Fail("the filter or test '%s' is not supported", name);
  return Invoke(context, builtin, item,
                {arguments.positional.subspan(1), arguments.keywords});
}

Value Map(Context& context, const Value& self, const Arguments& arguments) {
  const Value mapped = Value::Sequence(context, Kind::kGenerator);
  if (!self.truthy()) return mapped;
  CheckNesting(static_cast<int>(arguments.positional.size()));
  for (const Value& item : Iterate(context, self)) {
    if (!arguments.positional.empty()) {
      mapped.items().push_back(
          ApplyNamed(context, FindFilter, item, arguments));
      continue;
    }
    const auto [path, fallback] =
        Match(arguments, {{"attribute"}, {"default", Value::None()}});
    const Value value = Follow(context, item, path);
    const bool absent = value.is(Kind::kUndefined) && !fallback.is(Kind::kNone);
    mapped.items().push_back(absent ? fallback : value);
  }
  return mapped;
}

template <bool kKeep, bool kByAttribute>
Value Select(Context& context, const Value& self, const Arguments& arguments) {
  const Value selected = Value::Sequence(context, Kind::kGenerator);
  if (!self.truthy()) return selected;
  Arguments test = arguments;
  Value path = Value::None();
  if (kByAttribute) {
    if (test.positional.empty()) Fail("a call lacks the attribute's name");
    path = test.positional[0];
    test.positional = test.positional.subspan(1);
  }
  for (const Value& item : Iterate(context, self)) {
    Value value = Follow(context, item, path);
    if (!test.positional.empty()) {
      value = ApplyNamed(context, FindTest, value, test);
    }
    if (value.truthy() == kKeep) selected.items().push_back(item);
  }
  return selected;
}

Value Count(Context& context, const Value& self, const Arguments& arguments) {
  MatchNone(arguments);
  return Value::Int(Length(context, self));
}

Value List(Context& context, const Value& self, const Arguments& arguments) {
  MatchNone(arguments);
  return Value::Sequence(context, Kind::kList, Iterate(context, self));
}

Value ItemsOf(Context& context, const Value& self, const Arguments& arguments) {
  MatchNone(arguments);
  return Value::Sequence(
      context, Kind::kGenerator,
      Iterate(context,
              self.is(Kind::kUndefined) ? self : Pairs(context, self)));
}

Value First(Context& context, const Value& self, const Arguments& arguments) {
  MatchNone(arguments);
  const std::span<const Value> items = Iterate(context, self);
  if (items.empty()) return {};
  if (self.is(Kind::kGenerator)) {
    self.items().assign(items.begin() + 1, items.end());
  }
  return items.front();
}

Value Last(Context& context, const Value& self, const Arguments& arguments) {
  MatchNone(arguments);
  if (self.is(Kind::kGenerator)) self.FailAs("a list");
  const std::span<const Value> items = Iterate(context, self);
  return items.empty() ? Value() : items.back();
}

Value Reverse(Context& context, const Value& self, const Arguments& arguments) {
  MatchNone(arguments);
  if (self.is(Kind::kString)) {
    return GetSlice(context, self, Value::None(), Value::None(),
                    Value::Int(-1));
  }
  const Value reversed = Value::Sequence(
      context, self.is(Kind::kGenerator) ? Kind::kList : Kind::kGenerator,
      Iterate(context, self));
  std::ranges::reverse(reversed.items());
  return reversed;
}

Value Default(Context&, const Value& self, const Arguments& arguments) {
  const auto [fallback, if_false] = Match(
      arguments,
      {{"default_value", Value::String("")}, {"boolean", Value::Bool(false)}});
  const bool absent =
      self.is(Kind::kUndefined) || (if_false.truthy() && !self.truthy());
  return absent ? fallback : self;
}

constexpr auto kFilters = std::to_array<NamedBuiltin>({
    {"abs", Abs},
    {"capitalize", ToCase<Case::kCapitalized>},
    {"count", Count},
    {"d", Default},
    {"default", Default},
    {"dictsort", DictSort},
    {"e", Escape},
    {"escape", Escape},
    {"first", First},
    {"float", Float},
    {"format", Format},
    {"indent", Indent},
    {"int", Int},
    {"items", ItemsOf},
    {"join", Join},
    {"last", Last},
    {"length", Count},
    {"list", List},
    {"lower", ToCase<Case::kLower>},
    {"map", Map},
    {"max", Extreme<true>},
    {"min", Extreme<false>},
    {"reject", Select<false, false>},
    {"rejectattr", Select<false, true>},
    {"replace", Replace},
    {"reverse", Reverse},
    {"safe", Safe},
    {"select", Select<true, false>},
    {"selectattr", Select<true, true>},
    {"sort", Sort},
    {"string", String},
    {"sum", Sum},
    {"title", Title},
    {"tojson", Json},
    {"trim", Trim},
    {"unique", Unique},
    {"upper", ToCase<Case::kUpper>},
});

}  // namespace

Builtin FindFilter(std::string_view name) { return FindIn(kFilters, name); }

}  // namespace temper::tokenizer::jinja
