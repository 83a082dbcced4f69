#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "io/json.h"
#include "io/safetensors.h"
#include "nlohmann/json.hpp"

namespace temper::io {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<int64_t> SizeOf(const TensorSpec& spec) {
  absl::StatusOr<int64_t> size = TensorBytes(spec.dtype, spec.shape);
  if (!size.ok()) return At("tensor '" + spec.name + "'", size.status());
  return size;
}

// Returns all that comes before the data, padded to a multiple of eight bytes.
std::string EncodeHeader(const std::vector<std::string>& entries) {
  std::string text = absl::StrCat("{", absl::StrJoin(entries, ","), "}");
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const uint64_t size = text.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + text;
}

struct ShardPlan {
  std::vector<std::vector<TensorSpec>> shards{1};
  int64_t total_bytes = 0;
};

// A tensor above the limit gets a shard of its own.
absl::StatusOr<ShardPlan> PlanShards(const std::vector<TensorSpec>& specs,
                                     int64_t max_shard_bytes) {
  ShardPlan plan;
  int64_t in_shard = 0;
  for (const TensorSpec& spec : specs) {
    ABSL_ASSIGN_OR_RETURN(const int64_t size, SizeOf(spec));
    if (in_shard > 0 && size > max_shard_bytes - in_shard) {
      plan.shards.emplace_back();
      in_shard = 0;
    }
    plan.shards.back().push_back(spec);
    in_shard += size;
    plan.total_bytes += size;
  }
  return plan;
}

std::string ShardName(size_t index, size_t count) {
  if (count == 1) return std::string(kWeightsFile);
  return absl::StrFormat("model-%05d-of-%05d.safetensors", index + 1, count);
}

bool IsWeightsName(std::string_view name) {
  return name == kWeightsFile || name == kWeightsIndexFile ||
         (name.starts_with("model-") && name.ends_with(".safetensors") &&
          name.find("-of-") != std::string_view::npos);
}

std::string EncodeIndex(const ShardPlan& plan) {
  std::map<std::string, std::string> sorted;
  for (size_t i = 0; i < plan.shards.size(); ++i) {
    for (const TensorSpec& spec : plan.shards[i]) {
      sorted[spec.name] = ShardName(i, plan.shards.size());
    }
  }
  Json index;
  index["metadata"]["total_size"] = plan.total_bytes;
  index["weight_map"] = sorted;
  return DumpJson(index, 2) + '\n';
}

}  // namespace

absl::StatusOr<TensorWriter> TensorWriter::Create(
    const fs::path& path, const std::vector<TensorSpec>& specs,
    const TensorMetadata& metadata) {
  TensorWriter writer;
  ABSL_RETURN_IF_ERROR(writer.AddFile(path, specs, metadata));
  return writer;
}

absl::StatusOr<TensorWriter> TensorWriter::CreateSharded(
    const fs::path& folder, const std::vector<TensorSpec>& specs,
    int64_t max_shard_bytes, const TensorMetadata& metadata) {
  ABSL_ASSIGN_OR_RETURN(const ShardPlan plan,
                        PlanShards(specs, max_shard_bytes));
  ABSL_RETURN_IF_ERROR(MakeFolders(folder));
  TensorWriter writer;
  ABSL_ASSIGN_OR_RETURN(writer.superseded_, ListFolder(folder));
  std::erase_if(writer.superseded_, [](const fs::path& path) {
    return !IsWeightsName(path.filename().native());
  });
  for (size_t i = 0; i < plan.shards.size(); ++i) {
    const fs::path path = folder / ShardName(i, plan.shards.size());
    ABSL_RETURN_IF_ERROR(writer.AddFile(path, plan.shards[i], metadata));
    std::erase(writer.superseded_, path);
  }
  if (plan.shards.size() > 1) {
    const fs::path path = folder / kWeightsIndexFile;
    ABSL_ASSIGN_OR_RETURN(AtomicFile index, AtomicFile::Create(path));
    ABSL_RETURN_IF_ERROR(index.Append(EncodeIndex(plan)));
    writer.files_.push_back(std::move(index));
    std::erase(writer.superseded_, path);
    writer.index_ = path;
  }
  return writer;
}

absl::Status TensorWriter::AddFile(const fs::path& path,
                                   std::vector<TensorSpec> specs,
                                   const TensorMetadata& metadata) {
  // The format allows no padding, so wider types go first to stay aligned.
  std::ranges::sort(specs, [](const TensorSpec& a, const TensorSpec& b) {
    return std::tie(b.dtype, a.name) < std::tie(a.dtype, b.name);
  });
  std::vector<std::string> entries;
  if (!metadata.empty()) {
    entries.push_back("\"__metadata__\":" + DumpJson(metadata));
  }
  std::vector<int64_t> offsets = {0};
  for (const TensorSpec& spec : specs) {
    ABSL_ASSIGN_OR_RETURN(const int64_t size, SizeOf(spec));
    entries.push_back(absl::StrFormat(
        R"(%s:{"dtype":"%s","shape":[%s],"data_offsets":[%d,%d]})",
        DumpJson(spec.name), DtypeName(spec.dtype),
        absl::StrJoin(spec.shape, ","), offsets.back(), offsets.back() + size));
    offsets.push_back(offsets.back() + size);
  }
  const std::string header = EncodeHeader(entries);
  const int64_t start = std::ssize(header);
  for (size_t i = 0; i < specs.size(); ++i) {
    const std::string& name = specs[i].name;
    const Slot slot = {files_.size(), start + offsets[i],
                       start + offsets[i + 1]};
    if (name == "__metadata__" || !slots_.emplace(name, slot).second) {
      return absl::InternalError(absl::StrCat(
          path.string(), ": the tensor name '", name, "' is taken."));
    }
  }
  ABSL_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(path));
  ABSL_RETURN_IF_ERROR(file.Append(header));
  files_.push_back(std::move(file));
  return absl::OkStatus();
}

absl::Status TensorWriter::Write(std::string_view name,
                                 std::string_view bytes) {
  const auto found = slots_.find(name);
  if (found == slots_.end()) {
    return absl::InternalError(
        absl::StrCat("tensor '", name, "' was not declared."));
  }
  Slot& slot = found->second;
  if (std::ssize(bytes) > slot.end - slot.next) {
    return absl::InternalError(
        absl::StrFormat("tensor '%s' has room for %d more bytes, not %d.", name,
                        slot.end - slot.next, bytes.size()));
  }
  ABSL_RETURN_IF_ERROR(files_[slot.file].WriteAt(slot.next, bytes));
  slot.next += std::ssize(bytes);
  return absl::OkStatus();
}

absl::Status TensorWriter::Commit() {
  for (const auto& [name, slot] : slots_) {
    if (slot.next != slot.end) {
      return absl::InternalError(absl::StrFormat("tensor '%s' lacks %d bytes.",
                                                 name, slot.end - slot.next));
    }
  }
  // Were an old index to stay, a crash could leave it over a mix of old and new
  // shards, which would load without complaint.
  if (!index_.empty()) {
    ABSL_RETURN_IF_ERROR(Remove(index_));
  }
  for (AtomicFile& file : files_) ABSL_RETURN_IF_ERROR(file.Commit());
  for (const fs::path& path : superseded_) ABSL_RETURN_IF_ERROR(Remove(path));
  return absl::OkStatus();
}

}  // namespace temper::io
