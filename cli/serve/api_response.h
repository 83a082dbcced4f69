// Writes answers and errors in OpenAI's form.

#ifndef TEMPER_CLI_SERVE_API_RESPONSE_H_
#define TEMPER_CLI_SERVE_API_RESPONSE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "cli/serve/api_request.h"
#include "cli/serve/request_queue.h"
#include "cli/serve/tool_calls.h"
#include "nlohmann/json.hpp"
#include "tokenizer/tokenizer.h"

namespace temper::cli {

// Collects the updates of one request's answers.
class ApiResponse {
 public:
  struct Header {
    // Unique among responses.
    std::string id;
    int64_t created = 0;
    std::string model;
    // Of all the request's prompts, each counted once.
    int64_t prompt_tokens = 0;
  };

  ApiResponse(const ApiRequest& request, Header header,
              tokenizer::Tokenizer tokenizer);

  // If the request streams, returns the server-sent events for `update`.
  std::string Add(const Update& update);

  bool done() const { return unfinished_ == 0; }

  // The body for a request that does not stream. Requires done().
  std::string Body() const;

 private:
  struct Choice {
    std::string text;
    // The characters in the tokens so far.
    int64_t offset = 0;
    bool started = false;
    ToolCallParser parser;
    io::Json logprobs;
    io::Json calls = io::Json::array();
    io::Json finish_reason;
  };

  struct Spelling {
    std::string text;
    std::string bytes;
  };

  Spelling Spell(int32_t token) const;
  io::Json ChatLogprob(inference::TokenLogprob token) const;
  io::Json Logprobs(const Update& update, Choice& choice) const;
  std::string Finish(const Update& update, Choice& choice);
  io::Json Describe(size_t index, const std::string& text, io::Json logprobs,
                    const Choice& choice) const;
  io::Json Wrap(io::Json choices) const;
  io::Json Usage() const;

  const bool chat_, stream_, stream_usage_, logprobs_, tool_calls_;
  const size_t n_;
  const Header header_;
  const tokenizer::Tokenizer tokenizer_;
  std::vector<Choice> choices_;
  size_t unfinished_;
  int64_t completion_tokens_ = 0;
  int64_t cached_tokens_ = 0;
};

int HttpStatusOf(const absl::Status& failure);

std::string ErrorBody(int http_status, std::string_view message);

// Returns one server-sent event.
std::string Event(std::string_view data);

}  // namespace temper::cli

#endif  // TEMPER_CLI_SERVE_API_RESPONSE_H_
