#include <string>
#include <vector>

#include "base/testing.h"
#include "cli/serve/api_request.h"
#include "cli/serve/api_response.h"
#include "io/json.h"

namespace temper::cli {
namespace {

using io::Json;
using testing::HasSubstr;

absl::StatusOr<ApiRequest> Chat(const std::string& more) {
  return ParseApiRequest(
      Endpoint::kChat,
      R"({"messages": [{"role": "user", "content": "Hi"}], )" + more + "}",
      {.max_new_tokens = 7, .temperature = 0.5});
}

TEST(ApiRequestTest, WhatIsLeftOutComesFromTheConfig) {
  const ApiRequest request = Must(Chat(
      R"("top_k": -1, "stop": "x", "seed": null, "presence_penalty": 0.0, "user": "u")"));
  EXPECT_EQ(request.generation.max_new_tokens, 7);
  EXPECT_EQ(request.generation.temperature, 0.5);
  EXPECT_EQ(request.generation.top_k, 0);
  EXPECT_THAT(request.generation.stop, testing::ElementsAre("x"));
  EXPECT_FALSE(request.seed.has_value());
}

TEST(ApiRequestTest, ARefusalNamesItsParameter) {
  const std::pair<const char*, const char*> kCases[] = {
      {R"("n": 0)", "n"},
      {R"("n": 129)", "n"},
      {R"("max_tokens": 1.5)", "max_tokens"},
      {R"("temperature": "hot")", "temperature"},
      {R"("temprature": 1)", "temprature"},
      {R"("stop": [""])", "stop"},
      {R"("stop": [1])", "stop"},
      {R"("seed": 1e30)", "seed"},
      {R"("frequency_penalty": 0.5)", "frequency_penalty"},
      {R"("logit_bias": {"1": 2})", "logit_bias"},
      {R"("response_format": {"type": "json_object"})", "response_format"},
      {R"("tool_choice": "required")", "tool_choice"},
      {R"("top_logprobs": 2)", "top_logprobs"},
      {R"("stream_options": {"other": 1})", "stream_options"},
      {R"("prompt": "Hi")", "prompt"},
      {R"("messages": [])", "messages"},
      {R"("messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a"}}]}])",
       "messages"},
  };
  for (const auto& [more, parameter] : kCases) {
    const absl::Status status = Chat(more).status();
    EXPECT_EQ(HttpStatusOf(status), 400) << more;
    EXPECT_EQ(Json::parse(ErrorBody(400, status.message()))["error"]["param"],
              parameter)
        << status;
  }
}

TEST(ApiRequestTest, APromptIsTextOrIdsOrAListOfThem) {
  const auto count = [](const std::string& prompt) {
    const auto request = ParseApiRequest(Endpoint::kCompletions,
                                         R"({"prompt": )" + prompt + "}", {});
    return request.ok() ? request->prompts.size() : 0;
  };
  EXPECT_EQ(count(R"("a")"), 1);
  EXPECT_EQ(count("[1, 2, 3]"), 1);
  EXPECT_EQ(count(R"(["a", [1]])"), 2);
  for (const char* bad : {"null", "[-1]", "[1, \"a\"]", "[4294967297]", "{}"}) {
    EXPECT_EQ(count(bad), 0) << bad;
  }
}

// Feeds `answer` to a response three bytes at a time.
std::string Respond(const ApiRequest& request, const std::string& answer) {
  ApiResponse response(
      request, {.id = "x", .prompt_tokens = 4},
      Must(tokenizer::Tokenizer::FromJson(
          R"({"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}})")));
  std::string events;
  for (size_t at = 0; at < answer.size(); at += 3) {
    events += response.Add({.text = answer.substr(at, 3)});
  }
  events += response.Add({.end = inference::Completion{.tokens = {0, 0}}});
  return request.stream ? events : response.Body();
}

constexpr char kTools[] =
    R"("tools": [{"type": "function", "function": {"name": "f"}}])";
constexpr char kCalls[] = R"(Wait.<tool_call>
{"name": "f", "arguments": {"x": 1}}
</tool_call>
<tool_call>{"name": "g"}</tool_call>)";

TEST(ApiResponseTest, APartOfACharacterKeepsItsBytes) {
  ApiResponse response(
      {.endpoint = Endpoint::kChat, .prompts = {{}}, .top_logprobs = 0}, {},
      Must(tokenizer::Tokenizer::FromJson(R"({"decoder": {"type": "ByteLevel"},
          "model": {"type": "BPE", "vocab": {"Ã": 0}, "merges": []}})")));
  response.Add({});
  response.Add({.end = inference::Completion{}});
  const io::Json entry =
      io::Json::parse(response.Body())["choices"][0]["logprobs"]["content"][0];
  EXPECT_EQ(entry["token"], R"(bytes:\xc3)");
  EXPECT_EQ(entry["bytes"], io::Json::array({0xc3}));
}

TEST(ApiResponseTest, ToolCallsAreTakenOutOfTheText) {
  const Json body = Json::parse(Respond(Must(Chat(kTools)), kCalls));
  const Json& choice = body["choices"][0];
  EXPECT_EQ(choice["finish_reason"], "tool_calls");
  EXPECT_EQ(choice["message"]["content"], "Wait.");
  const Json& calls = choice["message"]["tool_calls"];
  ASSERT_EQ(calls.size(), 2);
  EXPECT_EQ(calls[0]["function"]["arguments"], R"({"x":1})");
  EXPECT_EQ(calls[1]["function"]["name"], "g");
  EXPECT_NE(calls[0]["id"], calls[1]["id"]);
  EXPECT_EQ(body["usage"]["total_tokens"], 6);
}

TEST(ApiResponseTest, AStreamNeverShowsPartOfAToolCallAsText) {
  const std::string events =
      Respond(Must(Chat(kTools + std::string(R"(, "stream": true)"))), kCalls);
  EXPECT_THAT(events, testing::Not(HasSubstr("<")));
  EXPECT_THAT(events, HasSubstr(R"("name":"g")"));
  EXPECT_THAT(events, testing::EndsWith("data: [DONE]\n\n"));
}

TEST(ApiResponseTest, WhatIsNotAWholeCallStaysText) {
  const auto content = [](const std::string& more, const std::string& answer) {
    return Json::parse(
        Respond(Must(Chat(more)), answer))["choices"][0]["message"]["content"];
  };
  for (const char* answer :
       {"a <tool_", R"(<tool_call>{"name": "f")", "<tool_call>[]</tool_call>",
        R"(<tool_call>{"name": "f", "arguments": 1}</tool_call>)"}) {
    EXPECT_EQ(content(kTools, answer), answer);
  }
  EXPECT_EQ(content(R"("n": 1)", kCalls), kCalls);
}

}  // namespace
}  // namespace temper::cli
