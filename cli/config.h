// The one flat config that every command reads. It joins the packages' keys.

#ifndef TEMPER_CLI_CONFIG_H_
#define TEMPER_CLI_CONFIG_H_

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/types/span.h"
#include "base/status.h"
#include "registry/fields.h"
#include "train/config.h"

namespace temper::cli {

// For the commands that describe a run without doing it.
struct ViewConfig {
  std::optional<int> rank;
  std::optional<int> world_size;
  std::optional<std::string> format;

  void Declare(registry::Fields& f);
};

struct ServerConfig {
  std::string host = "127.0.0.1";
  int port = 8000;

  void Declare(registry::Fields& f);
};

struct GgufConfig {
  std::optional<std::string> gguf;
  std::string gguf_type = "q8_0";

  void Declare(registry::Fields& f);
};

struct Config : train::Config {
  // The version of the config format, which run.yaml records.
  static constexpr int kVersion = 1;

  int config_version = kVersion;
  ServerConfig server;
  GgufConfig gguf;
  ViewConfig view;
  // The dotted keys that the command line set, as opposed to a file.
  std::set<std::string> overridden;
  // The keys that either of them set, as they were given.
  registry::Value given;

  void Declare(registry::Fields& f);
  absl::Status Validate() const;
};

// Reads `[CONFIG.yaml] [key=value ...]`. Plugin configs are left as they are.
absl::StatusOr<Config> ReadConfig(absl::Span<const std::string> args);

// The same for keys that are already in a mapping.
absl::StatusOr<Config> ParseConfig(const registry::Value& given);

// Returns `grpo` or `distill` if the config has that command's keys, and else
// "".
std::string_view OnlineTaskOf(const Config& config);

// Gives a config for one of those the defaults that TRL has.
void UseOnlineDefaults(Config& config);

}  // namespace temper::cli

#endif  // TEMPER_CLI_CONFIG_H_
