// The main of a program that shows a script in tools/peer what our code does:
//
//   PROGRAM FOLDER REQUEST.json

#ifndef TEMPER_TOKENIZER_PROBE_MAIN_H_
#define TEMPER_TOKENIZER_PROBE_MAIN_H_

#include "base/status.h"
#include "io/json.h"

namespace temper::tokenizer {

// Each such program defines this. Its result is printed.
absl::StatusOr<io::Json> Probe(const char* folder, const io::Json& request);

}  // namespace temper::tokenizer

#endif  // TEMPER_TOKENIZER_PROBE_MAIN_H_
