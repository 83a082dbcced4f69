#include "io/hub_cache.h"

#include <algorithm>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "io/file.h"
#include "io/json.h"
#include "nlohmann/json.hpp"

namespace temper::io {
namespace {

namespace fs = std::filesystem;

constexpr int kListingVersion = 1;

fs::path ListingPath(const fs::path& folder, std::string_view commit) {
  return folder / absl::StrCat(commit, ".json");
}

void WriteIfChanged(const fs::path& path, std::string_view content) {
  if (const absl::StatusOr<std::string> old = ReadFile(path);
      !old.ok() || *old != content) {
    WriteFile(path, content).IgnoreError();
  }
}

}  // namespace

bool StaysInside(std::string_view path) {
  for (const std::string_view part : absl::StrSplit(path, '/')) {
    if (part.empty() || part == "." || part == "..") return false;
  }
  return path.find('\0') == std::string_view::npos;
}

bool IsCommit(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) &&
         std::ranges::all_of(text, absl::ascii_isxdigit);
}

HubCache::HubCache(const fs::path& root, std::string_view kind,
                   std::string_view name)
    : folder_(root / absl::StrCat(kind, "--",
                                  absl::StrReplaceAll(name, {{"/", "--"}}))),
      locks_(root / ".locks" / folder_.filename()) {}

fs::path HubCache::SnapshotFolder(std::string_view commit) const {
  return folder_ / "snapshots" / commit;
}

fs::path HubCache::BlobPath(std::string_view etag) const {
  return folder_ / "blobs" / etag;
}

fs::path HubCache::LockPath(std::string_view etag) const {
  return locks_ / absl::StrCat(etag, ".lock");
}

absl::Status HubCache::Link(std::string_view commit, std::string_view file,
                            std::string_view etag) const {
  const fs::path link = SnapshotFolder(commit) / file;
  if (IsFile(link)) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(MakeFolders(link.parent_path()));
  std::error_code error;
  fs::create_symlink(BlobPath(etag).lexically_relative(link.parent_path()),
                     link, error);
  // Some file systems have no links.
  return error ? CopyFile(BlobPath(etag), link) : absl::OkStatus();
}

void HubCache::Tag() const {
  const fs::path tag = folder_.parent_path() / "CACHEDIR.TAG";
  if (IsFile(tag)) return;
  WriteIfChanged(tag, "Signature: 8a477f597d28d172789f06886806bc55\n");
}

std::string HubCache::ReadRef(std::string_view revision) const {
  std::string commit = ReadFile(folder_ / "refs" / revision).value_or("");
  absl::StripAsciiWhitespace(&commit);
  return IsCommit(commit) ? commit : "";
}

void HubCache::WriteRef(std::string_view revision,
                        std::string_view commit) const {
  WriteIfChanged(folder_ / "refs" / revision, commit);
}

bool HubCache::IsMarkedAbsent(std::string_view commit,
                              std::string_view file) const {
  return IsFile(folder_ / ".no_exist" / commit / file);
}

void HubCache::MarkAbsent(std::string_view commit,
                          std::string_view file) const {
  WriteIfChanged(folder_ / ".no_exist" / commit / file, "");
}

std::optional<std::set<std::string>> HubCache::ReadListing(
    std::string_view commit) const {
  for (const char* writer : {".temper", "trees"}) {
    const Json listing =
        ReadJsonFile(ListingPath(folder_ / writer, commit)).value_or(Json());
    const absl::StatusOr<const Json*> files = GetObject(listing, "files");
    if (!files.ok() ||
        Get<int>(listing, "format_version").value_or(0) != kListingVersion) {
      continue;
    }
    std::set<std::string> names;
    for (const auto& [name, facts] : (*files)->items()) names.insert(name);
    return names;
  }
  return std::nullopt;
}

void HubCache::WriteListing(std::string_view commit,
                            const std::set<std::string>& files) const {
  Json::object_t entries;
  for (const std::string& name : files) entries.emplace_back(name, nullptr);
  const Json listing = {{"format_version", kListingVersion},
                        {"files", entries}};
  WriteIfChanged(ListingPath(folder_ / ".temper", commit), DumpJson(listing));
}

}  // namespace temper::io
