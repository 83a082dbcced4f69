// A converted config with its comments, and its text.

#ifndef TEMPER_CLI_CONVERT_DRAFT_H_
#define TEMPER_CLI_CONVERT_DRAFT_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "registry/value.h"

namespace temper::cli::convert {

struct Draft {
  std::string project;
  std::string command = "train";
  registry::Value config = registry::Value::Mapping();
  // Where a value came from, by its dotted key.
  std::map<std::string, std::string, std::less<>> sources;
  // Each is one line: text from the user's file must be quoted in it.
  std::vector<std::string> differences;
  // Their keys. Values are left out, since some are passwords.
  std::vector<std::string> without_effect;
};

// Returns YAML that parses to `draft.config`, with all else as comments.
std::string ToText(const Draft& draft);

}  // namespace temper::cli::convert

#endif  // TEMPER_CLI_CONVERT_DRAFT_H_
