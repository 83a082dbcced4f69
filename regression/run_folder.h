// Reads what the trainer left in an output folder.

#ifndef TEMPER_REGRESSION_RUN_FOLDER_H_
#define TEMPER_REGRESSION_RUN_FOLDER_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "regression/results.h"

namespace temper::regression {

// Where a folder holds the standard output of `trainer generate`.
inline constexpr std::string_view kGenerationsFile = "generations.jsonl";

// Calls `visit` for each number in the folder's metrics.jsonl, in rising order
// of steps. Null is NaN. Returns whether the last line was cut short, as a
// crash can leave it, and so left out.
absl::StatusOr<bool> ForEachMetric(
    const std::filesystem::path& folder,
    absl::FunctionRef<void(int64_t step, const std::string& name, double value)>
        visit);

// Whether `folder` has a metrics.jsonl or a kGenerationsFile.
bool IsRunFolder(const std::filesystem::path& folder);

// Reads a golden file, or a run folder, which is taken to come from this
// machine. With `checksum`, a folder's exported tensors are hashed if it has
// any: their names, types, shapes and bytes, however they are split into files.
absl::StatusOr<Results> ReadResults(const std::filesystem::path& path,
                                    bool checksum);

}  // namespace temper::regression

#endif  // TEMPER_REGRESSION_RUN_FOLDER_H_
