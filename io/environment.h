// Environment variables, for which empty and unset mean the same.

#ifndef TEMPER_IO_ENVIRONMENT_H_
#define TEMPER_IO_ENVIRONMENT_H_

#include <cstdlib>
#include <initializer_list>
#include <string>

namespace temper::io {

// Returns the value of the first of `names` that has one, or "".
inline std::string FirstVariable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return "";
}

}  // namespace temper::io

#endif  // TEMPER_IO_ENVIRONMENT_H_
