#include "cli/serve/http_server.h"

#include <arpa/inet.h>
#include <malloc.h>
#include <sys/socket.h>

#include <mutex>
#include <thread>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/hash.h"
#include "cli/serve/api.h"
#include "httplib.h"

namespace temper::cli {
namespace {

using httplib::Request;
using httplib::Response;

constexpr size_t kMostBodyBytes = size_t{4} << 20;
// Each open connection takes a thread, and further ones wait for one.
constexpr size_t kThreads = 320;
constexpr size_t kMostWaitingConnections = 512;
constexpr time_t kTimeoutSeconds = 10;

constexpr char kJson[] = "application/json";

void Fail(int http_status, std::string_view message, Response& response) {
  response.status = http_status;
  response.set_content(ErrorBody(http_status, message), kJson);
}

void Fail(const absl::Status& failure, Response& response) {
  Fail(HttpStatusOf(failure), failure.message(), response);
}

// Gives OpenAI's form to the errors that httplib itself finds.
void ExplainError(const Request& /*request*/, Response& response) {
  if (!response.body.empty()) return;
  std::string message =
      absl::StrCat(httplib::status_message(response.status), ".");
  if (response.status == 404) {
    message +=
        " The server has POST /v1/chat/completions, POST /v1/completions, GET "
        "/v1/models and GET /health.";
  } else if (response.status == 413) {
    absl::StrAppend(&message, " The most is ", kMostBodyBytes >> 20, " MiB.");
  }
  Fail(response.status, message, response);
}

// Returns the host of "HOST:PORT" or "SCHEME://[HOST]:PORT".
std::string HostOf(std::string_view text) {
  if (const size_t at = text.find("://"); at != std::string_view::npos) {
    text.remove_prefix(at + 3);
  }
  if (text.starts_with('['))
    return std::string(text.substr(1, text.find(']') - 1));
  return std::string(text.substr(0, text.find(':')));
}

// Parsing and tokenising take up to 40 times a body's size. So large bodies
// take turns, and then give that memory back.
absl::StatusOr<std::unique_ptr<Reply>> StartReply(const Api& api,
                                                  Endpoint endpoint,
                                                  std::string_view body) {
  constexpr size_t kLargeBody = 64 << 10;
  if (body.size() < kLargeBody) return api.Start(endpoint, body);
  static std::mutex turn;
  const std::scoped_lock lock(turn);
  auto reply = api.Start(endpoint, body);
  malloc_trim(0);
  return reply;
}

void Complete(const Api& api, Endpoint endpoint, const Request& request,
              Response& response, const httplib::ContentReader& read) {
  if (request.is_multipart_form_data()) {
    return Fail(Refuse("The body must be JSON, and not a form."), response);
  }
  std::string body;
  const bool whole = read([&](const char* data, size_t size) {
    body.append(data, size);
    return true;
  });
  // httplib has then set the status, unless the connection broke.
  if (!whole) {
    response.status = std::max(response.status, 400);
    return;
  }
  auto started = StartReply(api, endpoint, body);
  if (!started.ok()) return Fail(started.status(), response);
  const std::shared_ptr<Reply> reply = *std::move(started);
  if (!reply->streams()) {
    const absl::Status status = reply->Send([&](std::string_view text) {
      if (text.empty()) return !request.is_connection_closed();
      response.set_content(text.data(), text.size(), kJson);
      return true;
    });
    if (!status.ok()) Fail(status, response);
    return;
  }
  response.set_header("Cache-Control", "no-cache");
  response.set_chunked_content_provider(
      "text/event-stream", [reply](size_t /*offset*/, httplib::DataSink& sink) {
        const auto send = [&](std::string_view text) {
          return text.empty() ? sink.is_writable()
                              : sink.write(text.data(), text.size());
        };
        const absl::Status status = reply->Send(send);
        if (absl::IsCancelled(status)) return false;
        if (!status.ok()) {
          send(Event(ErrorBody(HttpStatusOf(status), status.message())));
        }
        sink.done();
        return true;
      });
}

class Server final : public HttpServer {
 public:
  Server(std::string host, std::string key)
      : host_(std::move(host)), key_(std::move(key)) {
    server_.new_task_queue = [] {
      return new httplib::ThreadPool(kThreads, kThreads,
                                     kMostWaitingConnections);
    };
    // By default, httplib would share a port with another server.
    server_.set_socket_options([](int socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    });
    server_.set_tcp_nodelay(true);
    server_.set_payload_max_length(kMostBodyBytes);
    server_.set_read_timeout(kTimeoutSeconds);
    server_.set_write_timeout(kTimeoutSeconds);
    server_.set_error_handler(ExplainError);
  }

