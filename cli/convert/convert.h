// Turns a config of classic LlamaFactory, Axolotl or TRL into one of Temper's.

#ifndef TEMPER_CLI_CONVERT_CONVERT_H_
#define TEMPER_CLI_CONVERT_CONVERT_H_

#include <filesystem>
#include <string>

#include "absl/types/span.h"
#include "base/status.h"

namespace temper::cli {

// Returns the YAML for `file`, which is YAML or JSON. Its first line is a
// comment that names the command to run. Other comments say what differs, and
// list the keys that do nothing here. No file but `file` is opened.
//
// Each of `overrides` is `key=value` with a key of Temper's, and replaces the
// converted value. Whether Temper has that key is not checked. Two words steer
// the conversion and are not printed: `world_size=N` is the number of devices
// that the file was run on, and `stage=NAME` is the trainer of a file of TRL's.
//
// One refusal names every key that would change the result and has no
// equivalent, and the override that would resolve it.
absl::StatusOr<std::string> ConvertConfig(
    const std::filesystem::path& file, absl::Span<const std::string> overrides);

}  // namespace temper::cli

#endif  // TEMPER_CLI_CONVERT_CONVERT_H_
