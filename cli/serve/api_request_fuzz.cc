// The input is the body of a request. It is also read as a model's answer.

#include "base/fuzz/fuzz.h"
#include "cli/serve/api_request.h"
#include "cli/serve/tool_calls.h"

namespace temper {

bool Fuzz(std::string_view input) {
  cli::ToolCallParser parser;
  std::string text = parser.Add(input.substr(0, input.size() / 2));
  text += parser.Add(input.substr(input.size() / 2));
  const auto [rest, calls] = parser.Finish();
  CHECK(!calls.empty() || text + rest == input);

  bool accepted = false;
  for (const auto endpoint :
       {cli::Endpoint::kChat, cli::Endpoint::kCompletions}) {
    const auto request = cli::ParseApiRequest(endpoint, input, {});
    if (!request.ok()) {
      CHECK(absl::IsInvalidArgument(request.status())) << request.status();
      continue;
    }
    accepted = true;
    const int64_t choices = request->n * std::ssize(request->prompts);
    CHECK(choices >= 1 && choices <= cli::kMostChoices);
    CHECK_LE(request->top_logprobs.value_or(0), cli::kMostTopLogprobs);
    CHECK_GE(request->generation.max_new_tokens, 1);
    CHECK_OK(request->generation.Validate());
  }
  return accepted;
}

}  // namespace temper
