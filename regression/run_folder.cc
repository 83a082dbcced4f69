#include "regression/run_folder.h"

#include <limits>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/hash.h"
#include "io/file.h"
#include "io/json.h"
#include "io/safetensors.h"
#include "io/text_file.h"
#include "nlohmann/json.hpp"
#include "regression/machine.h"

namespace temper::regression {
namespace {

constexpr std::string_view kMetricsFile = "metrics.jsonl";

double NumberOrNan(const io::Json& value) {
  return value.is_number() ? value.get<double>()
                           : std::numeric_limits<double>::quiet_NaN();
}

absl::Status ReadGeneration(const io::Json& row, int64_t id, Record& record) {
  ABSL_ASSIGN_OR_RETURN(record[kGeneratedText].texts[id],
                        io::Get<std::string>(row, kGeneratedText));
  for (const char* name : {kGeneratedTokens, kLogprobs}) {
    ABSL_ASSIGN_OR_RETURN(const io::Json* items, io::GetArray(row, name));
    std::vector<double>& list = record[name].lists[id];
    for (const io::Json& item : *items) list.push_back(NumberOrNan(item));
  }
  if (io::Find(row, kRoutingIndices) == nullptr) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const io::Json* tokens,
                        io::GetArray(row, kRoutingIndices));
  std::map<int64_t, TokenRouting>& routes = record[kRoutingIndices].routes[id];
  for (const io::Json& layers : *tokens) {
    TokenRouting& own = routes[std::ssize(routes)];
    for (const io::Json& layer : layers) {
      ABSL_ASSIGN_OR_RETURN(
          own.emplace_back(),
          io::Get<std::vector<int64_t>>(io::Json{{kRoutingIndices, layer}},
                                        kRoutingIndices));
      std::ranges::sort(own.back());
    }
  }
  return absl::OkStatus();
}

absl::Status ReadGenerations(const std::filesystem::path& path,
                             Record& record) {
  ABSL_ASSIGN_OR_RETURN(io::LineReader reader, io::LineReader::Open(path));
  int64_t id = 0;
  for (std::string line; reader.Next(line);) {
    if (absl::StripAsciiWhitespace(line).empty()) continue;
    ABSL_ASSIGN_OR_RETURN(
        const io::Json row,
        io::ParseJson(line, path.string(), reader.line_number()));
    ABSL_RETURN_IF_ERROR(At(reader.Where(), ReadGeneration(row, id++, record)));
  }
  return reader.status();
}

absl::Status AddChecksum(const std::filesystem::path& folder, Record& record) {
  ABSL_ASSIGN_OR_RETURN(const auto paths, io::ListFolder(folder));
  io::TensorFiles::Map tensors;
  for (const std::filesystem::path& path : paths) {
    if (path.extension() != ".safetensors") continue;
    ABSL_ASSIGN_OR_RETURN(const auto file, io::TensorFiles::Open(path));
    tensors.insert(file.tensors().begin(), file.tensors().end());
  }
  if (tensors.empty()) return absl::OkStatus();
  Hasher hasher;
  for (const auto& [name, tensor] : tensors) {
    hasher.Add(absl::StrCat(name, " ", io::DtypeName(tensor.dtype), " ",
                            absl::StrJoin(tensor.shape, ","), "\n"));
    hasher.Add(tensor.bytes);
    tensor.ReleasePages();
  }
  record[kWeightsChecksum].texts[0] = hasher.HexDigest();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> ForEachMetric(
    const std::filesystem::path& folder,
    absl::FunctionRef<void(int64_t, const std::string&, double)> visit) {
  const std::filesystem::path path = folder / kMetricsFile;
  ABSL_ASSIGN_OR_RETURN(io::LineReader reader, io::LineReader::Open(path));
  absl::Status cut_short;
  int64_t previous = -1;
  for (std::string line; reader.Next(line);) {
    absl::StripAsciiWhitespace(&line);
    if (line.empty()) continue;
    ABSL_RETURN_IF_ERROR(cut_short);
    // Python's spellings, for logs that went through its json module.
    absl::StrReplaceAll({{": NaN", ": null"},
                         {": Infinity", ": null"},
                         {": -Infinity", ": null"}},
                        &line);
    const auto row = io::ParseJson(line, path.string(), reader.line_number());
    if (!row.ok()) {
      if (!line.starts_with('{') || line.ends_with('}')) return row.status();
      cut_short = row.status();
      continue;
    }
    const auto step = io::Get<int64_t>(*row, "step");
    if (!step.ok()) return At(reader.Where(), step.status());
    if (*step <= previous) {
      return Refuse(
          "%s: found step %d after step %d, but steps rise. Is this two "
          "logs in one file?",
          reader.Where(), *step, previous);
    }
    previous = *step;
    for (const auto& [name, value] : row->items()) {
      if (name == "step" || !(value.is_number() || value.is_null())) continue;
      visit(*step, name, NumberOrNan(value));
    }
  }
  ABSL_RETURN_IF_ERROR(reader.status());
  return !cut_short.ok();
}

bool IsRunFolder(const std::filesystem::path& folder) {
  return io::IsFile(folder / kMetricsFile) ||
         io::IsFile(folder / kGenerationsFile);
}

absl::StatusOr<Results> ReadResults(const std::filesystem::path& path,
                                    bool checksum) {
  if (!io::IsFolder(path)) return ReadGoldenFile(path);
  if (!IsRunFolder(path)) {
    if (io::IsFile(path / kGoldenFile)) {
      return ReadGoldenFile(path / kGoldenFile);
    }
    return Refuse("%s: found no %s, %s or %s. Name a run's output_dir.",
                  path.string(), kMetricsFile, kGenerationsFile, kGoldenFile);
  }
  Results results{.platform = ThisPlatform()};
  if (!io::IsFile(path / kMetricsFile)) {
    results.inference = true;
    ABSL_RETURN_IF_ERROR(
        ReadGenerations(path / kGenerationsFile, results.metrics));
    return results;
  }
  // A line that was cut short is a missing step, which a comparison reports.
  ABSL_RETURN_IF_ERROR(
      ForEachMetric(path, [&](int64_t step, const std::string& name,
                              double value) {
        results.metrics[name].steps[step] = value;
      }).status());
  if (checksum) {
    ABSL_RETURN_IF_ERROR(AddChecksum(path, results.metrics));
  }
  return results;
}

}  // namespace temper::regression
