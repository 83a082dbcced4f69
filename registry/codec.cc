#include "registry/codec.h"

#include <type_traits>

namespace temper::registry {

bool MeansNull(const Value& value, const Type& type) {
  const std::optional<std::string>& typed = value.as_typed();
  if (!value.is_null() || !typed.has_value()) return value.is_null();
  if (type.kind != Type::Kind::kList) return type.kind != Type::Kind::kText;
  // YAML reads a comment or a lone newline as null, but either can be a text.
  return type.element[0].kind != Type::Kind::kText ||
         !(typed->starts_with('#') || typed->starts_with('\n'));
}

template <typename T>
Type Codec<T>::Describe() {
  if (std::is_same_v<T, bool>) return {Type::Kind::kBool};
  if (std::is_integral_v<T>) return {Type::Kind::kInteger};
  if (std::is_same_v<T, double>) return {Type::Kind::kNumber};
  if (std::is_same_v<T, std::string>) return {Type::Kind::kText};
  return {Type::Kind::kAny};
}

template <typename T>
absl::Status Codec<T>::Read(const Value& value, std::string_view key, T& out) {
  if constexpr (std::is_same_v<T, bool>) {
    ABSL_ASSIGN_OR_RETURN(out, value.AsBool(key));
  } else if constexpr (std::is_integral_v<T>) {
    ABSL_ASSIGN_OR_RETURN(const int64_t wide, value.AsInt(key));
    if (!std::in_range<T>(wide))
      return value.Expected(key, "a smaller integer");
    out = static_cast<T>(wide);
  } else if constexpr (std::is_same_v<T, double>) {
    ABSL_ASSIGN_OR_RETURN(out, value.AsDouble(key));
  } else if constexpr (std::is_same_v<T, std::string>) {
    ABSL_ASSIGN_OR_RETURN(out, value.AsText(key));
  } else {
    out = value;
  }
  return absl::OkStatus();
}

template <typename T>
Value Codec<T>::Write(const T& in) {
  if constexpr (std::is_same_v<T, bool>) {
    return Value::Bool(in);
  } else if constexpr (std::is_integral_v<T>) {
    return Value::Int(in);
  } else if constexpr (std::is_same_v<T, double>) {
    return Value::Double(in);
  } else if constexpr (std::is_same_v<T, std::string>) {
    return Value::Text(in);
  } else {
    return in;
  }
}

template struct Codec<bool>;
template struct Codec<int>;
template struct Codec<int64_t>;
template struct Codec<double>;
template struct Codec<std::string>;
template struct Codec<Value>;

}  // namespace temper::registry
