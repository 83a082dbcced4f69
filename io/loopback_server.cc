#include "io/loopback_server.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace temper::io {
namespace {

std::string Unescape(const std::string& text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); i += text[i] == '%' ? 3 : 1) {
    plain +=
        text[i] == '%'
            ? static_cast<char>(std::stoi(text.substr(i + 1, 2), nullptr, 16))
            : text[i];
  }
  return plain;
}

LoopbackServer::Request ParseRequest(std::string_view head) {
  const std::vector<std::string_view> lines =
      absl::StrSplit(head, "\r\n", absl::SkipEmpty());
  const std::vector<std::string> words = absl::StrSplit(lines.at(0), ' ');
  LoopbackServer::Request request = {words.at(0), Unescape(words.at(1))};
  for (size_t i = 1; i < lines.size(); ++i) {
    const std::pair<std::string, std::string> header =
        absl::StrSplit(lines[i], absl::MaxSplits(": ", 1));
    request.headers[absl::AsciiStrToLower(header.first)] = header.second;
  }
  return request;
}

}  // namespace

LoopbackServer::LoopbackServer(std::function<Response(const Request&)> handler)
    : handler_(std::move(handler)),
      socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  setenv("no_proxy", "127.0.0.1", /*replace=*/1);
  sockaddr_in address = {.sin_family = AF_INET,
                         .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  PCHECK(bind(socket_, generic, size) == 0);
  PCHECK(listen(socket_, SOMAXCONN) == 0);
  PCHECK(getsockname(socket_, generic, &size) == 0);
  url_ = absl::StrCat("http://127.0.0.1:", ntohs(address.sin_port));
  thread_ = std::thread([this] {
    while (true) {
      const int connection = accept4(socket_, nullptr, nullptr, SOCK_CLOEXEC);
      if (connection < 0) return;
      Serve(connection);
      close(connection);
    }
  });
}

LoopbackServer::~LoopbackServer() {
  Stop();
  close(socket_);
}

void LoopbackServer::Stop() {
  shutdown(socket_, SHUT_RDWR);
  if (thread_.joinable()) thread_.join();
}

void LoopbackServer::Serve(int connection) {
  std::string head;
  for (char c = 0; !head.ends_with("\r\n\r\n"); head += c) {
    if (read(connection, &c, 1) != 1) return;
  }
  const Request request = ParseRequest(head);
  const Response response = handler_(request);
  std::string reply = absl::StrCat(
      "HTTP/1.1 ", response.code,
      " -\r\nConnection: close\r\nContent-Length: ", response.body.size(),
      "\r\n");
  for (const auto& [name, value] : response.headers) {
    absl::StrAppend(&reply, name, ": ", value, "\r\n");
  }
  reply += "\r\n";
  if (request.method != "HEAD")
    reply.append(response.body, 0, response.cut_after);
  send(connection, reply.data(), reply.size(), MSG_NOSIGNAL);
  if (char c = 0; response.stall) recv(connection, &c, 1, 0);
}

}  // namespace temper::io
