// Advice on keys that users bring from other trainers, or put in the wrong
// place.

#ifndef TEMPER_CLI_KEY_HINTS_H_
#define TEMPER_CLI_KEY_HINTS_H_

#include <string>

#include "registry/value.h"

namespace temper::cli {

// Returns a line, after a newline, for each such key at the top of `given`.
// If the config file is another trainer's, the only line says how to convert
// it.
std::string KeyHints(const registry::Value& given);

}  // namespace temper::cli

#endif  // TEMPER_CLI_KEY_HINTS_H_
