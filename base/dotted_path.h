// The paths of modules and parameters, such as "model.layers.0.mlp".

#ifndef TEMPER_BASE_DOTTED_PATH_H_
#define TEMPER_BASE_DOTTED_PATH_H_

#include <string_view>

namespace temper {

// Returns the last part of a path.
constexpr std::string_view LeafName(std::string_view path) {
  return path.substr(path.rfind('.') + 1);
}

// Returns all but the last part, which is "" for a path of one part.
constexpr std::string_view ParentPath(std::string_view path) {
  const size_t dot = path.rfind('.');
  return path.substr(0, dot == std::string_view::npos ? 0 : dot);
}

// Whether `name` is the whole path, or its end after a dot.
constexpr bool HasName(std::string_view path, std::string_view name) {
  if (name.empty() || !path.ends_with(name)) return false;
  return path.size() == name.size() ||
         path[path.size() - name.size() - 1] == '.';
}

// Whether `path` is `ancestor` or lies below it.
constexpr bool IsWithin(std::string_view path, std::string_view ancestor) {
  return path.starts_with(ancestor) &&
         (path.size() == ancestor.size() || path[ancestor.size()] == '.');
}

}  // namespace temper

#endif  // TEMPER_BASE_DOTTED_PATH_H_
