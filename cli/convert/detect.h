// Tells which other trainer a config was written for.

#ifndef TEMPER_CLI_CONVERT_DETECT_H_
#define TEMPER_CLI_CONVERT_DETECT_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "registry/value.h"

namespace temper::cli {

enum class Project : uint8_t { kLlamaFactory, kAxolotl, kTrl };

// Returns the project whose keys `config` has. Returns nothing for Temper's own
// configs, which include LlamaFactory v1's, and for anything else.
std::optional<Project> DetectProject(const registry::Value& config);

// Such as "Axolotl".
std::string_view ProjectName(Project project);

}  // namespace temper::cli

#endif  // TEMPER_CLI_CONVERT_DETECT_H_
