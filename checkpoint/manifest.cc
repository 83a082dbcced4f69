#include "checkpoint/manifest.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/crc/crc32c.h"
#include "io/file.h"
#include "io/links.h"
#include "io/mapped_file.h"
#include "nlohmann/json.hpp"

namespace temper::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kUnreadable = -1;

struct Checksum {
  int64_t bytes = 0;
  int64_t crc32c = 0;
};

Checksum ChecksumOf(const fs::path& path) {
  constexpr size_t kChunkBytes = size_t{8} << 20;
  const auto file = io::MappedFile::Open(path);
  if (!file.ok()) return {kUnreadable};
  const std::string_view bytes = (*file)->bytes();
  absl::crc32c_t crc{0};
  for (size_t at = 0; at < bytes.size(); at += kChunkBytes) {
    crc = absl::ExtendCrc32c(crc, bytes.substr(at, kChunkBytes));
    (*file)->ReleasePages(bytes.substr(at, kChunkBytes));
  }
  return {std::ssize(bytes), static_cast<uint32_t>(crc)};
}

absl::StatusOr<std::vector<Checksum>> ChecksumsOf(
    const fs::path& folder, const std::vector<std::string>& names,
    distributed::Group& group) {
  std::vector<int64_t> table(2 * names.size());
  for (size_t i = group.rank(); i < names.size(); i += group.size()) {
    const Checksum checksum = ChecksumOf(folder / names[i]);
    table[2 * i] = checksum.bytes;
    table[2 * i + 1] = checksum.crc32c;
  }
  ABSL_RETURN_IF_ERROR(group.Sum(absl::MakeSpan(table)));
  std::vector<Checksum> checksums(names.size());
  for (size_t i = 0; i < names.size(); ++i)
    checksums[i] = {table[2 * i], table[2 * i + 1]};
  return checksums;
}

absl::Status CheckFile(const io::Json& listed, const Checksum& found) {
  ABSL_ASSIGN_OR_RETURN(const int64_t bytes, io::Get<int64_t>(listed, "bytes"));
  ABSL_ASSIGN_OR_RETURN(const int64_t crc32c,
                        io::Get<int64_t>(listed, "crc32c"));
  if (found.bytes == kUnreadable) return Refuse("it is missing or unreadable.");
  if (found.bytes != bytes) {
    return Refuse("it has %d bytes instead of %d.", found.bytes, bytes);
  }
  if (found.crc32c != crc32c) return Refuse("its checksum does not match.");
  return absl::OkStatus();
}

// Resuming reads the metrics and every tensor file, so all must be listed.
absl::Status CheckAllListed(const fs::path& folder, const io::Json& files) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<fs::path> paths,
                        io::ListFolder(folder));
  for (const fs::path& path : paths) {
    const std::string name = path.filename();
    if ((name == kMetricsFile || path.extension() == ".safetensors") &&
        !files.contains(name)) {
      return absl::AlreadyExistsError(
          name + " is not one of the checkpoint's files. Move it away.");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<RunRecord> Verify(const fs::path& folder,
                                 distributed::Group& group) {
  ABSL_RETURN_IF_ERROR(io::CheckLinks(folder, {std::string(kManifestFile)}));
  ABSL_ASSIGN_OR_RETURN(const io::Json json,
                        io::ReadJsonFile(folder / kManifestFile));
  ABSL_ASSIGN_OR_RETURN(RunRecord record, RunRecord::FromJson(json));
  ABSL_ASSIGN_OR_RETURN(const io::Json* files, io::GetObject(json, "files"));
  std::vector<std::string> names;
  for (const auto& item : files->items()) {
    if (item.key().find('/') != std::string::npos) {
      return Refuse("it lists %s, which is outside its folder.", item.key());
    }
    names.push_back(item.key());
  }
  ABSL_RETURN_IF_ERROR(io::CheckLinks(folder, names));
  ABSL_RETURN_IF_ERROR(CheckAllListed(folder, *files));
  ABSL_ASSIGN_OR_RETURN(const std::vector<Checksum> found,
                        ChecksumsOf(folder, names, group));
  for (size_t i = 0; i < names.size(); ++i) {
    ABSL_RETURN_IF_ERROR(
        At(names[i], CheckFile(files->at(names[i]), found[i])));
  }
  // The manifest has no checksum, so its step is checked against the metrics.
  ABSL_ASSIGN_OR_RETURN(const std::string metrics,
                        io::ReadFile(folder / kMetricsFile));
  if (const auto done = StepsIn(metrics); done != record.step) {
    return Refuse("%s says step %d, but %s has %d.", kManifestFile, record.step,
                  kMetricsFile, done);
  }
  return record;
}

}  // namespace

absl::Status WriteManifest(const fs::path& folder, const RunRecord& record,
                           distributed::Group& group) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<fs::path> paths,
                        io::ListFolder(folder));
  std::vector<std::string> names;
  for (const fs::path& path : paths) {
    if (io::IsFile(path)) names.push_back(path.filename());
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<Checksum> found,
                        ChecksumsOf(folder, names, group));
  if (group.rank() != 0) return absl::OkStatus();
  io::Json json = record.ToJson();
  for (size_t i = 0; i < names.size(); ++i) {
    if (found[i].bytes == kUnreadable) {
      return absl::DataLossError((folder / names[i]).string() +
                                 " cannot be read back.");
    }
    json["files"][names[i]] = {{"bytes", found[i].bytes},
                               {"crc32c", found[i].crc32c}};
  }
  return io::WriteJsonFile(folder / kManifestFile, json);
}

absl::StatusOr<RunRecord> VerifyCheckpoint(const fs::path& folder,
                                           distributed::Group& group) {
  absl::StatusOr<RunRecord> record = Verify(folder, group);
  const char* verdict =
      MayBeWhole(record.status()) ? "" : " is not a whole checkpoint";
  ABSL_RETURN_IF_ERROR(At(folder.string() + verdict, record.status()));
  return record;
}

bool MayBeWhole(const absl::Status& refusal) {
  return absl::IsUnimplemented(refusal) || absl::IsPermissionDenied(refusal) ||
         absl::IsAlreadyExists(refusal);
}

absl::Status VerifyIfCheckpoint(const fs::path& folder,
                                distributed::Group& group) {
  if (!io::IsFile(folder / kManifestFile)) return absl::OkStatus();
  return VerifyCheckpoint(folder, group).status();
}

}  // namespace temper::checkpoint
