// OpenAI's API, apart from HTTP.

#ifndef TEMPER_CLI_SERVE_API_H_
#define TEMPER_CLI_SERVE_API_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "cli/serve/api_request.h"
#include "cli/serve/api_response.h"
#include "cli/serve/request_queue.h"
#include "inference/prompt_encoder.h"

namespace temper::cli {

// A request that the queue has accepted.
class Reply {
 public:
  Reply(std::unique_ptr<RequestQueue::Ticket> ticket, ApiResponse response,
        bool streams);

  bool streams() const { return streams_; }

  // Waits for the answers, and passes the body to `send`: whole, or event by
  // event if it streams. Calls it with "" several times a second meanwhile.
  // Returns Cancelled once `send` returns false.
  absl::Status Send(absl::FunctionRef<bool(std::string_view)> send);

 private:
  const std::unique_ptr<RequestQueue::Ticket> ticket_;
  ApiResponse response_;
  const bool streams_;
};

// Thread-safe.
struct Api {
  struct Model {
    std::string name;
    // See inference::Request.
    int adapter = -1;
  };

  // The body of /v1/models, or of /v1/models/NAME.
  std::string ListModels() const;
  absl::StatusOr<std::string> DescribeModel(const std::string& name) const;

  absl::StatusOr<std::unique_ptr<Reply>> Start(Endpoint endpoint,
                                               std::string_view body) const;

  // The first is for requests that name none.
  std::vector<Model> models;
  inference::PromptEncoder encoder;
  inference::GenerationConfig defaults;
  RequestQueue* queue = nullptr;
  // In seconds since 1970.
  int64_t started = 0;
};

}  // namespace temper::cli

#endif  // TEMPER_CLI_SERVE_API_H_
