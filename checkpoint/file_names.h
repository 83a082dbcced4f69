// The files of a run's folder that are Temper's own.

#ifndef TEMPER_CHECKPOINT_FILE_NAMES_H_
#define TEMPER_CHECKPOINT_FILE_NAMES_H_

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace temper::checkpoint {

inline constexpr std::string_view kRunConfigFile = "run.yaml";
// How a run.yaml that Temper wrote begins.
inline constexpr std::string_view kRunConfigStart = "# To repeat this run: ";
// How its second line begins, which gives the memory that the run was to need.
inline constexpr std::string_view kMemoryComment = "# Memory: about ";
// Written last, once the result is whole.
inline constexpr std::string_view kFinishedFile = "finished.json";
inline constexpr std::string_view kMetricsFile = "metrics.jsonl";
inline constexpr std::string_view kTensorBoardFolder = "tensorboard";
inline constexpr std::string_view kSamplesFile = "sample_answers.jsonl";
// In each checkpoint.
inline constexpr std::string_view kManifestFile = "checkpoint.json";

// How metrics.jsonl begins if the model was evaluated before step 1.
inline constexpr std::string_view kStepZero = "{\"step\": 0";

// Returns the steps that the text of a metrics.jsonl has.
inline int64_t StepsIn(std::string_view metrics) {
  return std::ranges::count(metrics, '\n') -
         (metrics.starts_with(kStepZero) ? 1 : 0);
}

}  // namespace temper::checkpoint

#endif  // TEMPER_CHECKPOINT_FILE_NAMES_H_
