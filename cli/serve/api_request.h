// Reads the bodies of OpenAI's /v1/chat/completions and /v1/completions.

#ifndef TEMPER_CLI_SERVE_API_REQUEST_H_
#define TEMPER_CLI_SERVE_API_REQUEST_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "data/prompts.h"
#include "inference/config.h"

namespace temper::cli {

enum class Endpoint : uint8_t { kChat, kCompletions };

// For one request: prompts times `n`.
inline constexpr int64_t kMostChoices = 128;
inline constexpr int64_t kMostTopLogprobs = 20;

struct ApiRequest {
  Endpoint endpoint = Endpoint::kChat;
  std::optional<std::string> model;
  // Not empty. Each gets `n` answers.
  std::vector<data::Prompt> prompts;
  int64_t n = 1;
  inference::GenerationConfig generation;
  std::optional<int64_t> seed;
  // Set if log-probabilities are wanted: how many alternatives to list.
  std::optional<int64_t> top_logprobs;
  bool stream = false;
  bool stream_usage = false;
  // Whether answers are searched for tool calls.
  bool tool_calls = false;
};

// Settings that `body` leaves out are those of `defaults`. A parameter that is
// not supported is refused, unless its value is one that has no effect. The
// refusal of a parameter starts with its name and a colon.
absl::StatusOr<ApiRequest> ParseApiRequest(
    Endpoint endpoint, std::string_view body,
    const inference::GenerationConfig& defaults);

}  // namespace temper::cli

#endif  // TEMPER_CLI_SERVE_API_REQUEST_H_
