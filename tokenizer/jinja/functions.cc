// Global functions, and the calling of builtins.

#include <string>

#include "absl/strings/match.h"
#include "absl/time/time.h"
#include "tokenizer/jinja/builtins.h"
#include "tokenizer/jinja/print.h"

namespace temper::tokenizer::jinja {
namespace {

class BoundBuiltin final : public Object {
 public:
  BoundBuiltin(Context& context, Builtin builtin, const Value& self)
      : context_(context), builtin_(builtin), self_(self) {}

  Value Call(const Arguments& arguments) override {
    return Invoke(context_, builtin_, self_, arguments);
  }

 private:
  Context& context_;
  Builtin builtin_;
  Value self_;
};

template <Kind kKind>
Value MakeMapping(Context& context, const Value&, const Arguments& arguments) {
  const Value mapping = Value::Mapping(context, kKind);
  const auto [source] = Match({.positional = arguments.positional},
                              {{"source", Value::Sequence(context)}});
  if (source.is(Kind::kDict)) {
    mapping.entries() = source.entries();
  } else {
    for (const Value& pair : source.items()) {
      if (pair.items().size() != 2) pair.FailAs("a key and a value");
      Put(context, mapping, pair.items()[0], pair.items()[1]);
    }
  }
  for (const Entry& entry : arguments.keywords) {
    Put(context, mapping, entry.key, entry.value);
  }
  return mapping;
}

Value Range(Context& context, const Value&, const Arguments& arguments) {
  constexpr size_t kSandboxLimit = 100'000;
  const auto [first, second, third] = Match(
      arguments, {{"start"}, {"stop", Value::None()}, {"step", Value::Int(1)}});
  const bool from_zero = arguments.positional.size() == 1;
  const int64_t stop = (from_zero ? first : second).integer();
  const int64_t step = third.integer();
  if (step == 0) Fail("a range's step is zero");
  const Value range = Value::Sequence(context, Kind::kRange);
  for (int64_t i = from_zero ? 0 : first.integer();
       step > 0 ? i < stop : i > stop;) {
    if (range.items().size() == kSandboxLimit) {
      Fail("a range has over %d items", kSandboxLimit);
    }
    range.items().push_back(Value::Int(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return range;
}

Value RaiseException(Context& context, const Value&,
                     const Arguments& arguments) {
  const auto [message] = Match(arguments, {{"message"}});
  Fail("the template says: %s", ToText(context, message).view());
}

Value StrftimeNow(Context& context, const Value&, const Arguments& arguments) {
  const auto [value] = Match(arguments, {{"format"}});
  const std::string format(value.view());
  context.Spend(format.size());
  for (size_t at = format.find('%'); at != std::string::npos;
       at = format.find('%', at + 1)) {
    if (format[++at] == '-') ++at;
    if (at == format.size() ||
        !absl::StrContains("aAbBcCdDeFgGhHIjklmMpRSTuUVwWxXyY%", format[at])) {
      Fail("the date format '%s' is not supported", format);
    }
  }
  const absl::TimeZone zone = absl::UTCTimeZone();
  return Value::String(CopyText(
      context,
      absl::FormatTime(format, absl::FromCivil(context.now(), zone), zone)));
}

Value Unsupported(Context&, const Value&, const Arguments&) {
  Fail("'cycler', 'joiner' and 'lipsum' are not supported");
}

constexpr auto kFunctions = std::to_array<NamedBuiltin>({
    {"cycler", Unsupported},
    {"dict", MakeMapping<Kind::kDict>},
    {"joiner", Unsupported},
    {"lipsum", Unsupported},
    {"namespace", MakeMapping<Kind::kNamespace>},
    {"raise_exception", RaiseException},
    {"range", Range},
    {"strftime_now", StrftimeNow},
});

}  // namespace

Builtin FindFunction(std::string_view name) { return FindIn(kFunctions, name); }

Value Invoke(Context& context, Builtin builtin, const Value& self,
             const Arguments& arguments) {
  const auto spend = [&](const Value& value) {
    context.Spend(1);
    if (value.is(Kind::kString)) context.SpendOnBytes(value.text().size());
  };
  spend(self);
  for (const Value& value : arguments.positional) spend(value);
  for (const Entry& keyword : arguments.keywords) spend(keyword.value);
  return builtin(context, self, arguments);
}

Value Bind(Context& context, Builtin builtin, const Value& self) {
  return Value::Of(Kind::kCallable,
                   context.New<BoundBuiltin>(context, builtin, self));
}

void MatchArguments(const Arguments& arguments,
                    std::span<const Parameter> parameters,
                    std::span<Value> values) {
  const size_t given = arguments.positional.size();
  if (given > parameters.size()) {
    Fail("a call has %d arguments, but at most %d are supported", given,
         parameters.size());
  }
  std::ranges::copy(arguments.positional, values.begin());
  for (const Entry& keyword : arguments.keywords) {
    const auto rest = parameters.subspan(given);
    if (std::ranges::find(rest, keyword.key.view(), &Parameter::name) ==
        rest.end()) {
      Fail("a call has the unexpected argument '%s'", keyword.key.view());
    }
  }
  for (size_t i = given; i < parameters.size(); ++i) {
    std::optional<Value> value = parameters[i].fallback;
    for (const Entry& keyword : arguments.keywords) {
      if (keyword.key.view() == parameters[i].name) value = keyword.value;
    }
    if (!value) Fail("a call lacks the argument '%s'", parameters[i].name);
    values[i] = *value;
  }
}

}  // namespace temper::tokenizer::jinja
