#include "cli/serve/api_request.h"

#include <algorithm>
#include <limits>
#include <set>
#include <utility>

#include "base/text.h"
#include "io/json.h"
#include "nlohmann/json.hpp"

namespace temper::cli {
namespace {

using io::Json;

// Parameters that are not implemented, and the JSON with which each does
// nothing.
constexpr std::pair<std::string_view, std::string_view> kInert[] = {
    {"best_of", "1"},
    {"echo", "false"},
    {"frequency_penalty", "0"},
    {"logit_bias", "{}"},
    {"modalities", R"(["text"])"},
    {"parallel_tool_calls", "true"},
    {"presence_penalty", "0"},
    {"response_format", R"({"type": "text"})"},
    {"service_tier", R"("auto")"},
    {"store", "false"},
    {"suffix", R"("")"}};

// These only label a request, and never change its answer.
constexpr std::string_view kLabels[] = {"metadata", "prompt_cache_key",
                                        "safety_identifier", "user"};

absl::Status Expected(std::string_view key, std::string_view what,
                      const Json& found) {
  return Refuse("%s: expected %s, but found %s.", key, what,
                io::DescribeJson(found));
}

// An object whose keys must all be read. Null counts as absent.
class Parameters {
 public:
  explicit Parameters(const Json& object) : object_(object) {}

  const Json* Take(std::string_view key) {
    known_.emplace(key);
    return io::Find(object_, key);
  }

  template <typename T>
  absl::Status Number(std::string_view key, T least, T most, T& out) {
    const Json* value = Take(key);
    if (value == nullptr) return absl::OkStatus();
    const absl::StatusOr<T> number = io::Get<T>(object_, key);
    if (!number.ok() || *number < least || *number > most) {
      return Expected(
          key,
          absl::StrFormat("%s from %v to %v",
                          std::is_integral_v<T> ? "an integer" : "a number",
                          least, most),
          *value);
    }
    out = *number;
    return absl::OkStatus();
  }

  absl::Status Flag(std::string_view key, bool& out) {
    const Json* value = Take(key);
    if (value == nullptr) return absl::OkStatus();
    if (!value->is_boolean()) return Expected(key, "true or false", *value);
    out = value->get<bool>();
    return absl::OkStatus();
  }

  absl::Status RefuseOthers() const {
    for (const auto& [key, value] : object_.items()) {
      if (value.is_null() || known_.contains(key)) continue;
      constexpr size_t kShown = 64;
      const std::string name = key.substr(0, kShown);
      return Refuse(
          "%s: this parameter is not supported.%s", name,
          DidYouMean(name, std::vector(known_.begin(), known_.end())));
    }
    return absl::OkStatus();
  }

