#include "io/fake_hub.h"

#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/hash.h"
#include "base/testing.h"

namespace temper::io {
namespace {

using Response = FakeHub::Response;

constexpr size_t kPageFiles = 1000;

bool IsLarge(std::string_view name) {
  return name.ends_with(".safetensors") || name.ends_with(".parquet");
}

std::string Etag(std::string_view name, const std::string& content) {
  if (IsLarge(name)) return Sha256(content);
  Hasher git(Hasher::Algorithm::kSha1);
  git.Add(absl::StrCat("blob ", content.size()) + '\0' + content);
  return git.HexDigest();
}

Response Failure(int code, const char* error) {
  return {.code = code, .headers = {{"X-Error-Code", error}}};
}

Response Content(const FakeHub::Request& request, const std::string& content) {
  const auto range = request.headers.find("range");
  if (range == request.headers.end()) return {.body = content};
  const size_t start = std::stoul(range->second.substr(sizeof("bytes=") - 1));
  return {.code = 206,
          .headers = {{"Content-Range",
                       absl::StrCat("bytes ", start, "-", content.size() - 1,
                                    "/", content.size())}},
          .body = content.substr(start)};
}

Response Summary(const std::string& commit, const FakeHub::Files& files) {
  std::vector<std::string> entries;
  for (const auto& [name, content] : files) {
    if (entries.size() == kPageFiles) break;
    entries.push_back(absl::StrCat(R"({"rfilename":")", name, "\"}"));
  }
  return {.body = absl::StrCat(R"({"sha":")", commit, R"(","siblings":[)",
                               absl::StrJoin(entries, ","), "]}")};
}

}  // namespace

FakeHub::FakeHub()
    : hub_([this](const Request& request) { return Handle(request); }),
      store_([this](const Request& request) { return Handle(request); }) {
  settings_ = {.endpoint = hub_.url(),
               .cache = ScratchDir() / "hub",
               .show_progress = false,
               .retry_delay = {}};
}

std::string FakeHub::Publish(const std::string& repository, const Files& files,
                             const std::string& branch) {
  const std::scoped_lock lock(mutex_);
  Repository& stored = repositories_[repository];
  std::string commit =
      Sha256(absl::StrCat(repository, stored.commits.size())).substr(0, 40);
  stored.commits[commit] = files;
  stored.revisions[branch] = stored.revisions[commit] = commit;
  for (const auto& [name, content] : files) {
    blobs_[Etag(name, content)] = content;
  }
  return commit;
}

void FakeHub::SetFault(Fault fault) {
  const std::scoped_lock lock(mutex_);
  fault_ = std::move(fault);
}

void FakeHub::Stop() {
  hub_.Stop();
  store_.Stop();
}

std::vector<FakeHub::Request> FakeHub::TakeRequests() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(requests_, {});
}

Response FakeHub::Handle(const Request& request) {
  const std::scoped_lock lock(mutex_);
  requests_.push_back(request);
  Response response = Route(request);
  if (fault_) fault_(request, response);
  return response;
}

Response FakeHub::Route(const Request& request) {
  std::string_view path = request.path;
  if (absl::ConsumePrefix(&path, "/store/") ||
      absl::ConsumePrefix(&path, "/api/resolve-cache/")) {
    return Content(request, blobs_.at(std::string(path)));
  }
  for (const char* prefix : {"/api/models/", "/api/", "/"}) {
    if (absl::ConsumePrefix(&path, prefix)) break;
  }
  for (const auto& [name, repository] : repositories_) {
    if (!absl::ConsumePrefix(&path, name + "/")) continue;
    for (const auto& [revision, commit] : repository.revisions) {
      const Files& files = repository.commits.at(commit);
      if (path == "revision/" + revision) return Summary(commit, files);
      if (path.starts_with("tree/" + revision))
        return ServeTree(request, files);
      if (absl::ConsumePrefix(&path, "resolve/" + revision + "/")) {
        return ServeFile(commit, files, std::string(path));
      }
    }
    return Failure(404, "RevisionNotFound");
  }
  return request.headers.contains("authorization")
             ? Failure(404, "RepoNotFound")
             : Response{.code = 401};
}

Response FakeHub::ServeFile(const std::string& commit, const Files& files,
                            const std::string& name) const {
  Response response = Failure(404, "EntryNotFound");
  if (const auto file = files.find(name); file != files.end()) {
    const std::string etag = Etag(name, file->second);
    response = {.code = 307,
                .headers = {{"X-Linked-ETag", '"' + etag + '"'},
                            {"Location", "/api/resolve-cache/" + etag}}};
    if (IsLarge(name)) {
      response.code = 302;
      response.headers["Location"] = store_.url() + "/store/" + etag;
      response.headers["X-Linked-Size"] = absl::StrCat(file->second.size());
    }
  }
  response.headers["X-Repo-Commit"] = commit;
  return response;
}

Response FakeHub::ServeTree(const Request& request, const Files& files) const {
  // A page's cursor is the last name of the page before.
  const std::string after = request.path.substr(request.path.rfind('=') + 1);
  const bool first = after == "true";
  Response response;
  std::vector<std::string> entries;
  for (auto file = first ? files.begin() : files.upper_bound(after);
       file != files.end() && response.headers.empty(); ++file) {
    entries.push_back(
        absl::StrCat(R"({"type":"file","path":")", file->first, "\"}"));
    if (entries.size() == kPageFiles) {
      response.headers["Link"] = absl::StrCat(
          "<", hub_.url(), ">; rel=\"first\", <", hub_.url(), request.path,
          "&cursor=", file->first, ">; rel=\"next\"");
    }
  }
  response.body = absl::StrCat("[", absl::StrJoin(entries, ","), "]");
  return response;
}

}  // namespace temper::io
