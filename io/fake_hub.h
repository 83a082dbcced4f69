// A stand-in for the Hugging Face hub, for tests:
//
//   FakeHub hub;
//   hub.Publish("datasets/acme/chats", {{"train.jsonl", rows}});
//   FetchDataset("acme/chats", "main", choose, hub.settings());
//
// As the real one does, it redirects to itself for small files, and to a file
// store at another origin for *.safetensors and *.parquet.

#ifndef TEMPER_IO_FAKE_HUB_H_
#define TEMPER_IO_FAKE_HUB_H_

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "io/hub_settings.h"
#include "io/loopback_server.h"

namespace temper::io {

// Thread-safe.
class FakeHub {
 public:
  using Files = std::map<std::string, std::string>;  // Content by name.
  using Request = LoopbackServer::Request;
  using Response = LoopbackServer::Response;
  using Fault = std::function<void(const Request&, Response&)>;

  FakeHub();

  // Adds a commit to "OWNER/NAME" or "datasets/OWNER/NAME", and returns it.
  std::string Publish(const std::string& repository, const Files& files,
                      const std::string& branch = "main");

  // From now on `fault` may change each response of the hub and the store.
  void SetFault(Fault fault);

  // Refuses connections from now on.
  void Stop();

  // Returns and forgets the requests so far. The store's paths are
  // "/store/ETAG".
  std::vector<Request> TakeRequests();

  // For this hub, with a scratch cache of its own, no progress and no delays.
  const HubSettings& settings() const { return settings_; }

 private:
  struct Repository {
    std::map<std::string, std::string> revisions;  // To commits.
    std::map<std::string, Files> commits;
  };

  Response Handle(const Request& request);
  Response Route(const Request& request);
  Response ServeFile(const std::string& commit, const Files& files,
                     const std::string& name) const;
  Response ServeTree(const Request& request, const Files& files) const;

  std::mutex mutex_;
  std::map<std::string, Repository> repositories_;
  Files blobs_;  // By ETag.
  Fault fault_;
  std::vector<Request> requests_;
  HubSettings settings_;
  LoopbackServer hub_;
  LoopbackServer store_;
};

}  // namespace temper::io

#endif  // TEMPER_IO_FAKE_HUB_H_
