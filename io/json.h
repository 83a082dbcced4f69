// JSON without exceptions. Include "nlohmann/json.hpp" to look inside a value.

#ifndef TEMPER_IO_JSON_H_
#define TEMPER_IO_JSON_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "nlohmann/json_fwd.hpp"

namespace temper::io {

// Objects keep their keys in order. Finding or adding a key takes linear time,
// so iterate over a large object instead.
using Json = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 200;

// Parses one value in linear time. As in Python, a repeated key keeps its first
// place and its last value. Errors read "WHERE:LINE:COLUMN: ...", where `text`
// starts on line `first_line`.
absl::StatusOr<Json> ParseJson(std::string_view text, std::string_view where,
                               int64_t first_line = 1);

// Parses a file that io/text_file.h can read.
absl::StatusOr<Json> ReadJsonFile(const std::filesystem::path& path);

// Returns JSON text: on one line, or indented by `indent` spaces. Invalid UTF-8
// becomes U+FFFD, and a number that is not finite becomes null.
std::string DumpJson(const Json& value, int indent = -1);

// Writes indented JSON and a newline, atomically.
absl::Status WriteJsonFile(const std::filesystem::path& path,
                           const Json& value);

// Describes a value briefly for a message: `the text "abc"`, `a list`.
std::string DescribeJson(const Json& value);

// Returns the value at `key`, or nullptr if it is absent or null, or if
// `object` is not an object.
const Json* Find(const Json& object, std::string_view key);

// Return the value at `key`, or a refusal that names the key and what it holds;
// add the file with At. GetOr gives `fallback` where Find gives nullptr.
//
// T is bool, int, int64_t, double or std::string, or a std::vector of one of
// the last four. An integer may be written as 2.0, and a double as 2.
template <typename T>
absl::StatusOr<T> Get(const Json& object, std::string_view key);
template <typename T>
absl::StatusOr<T> GetOr(const Json& object, std::string_view key, T fallback);

// As Get, for a nested object or list. The pointer is never null.
absl::StatusOr<const Json*> GetObject(const Json& object, std::string_view key);
absl::StatusOr<const Json*> GetArray(const Json& object, std::string_view key);

}  // namespace temper::io

#endif  // TEMPER_IO_JSON_H_
