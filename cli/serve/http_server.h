// Serves the API over HTTP, on threads of its own.

#ifndef TEMPER_CLI_SERVE_HTTP_SERVER_H_
#define TEMPER_CLI_SERVE_HTTP_SERVER_H_

#include <memory>
#include <string>

#include "base/status.h"

namespace temper::cli {

struct Api;

class HttpServer {
 public:
  // Takes the port, but answers nothing yet. Port 0 picks a free one. Unless
  // `key` is empty, clients must send it as their bearer token.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Bind(
      const std::string& host, int port, std::string key);

  // Waits for the requests under way.
  virtual ~HttpServer() = default;

  // `api` must outlive the server.
  virtual void Start(const Api& api) = 0;

  // Such as "http://127.0.0.1:8000/v1".
  virtual std::string url() const = 0;
};

// Whether only this machine can reach `host`, a name or an address.
bool IsLoopback(const std::string& host);

}  // namespace temper::cli

#endif  // TEMPER_CLI_SERVE_HTTP_SERVER_H_
