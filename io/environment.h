// Environment variables, for which empty and unset mean the same.

#ifndef TEMPER_IO_ENVIRONMENT_H_
#define TEMPER_IO_ENVIRONMENT_H_

#include <pwd.h>
#include <unistd.h>

#include <cstdlib>
#include <initializer_list>
#include <string>

#include "absl/strings/ascii.h"

namespace temper::io {

// Returns the value of the first of `names` that has one, or "".
inline std::string FirstVariable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return "";
}

// Replaces a leading "~/" with the user's home folder, as a shell would have
// done for a path that was not in a file.
inline std::string ExpandHome(std::string path) {
  if (!path.starts_with("~/")) return path;
  std::string home = FirstVariable({"HOME"});
  if (home.empty()) {
    const passwd* user = getpwuid(getuid());
    home = user != nullptr ? user->pw_dir : ".";
  }
  return path.replace(0, 1, home);
}

// Whether a variable's value means yes.
inline bool IsOn(const std::string& value) {
  const std::string word = absl::AsciiStrToLower(value);
  return word == "1" || word == "on" || word == "true" || word == "yes";
}

}  // namespace temper::io

#endif  // TEMPER_IO_ENVIRONMENT_H_