  ~Server() override {
    server_.stop();
    if (listener_.joinable()) listener_.join();
  }

  bool Bind(int port) {
    port_ = port == 0 ? server_.bind_to_any_port(host_) : port;
    return port == 0 ? port_ > 0 : server_.bind_to_port(host_, port);
  }

  void Start(const Api& api) override {
    server_.set_pre_routing_handler([this](const Request& in, Response& out) {
      using enum httplib::Server::HandlerResponse;
      const absl::Status allowed = Authorize(in);
      if (!allowed.ok()) Fail(allowed, out);
      return allowed.ok() ? Unhandled : Handled;
    });
    server_.Get("/health", [](const Request& /*in*/, Response& out) {
      out.set_content(R"({"status":"ok"})", kJson);
    });
    server_.Get("/v1/models", [&api](const Request& /*in*/, Response& out) {
      out.set_content(api.ListModels(), kJson);
    });
    server_.Get("/v1/models/(.{1,1024})", [&api](const Request& in,
                                                 Response& out) {
      const absl::StatusOr<std::string> body = api.DescribeModel(in.matches[1]);
      body.ok() ? out.set_content(*body, kJson) : Fail(body.status(), out);
    });
    server_.Post("/v1/chat/completions",
                 httplib::Server::HandlerWithContentReader(std::bind_front(
                     Complete, std::cref(api), Endpoint::kChat)));
    server_.Post("/v1/completions",
                 httplib::Server::HandlerWithContentReader(std::bind_front(
                     Complete, std::cref(api), Endpoint::kCompletions)));
    listener_ = std::thread([this] { server_.listen_after_bind(); });
    server_.wait_until_ready();
  }

  std::string url() const override {
    const bool is_ipv6 = absl::StrContains(host_, ':');
    return absl::StrCat("http://", is_ipv6 ? "[" + host_ + "]" : host_, ":",
                        port_, "/v1");
  }

 private:
  absl::Status Authorize(const Request& request) const {
    if (request.path == "/health") return absl::OkStatus();
    if (!key_.empty()) {
      // Comparing digests takes a time that says nothing about the key.
      if (Sha256(request.get_header_value("Authorization")) ==
          Sha256("Bearer " + key_)) {
        return absl::OkStatus();
      }
      return absl::UnauthenticatedError(
          "Send the server's TEMPER_API_KEY as a bearer token.");
    }
    // A web page could otherwise use the server through its visitor's browser.
    for (const char* header : {"Host", "Origin"}) {
      if (IsLoopback(host_) && request.has_header(header) &&
          !IsLoopback(HostOf(request.get_header_value(header)))) {
        return absl::PermissionDeniedError(absl::StrCat(
            "The ", header,
            " header names another machine. To allow that, start the server "
            "with TEMPER_API_KEY set."));
      }
    }
    return absl::OkStatus();
  }

  const std::string host_;
  const std::string key_;
  int port_ = 0;
  httplib::Server server_;
  std::thread listener_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Bind(
    const std::string& host, int port, std::string key) {
  auto server = std::make_unique<Server>(host, std::move(key));
  if (server->Bind(port)) return server;
  return Refuse(
      "Cannot listen on port %d of %s. Is it in use, and is that this "
      "machine's "
      "address? port=0 picks a free one.",
      port, host);
}

bool IsLoopback(const std::string& host) {
  in_addr address{};
  return absl::EqualsIgnoreCase(host, "localhost") || host == "::1" ||
         (inet_pton(AF_INET, host.c_str(), &address) == 1 &&
          ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

}  // namespace temper::cli
