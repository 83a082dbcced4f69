#include "tokenizer/jinja/operators.h"

#include <algorithm>
#include <limits>

#include "tokenizer/jinja/builtins.h"
#include "tokenizer/jinja/print.h"

namespace temper::tokenizer::jinja {
namespace {

// Wide enough for the product of two integers.
__extension__ using Wide = __int128;

int64_t Narrow(Wide value) {
  if (value < std::numeric_limits<int64_t>::min() ||
      value > std::numeric_limits<int64_t>::max()) {
    Fail("integers of over 64 bits are not supported");
  }
  return static_cast<int64_t>(value);
}

Wide FloorDivide(Wide a, Wide b) {
  if (b == 0) Fail("division by zero");
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

Wide IntegerArithmetic(Context& context, Operator op, Wide a, Wide b) {
  if (op == Operator::kAdd) return a + b;
  if (op == Operator::kSubtract) return a - b;
  if (op == Operator::kMultiply) return a * b;
  if (op == Operator::kFloorDivide) return FloorDivide(a, b);
  if (op == Operator::kModulo) return a - FloorDivide(a, b) * b;
  if (b < 0) Fail("negative powers are not supported");
  Wide power = 1;
  for (; b > 0; --b) {
    context.Spend(1);
    power = Narrow(power * a);
  }
  return power;
}

double FloatArithmetic(Operator op, double a, double b) {
  if (op == Operator::kAdd) return a + b;
  if (op == Operator::kSubtract) return a - b;
  if (op == Operator::kMultiply) return a * b;
  if (op != Operator::kDivide) Fail("//, %% and ** do not support floats");
  if (b == 0) Fail("division by zero");
  return a / b;
}

bool IsListOrTuple(const Value& value) {
  return value.is(Kind::kList) || value.is(Kind::kTuple);
}

void RejectMarkup(const Value& value) {
  if (value.is_markup()) Fail("this use of a 'safe' string is not supported");
}

Value Add(Context& context, const Value& a, const Value& b) {
  if (a.is(Kind::kString)) {
    TextBuilder out(context, a.text().size() + b.text().size());
    const bool markup = a.is_markup() || b.is_markup();
    out.Append(markup ? EscapeHtml(context, a) : a.text());
    out.Append(markup ? EscapeHtml(context, b) : b.text());
    return markup ? Value::Markup(out.text()) : Value::String(out.text());
  }
  if (!IsListOrTuple(a)) a.FailAs("something to add to");
  if (b.kind() != a.kind()) b.FailAs(a.type_name());
  const Value sum = Value::Sequence(context, a.kind());
  sum.items().reserve(a.items().size() + b.items().size());
  for (const Items* part : {&a.items(), &b.items()}) {
    sum.items().insert(sum.items().end(), part->begin(), part->end());
  }
  return sum;
}

Value Repeat(Context& context, const Value& value, int64_t count) {
  context.Spend(std::clamp<int64_t>(count, 0, kMaxSteps + 1));
  if (IsListOrTuple(value)) {
    const Value list = Value::Sequence(context, value.kind());
    for (; count > 0; --count) {
      list.items().insert(list.items().end(), value.items().begin(),
                          value.items().end());
    }
    return list;
  }
  RejectMarkup(value);
  const Text text = value.text();
  TextBuilder out(context);
  for (; count > 0; --count) out.Append(text);
  return Value::String(out.text());
}

Value Arithmetic(Context& context, Operator op, const Value& a,
                 const Value& b) {
  if (a.is_integral() && b.is_integral() && op != Operator::kDivide) {
    return Value::Int(
        Narrow(IntegerArithmetic(context, op, a.integer(), b.integer())));
  }
  if (op == Operator::kAdd && !a.is_number()) return Add(context, a, b);
  if (op == Operator::kMultiply && a.is_number() != b.is_number()) {
    return a.is_number() ? Repeat(context, b, a.integer())
                         : Repeat(context, a, b.integer());
  }
  if (op == Operator::kModulo && a.is(Kind::kString)) {
    RejectMarkup(a);
    return Value::String(FormatPercent(context, a.text(), b));
  }
  return Value::Float(FloatArithmetic(op, a.number(), b.number()));
}

bool Contains(Context& context, const Value& whole, const Value& part) {
  if (whole.is(Kind::kString)) {
    context.SpendOnBytes(whole.text().size());
    return FindFirst(context, whole.view(), part.view()) !=
           std::string_view::npos;
  }
  if (whole.is(Kind::kDict)) return Find(context, whole, part) != nullptr;
  const std::span<const Value> items = Iterate(context, whole);
  const auto found = std::ranges::find_if(
      items, [&](const Value& item) { return Equal(context, item, part); });
  if (found == items.end()) return false;
  if (whole.is(Kind::kGenerator)) whole.items().assign(found + 1, items.end());
  return true;
}

bool IsIndexable(const Value& value) {
  return IsListOrTuple(value) || value.is(Kind::kRange) ||
         value.is(Kind::kString);
}

// Returns the code points [begin, end) of `text`.
Text SliceCodePoints(Context& context, Text text, int64_t begin, int64_t end) {
  context.Spend(std::max<int64_t>(end, 0) / 8);
  size_t from = 0;
  size_t to = 0;
  for (int64_t i = 0; i < end && to < text.size(); ++i) {
    to += CodePointAt(text.view(), to).size;
    if (i < begin) from = to;
  }
  return text.Slice(from, to);
}

}  // namespace

Value Apply(Context& context, Operator op, const Value& a, const Value& b) {
  switch (op) {
    case Operator::kEqual:
      return Value::Bool(Equal(context, a, b));
    case Operator::kNotEqual:
      return Value::Bool(!Equal(context, a, b));
    case Operator::kLess:
      return Value::Bool(Less(context, a, b));
    case Operator::kLessOrEqual:
      return Value::Bool(Less(context, a, b) || Equal(context, a, b));
    case Operator::kGreater:
      return Value::Bool(Less(context, b, a));
    case Operator::kGreaterOrEqual:
      return Value::Bool(Less(context, b, a) || Equal(context, a, b));
    case Operator::kIn:
      return Value::Bool(Contains(context, b, a));
    case Operator::kNotIn:
      return Value::Bool(!Contains(context, b, a));
    default:
      return Arithmetic(context, op, a, b);
  }
}

Value Concatenate(Context& context, std::span<const Value> values) {
  size_t size = 0;
  for (const Value& value : values) {
    if (value.is(Kind::kString)) size += value.text().size();
  }
  TextBuilder out(context, size);
  for (const Value& value : values) out.Append(ToText(context, value));
  return Value::String(out.text());
}

Value GetAttribute(Context& context, const Value& value,
                   std::string_view name) {
  if (value.is(Kind::kUndefined)) value.FailAs("an object");
  if (value.is(Kind::kLoop)) return value.object().Attribute(name);
  if (const std::optional<Value> method = FindMethod(context, value, name)) {
    return *method;
  }
  // The sandbox hides attributes that start with an underscore.
  if (value.is(Kind::kDict) ||
      (value.is(Kind::kNamespace) && !name.starts_with('_'))) {
    if (const Value* item = Find(context, value, Value::String(name)))
      return *item;
  }
  return Value::Undefined(Text(name));
}

Value GetItem(Context& context, const Value& value, const Value& key) {
  if (value.is(Kind::kUndefined)) value.FailAs("an object");
  if (value.is(Kind::kDict) && !key.is(Kind::kList) && !key.is(Kind::kDict)) {
    if (const Value* item = Find(context, value, key)) return *item;
  }
  if (key.is(Kind::kString)) return GetAttribute(context, value, key.view());
  if (!IsIndexable(value) || !key.is_integral()) return {};
  const int64_t size = Length(context, value);
  const int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
  if (index < 0 || index >= size) return {};
  if (value.has_items()) return value.items()[index];
  RejectMarkup(value);
  return Value::String(
      SliceCodePoints(context, value.text(), index, index + 1));
}

Value GetSlice(Context& context, const Value& value, const Value& start,
               const Value& stop, const Value& step) {
  if (!IsIndexable(value)) value.FailAs("something to slice");
  RejectMarkup(value);
  const int64_t size = Length(context, value);
  const int64_t stride = step.is(Kind::kNone)
                             ? 1
                             : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) Fail("a slice's step is zero");
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = size + low;
  const auto resolve = [&](const Value& bound, int64_t absent) {
    if (bound.is(Kind::kNone)) return absent;
    return std::clamp(bound.integer() + (bound.integer() < 0 ? size : 0), low,
                      high);
  };
  const int64_t begin = resolve(start, stride > 0 ? low : high);
  const int64_t end = resolve(stop, stride > 0 ? high : low);
  const bool string = value.is(Kind::kString);
  if (string && stride == 1) {
    return Value::String(SliceCodePoints(context, value.text(), begin, end));
  }
  const std::span<const Value> items = Iterate(context, value);
  const Value slice =
      Value::Sequence(context, string ? Kind::kList : value.kind());
  for (int64_t i = begin; stride > 0 ? i < end : i > end; i += stride) {
    slice.items().push_back(items[i]);
  }
  return string ? Concatenate(context, slice.items()) : slice;
}

}  // namespace temper::tokenizer::jinja
