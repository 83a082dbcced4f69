// One repository's part of Hugging Face's cache:
//
//   models--OWNER--NAME/
//     blobs/ETAG                 content, named by its hash
//     snapshots/COMMIT/FILE      a relative link to a blob
//     refs/REVISION              the commit that a branch or tag last meant
//     .no_exist/COMMIT/FILE      marks a file that the commit lacks
//     trees/COMMIT.json          all files of a commit, from huggingface_hub
//     .temper/COMMIT.json        the same from us, with names alone
//   .locks/models--OWNER--NAME/ETAG.lock
//   CACHEDIR.TAG

#ifndef TEMPER_IO_HUB_CACHE_H_
#define TEMPER_IO_HUB_CACHE_H_

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "base/status.h"

namespace temper::io {

// Whether `path` is relative and cannot leave the folder that it is joined to.
bool StaysInside(std::string_view path);

// Whether `text` is a whole commit hash.
bool IsCommit(std::string_view text);

// Callers check every name that they pass with one of the functions above.
class HubCache {
 public:
  // `kind` is "models" or "datasets".
  HubCache(const std::filesystem::path& root, std::string_view kind,
           std::string_view name);

  std::filesystem::path SnapshotFolder(std::string_view commit) const;
  std::filesystem::path BlobPath(std::string_view etag) const;
  std::filesystem::path LockPath(std::string_view etag) const;

  // Makes a blob appear in a snapshot. Hold the blob's lock.
  absl::Status Link(std::string_view commit, std::string_view file,
                    std::string_view etag) const;

  // What follows only saves work. Writing it may fail in silence, so that a
  // read-only cache works.

  // Tells backup programs to leave the whole cache out.
  void Tag() const;

  // Returns "" for a revision that is not known.
  std::string ReadRef(std::string_view revision) const;
  void WriteRef(std::string_view revision, std::string_view commit) const;

  bool IsMarkedAbsent(std::string_view commit, std::string_view file) const;
  void MarkAbsent(std::string_view commit, std::string_view file) const;

  std::optional<std::set<std::string>> ReadListing(
      std::string_view commit) const;
  void WriteListing(std::string_view commit,
                    const std::set<std::string>& files) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace temper::io

#endif  // TEMPER_IO_HUB_CACHE_H_
