#include "tokenizer/jinja/print.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace temper::tokenizer::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

std::string FloatRepr(double value) {
  if (std::isnan(value)) return "nan";
  std::array<char, 32> buffer = {};
  const double size = std::abs(value);
  const bool fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  const std::to_chars_result end = std::to_chars(
      buffer.data(), buffer.data() + buffer.size(), value,
      fixed ? std::chars_format::fixed : std::chars_format::scientific);
  std::string text(buffer.data(), end.ptr);
  if (fixed && text.find('.') == kNotFound) text += ".0";
  return text;
}

// Appends `text`, with each code point for which `escape` returns something
// replaced by that.
void AppendEscaped(Text text, absl::FunctionRef<std::string(char32_t)> escape,
                   TextBuilder& out) {
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const CodePoint c = CodePointAt(text.view(), at);
    if (const std::string escaped = escape(c.value); !escaped.empty()) {
      out.Append(text.Slice(done, at));
      out.Append(escaped, text.origin(at));
      done = at + c.size;
    }
    at += c.size;
  }
  out.Append(text.From(done));
}

// The escapes that JSON and Python share.
std::string CommonEscape(char32_t c, char quote) {
  if (c == '\n') return "\\n";
  if (c == '\r') return "\\r";
  if (c == '\t') return "\\t";
  if (c == '\\' || c == static_cast<char32_t>(quote)) {
    return {'\\', static_cast<char>(c)};
  }
  return "";
}

std::string ReprEscape(char32_t c, char quote) {
  std::string escape = CommonEscape(c, quote);
  if (!escape.empty() || IsPrintable(c)) return escape;
  const uint32_t code = c;
  if (code < 0x100) return absl::StrFormat("\\x%02x", code);
  if (code < 0x10000) return absl::StrFormat("\\u%04x", code);
  return absl::StrFormat("\\U%08x", code);
}

std::string JsonEscape(char32_t c, bool ensure_ascii) {
  if (c == '\b') return "\\b";
  if (c == '\f') return "\\f";
  std::string escape = CommonEscape(c, '"');
  if (!escape.empty() || (c >= ' ' && (c < 0x7F || !ensure_ascii))) {
    return escape;
  }
  const uint32_t code = c;
  if (code < 0x10000) return absl::StrFormat("\\u%04x", code);
  return absl::StrFormat("\\u%04x\\u%04x", 0xD800 + ((code - 0x10000) >> 10),
                         0xDC00 + (code & 0x3FF));
}

void AppendRepr(const Value& value, int depth, TextBuilder& out) {
  CheckNesting(depth);
  if (value.is_markup()) Fail("printing markup in a list is not supported");
  std::string_view separator;
  switch (value.kind()) {
    case Kind::kUndefined:
      return out.Append("Undefined");
    case Kind::kNone:
      return out.Append("None");
    case Kind::kBool:
      return out.Append(value.truthy() ? "True" : "False");
    case Kind::kInt:
      return out.Append(absl::StrCat(value.integer()));
    case Kind::kFloat:
      return out.Append(FloatRepr(value.number()));
    case Kind::kString: {
      const bool use_double = value.view().find('\'') != kNotFound &&
                              value.view().find('"') == kNotFound;
      const std::string_view quote = use_double ? "\"" : "'";
      out.Append(quote);
      AppendEscaped(
          value.text(), [&](char32_t c) { return ReprEscape(c, quote[0]); },
          out);
      return out.Append(quote);
    }
    case Kind::kList:
    case Kind::kTuple:
      out.Append(value.is(Kind::kList) ? "[" : "(");
      for (const Value& item : value.items()) {
        out.Append(std::exchange(separator, ", "));
        AppendRepr(item, depth + 1, out);
      }
      if (value.is(Kind::kList)) return out.Append("]");
      return out.Append(value.items().size() == 1 ? ",)" : ")");
    case Kind::kDict:
      out.Append("{");
      for (const Entry& entry : value.entries()) {
        out.Append(std::exchange(separator, ", "));
        AppendRepr(entry.key, depth + 1, out);
        out.Append(": ");
        AppendRepr(entry.value, depth + 1, out);
      }
      return out.Append("}");
    default:
      Fail("printing a %s is not supported", value.type_name());
  }
}

class JsonWriter {
 public:
  JsonWriter(Context& context, const JsonStyle& style)
      : context_(context), style_(style), out_(context, 128) {}

  void Write(const Value& value, int depth) {
    CheckNesting(depth);
    if (value.is(Kind::kString)) {
      WriteString(value.text());
    } else if (value.is(Kind::kDict)) {
      WriteDict(value.entries(), depth);
    } else if (value.is(Kind::kList) || value.is(Kind::kTuple)) {
      WriteEach("[]", value.items().size(), depth,
                [&](size_t i) { Write(value.items()[i], depth + 1); });
    } else {
      out_.Append(Scalar(value));
    }
  }

  Text text() const { return out_.text(); }

 private:
  Text Scalar(const Value& value) {
    if (value.is(Kind::kNone)) return Text("null");
    if (value.is(Kind::kBool)) return Text(value.truthy() ? "true" : "false");
    if (!value.is_number()) value.FailAs("something to write as JSON");
    if (std::isnan(value.number())) return Text("NaN");
    if (std::isinf(value.number())) {
      return Text(value.number() > 0 ? "Infinity" : "-Infinity");
    }
    return ToText(context_, value);
  }