 private:
  const Json& object_;
  std::set<std::string> known_;
};

absl::Status ReadSampling(Parameters& p, inference::GenerationConfig& g) {
  constexpr int64_t kMostTokens = std::numeric_limits<int32_t>::max();
  for (const char* key : {"max_tokens", "max_completion_tokens"}) {
    ABSL_RETURN_IF_ERROR(
        p.Number<int64_t>(key, 1, kMostTokens, g.max_new_tokens));
  }
  ABSL_RETURN_IF_ERROR(p.Number("temperature", 0.0, 100.0, g.temperature));
  ABSL_RETURN_IF_ERROR(p.Number("top_p", 0.0, 1.0, g.top_p));
  // Other servers take -1 for all tokens.
  ABSL_RETURN_IF_ERROR(p.Number<int64_t>("top_k", -1, kMostTokens, g.top_k));
  g.top_k = std::max<int64_t>(g.top_k, 0);
  ABSL_RETURN_IF_ERROR(p.Number("min_p", 0.0, 1.0, g.min_p));
  ABSL_RETURN_IF_ERROR(
      p.Number("repetition_penalty", 0.01, 100.0, g.repetition_penalty));
  if (const Json* stop = p.Take("stop")) {
    g.stop.clear();
    for (const Json& text : stop->is_array() ? *stop : Json::array({*stop})) {
      if (!text.is_string()) return Expected("stop", "text", text);
      g.stop.push_back(text.get<std::string>());
    }
  }
  return g.Validate();
}

absl::Status ReadChat(Parameters& p, ApiRequest& request) {
  const Json* messages = p.Take("messages");
  if (messages == nullptr || !messages->is_array() || messages->empty()) {
    return Expected("messages", "a list of one or more messages",
                    messages ? *messages : Json());
  }
  Json row = {{"messages", *messages}};
  const Json* choice = p.Take("tool_choice");
  if (choice != nullptr && *choice != "auto" && *choice != "none") {
    return Expected("tool_choice", "auto or none, since no call can be forced",
                    *choice);
  }
  if (const Json* tools = p.Take("tools")) {
    if (!tools->is_array()) return Expected("tools", "a list", *tools);
    request.tool_calls =
        !tools->empty() && (choice == nullptr || *choice == "auto");
    if (request.tool_calls) row["tools"] = *tools;
  }
  absl::StatusOr<data::Prompt> prompt = data::PromptOfRow(row);
  ABSL_RETURN_IF_ERROR(At("messages", prompt.status()));
  request.prompts.push_back(*std::move(prompt));

  bool logprobs = false;
  int64_t top = 0;
  ABSL_RETURN_IF_ERROR(p.Flag("logprobs", logprobs));
  ABSL_RETURN_IF_ERROR(
      p.Number<int64_t>("top_logprobs", 0, kMostTopLogprobs, top));
  if (logprobs) request.top_logprobs = top;
  if (logprobs || top == 0) return absl::OkStatus();
  return Refuse("top_logprobs: this needs logprobs to be true.");
}

absl::StatusOr<data::Prompt> ReadPrompt(const Json& value) {
  if (value.is_string()) {
    return data::Prompt{.input = data::RawPrompt{value.get<std::string>()}};
  }
  constexpr std::string_view kKinds = "text, token ids, or a list of either";
  if (!value.is_array()) return Expected("prompt", kKinds, value);
  data::TokenPrompt tokens;
  for (const Json& id : value) {
    if (!id.is_number_unsigned() ||
        id.get<uint64_t>() > std::numeric_limits<int32_t>::max()) {
      return Expected("prompt", kKinds, id);
    }
    tokens.ids.push_back(id.get<int32_t>());
  }
  return data::Prompt{.input = std::move(tokens)};
}

absl::Status ReadCompletions(Parameters& p, ApiRequest& request) {
  const Json* given = p.Take("prompt");
  const Json prompt = given ? *given : Json();
  const bool several =
      prompt.is_array() && !prompt.empty() && !prompt.front().is_number();
  if (several && std::ssize(prompt) > kMostChoices) {
    return Refuse("prompt: expected at most %d prompts, but found %d.",
                  kMostChoices, prompt.size());
  }
  for (const Json& one : several ? prompt : Json::array({prompt})) {
    ABSL_ASSIGN_OR_RETURN(request.prompts.emplace_back(), ReadPrompt(one));
  }
  if (p.Take("logprobs") == nullptr) return absl::OkStatus();
  return p.Number<int64_t>("logprobs", 0, kMostTopLogprobs,
                           request.top_logprobs.emplace());
}

absl::Status ReadStreaming(Parameters& p, ApiRequest& request) {
  ABSL_RETURN_IF_ERROR(p.Flag("stream", request.stream));
  const Json* options = p.Take("stream_options");
  if (options == nullptr) return absl::OkStatus();
  if (!options->is_object()) {
    return Expected("stream_options", "an object", *options);
  }
  Parameters inner(*options);
  absl::Status status = inner.Flag("include_usage", request.stream_usage);
  status.Update(inner.RefuseOthers());
  return At("stream_options", status);
}

}  // namespace

absl::StatusOr<ApiRequest> ParseApiRequest(
    Endpoint endpoint, std::string_view body,
    const inference::GenerationConfig& defaults) {
  ABSL_ASSIGN_OR_RETURN(const Json json, io::ParseJson(body, "the body"));
  if (!json.is_object()) return Expected("the body", "an object", json);
  Parameters p(json);
  ApiRequest request{.endpoint = endpoint, .generation = defaults};
  if (const Json* model = p.Take("model")) {
    if (!model->is_string()) return Expected("model", "text", *model);
    request.model = model->get<std::string>();
  }
  ABSL_RETURN_IF_ERROR(endpoint == Endpoint::kChat
                           ? ReadChat(p, request)
                           : ReadCompletions(p, request));
  ABSL_RETURN_IF_ERROR(p.Number<int64_t>(
      "n", 1, kMostChoices / std::ssize(request.prompts), request.n));
  ABSL_RETURN_IF_ERROR(ReadSampling(p, request.generation));
  ABSL_RETURN_IF_ERROR(ReadStreaming(p, request));
  if (p.Take("seed") != nullptr) {
    using Limits = std::numeric_limits<int64_t>;
    ABSL_RETURN_IF_ERROR(
        p.Number("seed", Limits::min(), Limits::max(), request.seed.emplace()));
  }
  for (const auto& [key, inert] : kInert) {
    const Json* value = p.Take(key);
    if (value != nullptr && *value != Json::parse(inert)) {
      return Refuse("%s: this parameter is not supported, except as %s.", key,
                    inert);
    }
  }
  for (const std::string_view key : kLabels) p.Take(key);
  ABSL_RETURN_IF_ERROR(p.RefuseOthers());
  return request;
}

}  // namespace temper::cli
