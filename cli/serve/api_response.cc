#include "cli/serve/api_response.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "io/json.h"
#include "tokenizer/unicode.h"

namespace temper::cli {
namespace {

using io::Json;

// JSON has no infinity, and this is what OpenAI gives instead.
float Finite(float logprob) { return std::max(logprob, -9999.0F); }

}  // namespace

ApiResponse::ApiResponse(const ApiRequest& request, Header header,
                         tokenizer::Tokenizer tokenizer)
    : chat_(request.endpoint == Endpoint::kChat),
      stream_(request.stream),
      stream_usage_(request.stream_usage),
      logprobs_(request.top_logprobs.has_value()),
      tool_calls_(request.tool_calls),
      n_(request.n),
      header_(std::move(header)),
      tokenizer_(std::move(tokenizer)),
      choices_(n_ * request.prompts.size()),
      unfinished_(choices_.size()) {}

std::string ApiResponse::Add(const Update& update) {
  Choice& choice = choices_[update.choice];
  std::string text = tool_calls_ ? choice.parser.Add(update.text) : update.text;
  Json logprobs;
  if (update.end) {
    text = Finish(update, choice);
  } else if (logprobs_) {
    logprobs = Logprobs(update, choice);
  }
  if (!stream_) {
    choice.text += text;
    for (const auto& [key, list] : logprobs.items()) {
      choice.logprobs[key].push_back(list[0]);
    }
    return "";
  }
  if (text.empty() && !update.end && !logprobs_) return "";
  std::string events = Event(io::DumpJson(Wrap(Json::array(
      {Describe(update.choice, text, std::move(logprobs), choice)}))));
  choice.started = true;
  if (!done()) return events;
  if (stream_usage_) {
    Json last = Wrap(Json::array());
    last["usage"] = Usage();
    events += Event(io::DumpJson(last));
  }
  return events + Event("[DONE]");
}

std::string ApiResponse::Body() const {
  Json choices = Json::array();
  for (const Choice& choice : choices_) {
    choices.push_back(
        Describe(choices.size(), choice.text, choice.logprobs, choice));
  }
  Json body = Wrap(std::move(choices));
  body["usage"] = Usage();
  return io::DumpJson(body);
}

ApiResponse::Spelling ApiResponse::Spell(int32_t token) const {
  // Some tokenizers drop the space at the start of a text, but not that of a
  // second copy of the token.
  const std::string once = tokenizer_.Decode({token});
  const std::string twice = tokenizer_.Decode({token, token});
  const std::string text =
      twice.starts_with(once) ? twice.substr(once.size()) : once;
  if (!absl::StrContains(once, "\uFFFD")) return {text, text};
  // The token is part of a character, and its name in the vocabulary gives its
  // bytes.
  const std::string_view name = tokenizer_.IdToToken(token).value_or("");
  std::string bytes;
  if (!name.starts_with("<0x") ||
      !absl::HexStringToBytes(name.substr(3, 2), &bytes)) {
    bytes = tokenizer::BytesOfSpelling(name).value_or(text);
  }
  std::string escaped = "bytes:";
  for (const char c : bytes) {
    absl::StrAppendFormat(&escaped, "\\x%02x", static_cast<uint8_t>(c));
  }
  return {escaped, bytes};
}

Json ApiResponse::ChatLogprob(inference::TokenLogprob token) const {
  const auto [text, bytes] = Spell(token.token);
  return {{"token", text},
          {"logprob", Finite(token.logprob)},
          {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
}

// Returns an object of lists, each with one entry for the token.
Json ApiResponse::Logprobs(const Update& update, Choice& choice) const {
  if (chat_) {
    Json entry = ChatLogprob(update.token);
    Json& top = entry["top_logprobs"] = Json::array();
    for (const auto& token : update.top) top.push_back(ChatLogprob(token));
    return {{"content", Json::array({std::move(entry)})}};
  }
  Json top = Json::object();
  for (const auto& [token, logprob] : update.top) {
    top.emplace(Spell(token).text, Finite(logprob));
  }
  const auto [text, bytes] = Spell(update.token.token);
  top.emplace(text, Finite(update.token.logprob));
  const int64_t offset = choice.offset;
  choice.offset +=
      std::ranges::count_if(bytes, [](char c) { return (c & 0xc0) != 0x80; });
  return {{"tokens", Json::array({text})},
          {"token_logprobs", Json::array({Finite(update.token.logprob)})},
          {"top_logprobs", Json::array({std::move(top)})},
          {"text_offset", Json::array({offset})}};
}

// Returns the last of the answer's text.
std::string ApiResponse::Finish(const Update& update, Choice& choice) {
  const inference::Completion& end = update.end.value();
  --unfinished_;
  completion_tokens_ += std::ssize(end.tokens);
  if (update.choice % n_ == 0) cached_tokens_ += end.cached_tokens;
  const auto [text, calls] = choice.parser.Finish();
  for (const auto& [name, arguments] : calls) {
    const size_t index = choice.calls.size();
    Json call = {{"id", absl::StrCat("call_", header_.id, "_", update.choice,
                                     "_", index)},
                 {"type", "function"},
                 {"function", {{"name", name}, {"arguments", arguments}}}};
    if (stream_) call["index"] = index;
    choice.calls.push_back(std::move(call));
  }
  choice.finish_reason = end.truncated   ? "length"
                         : calls.empty() ? "stop"
                                         : "tool_calls";
  return text;
}

Json ApiResponse::Describe(size_t index, const std::string& text, Json logprobs,
                           const Choice& choice) const {
  Json entry = {{"index", index}};
  if (chat_) {
    Json& message = entry[stream_ ? "delta" : "message"];
    if (!choice.started) message["role"] = "assistant";
    const bool only_calls =
        !choice.calls.empty() && absl::StripAsciiWhitespace(text).empty();
    message["content"] = only_calls ? Json() : Json(text);
    if (!choice.calls.empty()) message["tool_calls"] = choice.calls;
  } else {
    entry["text"] = text;
  }
  entry["logprobs"] = std::move(logprobs);
  entry["finish_reason"] = choice.finish_reason;
  return entry;
}

Json ApiResponse::Wrap(Json choices) const {
  const char* chat = stream_ ? "chat.completion.chunk" : "chat.completion";
  return {{"id", absl::StrCat(chat_ ? "chatcmpl-" : "cmpl-", header_.id)},
          {"object", chat_ ? chat : "text_completion"},
          {"created", header_.created},
          {"model", header_.model},
          {"choices", std::move(choices)}};
}

Json ApiResponse::Usage() const {
  return {{"prompt_tokens", header_.prompt_tokens},
          {"completion_tokens", completion_tokens_},
          {"total_tokens", header_.prompt_tokens + completion_tokens_},
          {"prompt_tokens_details", {{"cached_tokens", cached_tokens_}}}};
}

int HttpStatusOf(const absl::Status& failure) {
  if (absl::IsInvalidArgument(failure)) return 400;
  if (absl::IsUnauthenticated(failure)) return 401;
  if (absl::IsPermissionDenied(failure)) return 403;
  if (absl::IsNotFound(failure)) return 404;
  if (absl::IsResourceExhausted(failure)) return 429;
  return absl::IsUnavailable(failure) ? 503 : 500;
}

std::string ErrorBody(int http_status, std::string_view message) {
  const std::string_view name = message.substr(0, message.find(':'));
  const bool is_parameter = std::ranges::all_of(
      name, [](char c) { return absl::ascii_islower(c) || c == '_'; });
  Json code;
  if (http_status == 401) code = "invalid_api_key";
  if (http_status == 404 && name == "model") code = "model_not_found";
  if (http_status == 429) code = "rate_limit_exceeded";
  return io::DumpJson(
      {{"error",
        {{"message", message},
         {"type", http_status < 500 ? "invalid_request_error" : "server_error"},
         {"param", is_parameter ? Json(name) : Json()},
         {"code", code}}}});
}

std::string Event(std::string_view data) {
  return absl::StrCat("data: ", data, "\n\n");
}

}  // namespace temper::cli