  void WriteString(Text text) {
    out_.Append("\"");
    AppendEscaped(
        text, [&](char32_t c) { return JsonEscape(c, style_.ensure_ascii); },
        out_);
    out_.Append("\"");
  }

  void WriteDict(std::span<const Entry> entries, int depth) {
    Entries sorted(&context_);
    if (style_.sort_keys) {
      sorted.assign(entries.begin(), entries.end());
      std::ranges::stable_sort(sorted, [&](const Entry& a, const Entry& b) {
        return Less(context_, a.key, b.key);
      });
      entries = sorted;
    }
    WriteEach("{}", entries.size(), depth, [&](size_t i) {
      const Value& key = entries[i].key;
      WriteString(key.is(Kind::kString) ? key.text() : Scalar(key));
      out_.Append(style_.key_separator);
      Write(entries[i].value, depth + 1);
    });
  }

  void WriteEach(std::string_view brackets, size_t count, int depth,
                 absl::FunctionRef<void(size_t)> write) {
    out_.Append(brackets.substr(0, 1));
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) out_.Append(style_.item_separator);
      BreakLine(depth + 1);
      write(i);
    }
    if (count > 0) BreakLine(depth);
    out_.Append(brackets.substr(1));
  }

  void BreakLine(int depth) {
    if (!style_.indent) return;
    context_.Spend(depth);
    out_.Append("\n");
    for (int i = 0; i < depth; ++i) out_.Append(*style_.indent);
  }

  Context& context_;
  const JsonStyle& style_;
  TextBuilder out_;
};

// Appends `value` as the conversion `spec`, which is what follows a %.
void AppendConversion(Context& context, std::string_view spec,
                      const Value& value, TextBuilder& out) {
  if (spec == "s") {
    out.Append(ToText(context, value));
  } else if (spec == "r") {
    AppendRepr(value, 0, out);
  } else if (spec == "d") {
    out.Append(absl::StrCat(value.integer()));
  } else if (spec.size() == 3 && spec[0] == '.' && spec[1] >= '0' &&
             spec[2] == 'f') {
    out.Append(absl::StrFormat("%.*f", spec[1] - '0', value.number()));
  } else {
    Fail("the format '%%%s' is not supported", spec);
  }
}

}  // namespace

Text ToText(Context& context, const Value& value) {
  if (value.is(Kind::kString)) return value.text();
  if (value.is(Kind::kUndefined)) return {};
  TextBuilder out(context);
  AppendRepr(value, 0, out);
  return out.text();
}

Text ToJson(Context& context, const Value& value, const JsonStyle& style) {
  JsonWriter writer(context, style);
  writer.Write(value, 0);
  return writer.text();
}

Text EscapeHtml(Context& context, const Value& value) {
  if (value.is_markup()) return value.text();
  TextBuilder out(context);
  AppendEscaped(
      ToText(context, value),
      [](char32_t c) -> std::string {
        if (c == '&') return "&amp;";
        if (c == '<') return "&lt;";
        if (c == '>') return "&gt;";
        if (c == '"') return "&#34;";
        return c == '\'' ? "&#39;" : "";
      },
      out);
  return out.text();
}

Text FormatPercent(Context& context, Text format, const Value& values) {
  std::span<const Value> rest(&values, 1);
  if (values.is(Kind::kTuple)) rest = values.items();
  TextBuilder out(context);
  for (size_t at; (at = format.view().find('%')) != kNotFound;) {
    out.Append(format.Slice(0, at));
    const size_t last = format.view().find_first_not_of(".0123456789", at + 1);
    if (last == kNotFound) Fail("a format ends after its '%%'");
    const std::string_view spec = format.view().substr(at + 1, last - at);
    if (spec == "%") {
      out.Append(format.Slice(at, last));
    } else {
      if (rest.empty()) Fail("too few values for a format");
      AppendConversion(context, spec, rest.front(), out);
      rest = rest.subspan(1);
    }
    format = format.From(last + 1);
  }
  if (!rest.empty()) Fail("too many values for a format");
  out.Append(format);
  return out.text();
}

Text FormatBraces(Context& context, Text format, const Arguments& arguments) {
  TextBuilder out(context);
  size_t next = 0;
  for (size_t at; (at = format.view().find_first_of("{}")) != kNotFound;) {
    const std::string_view rest = format.view().substr(at);
    if (rest.starts_with("{{") || rest.starts_with("}}")) {
      out.Append(format.Slice(0, at + 1));
      format = format.From(at + 2);
      continue;
    }
    const size_t close = rest.find('}');
    if (close == 0 || close == kNotFound) Fail("a format has a lone brace");
    const std::string_view field = rest.substr(1, close - 1);
    context.Spend(1 + arguments.keywords.size());
    const Value* value = nullptr;
    if (size_t index = next++;
        field.empty() || absl::SimpleAtoi(field, &index)) {
      if (index < arguments.positional.size()) {
        value = &arguments.positional[index];
      }
    }
    for (const Entry& keyword : arguments.keywords) {
      if (keyword.key.view() == field) value = &keyword.value;
    }
    if (value == nullptr) {
      Fail("the format field '{%s}' has no value or is not supported", field);
    }
    out.Append(format.Slice(0, at));
    out.Append(ToText(context, *value));
    format = format.From(at + close + 1);
  }
  out.Append(format);
  return out.text();
}

}  // namespace temper::tokenizer::jinja
