// A few of a run's answers, in a file of bounded size, for people and the
// report.

#ifndef TEMPER_TRAIN_SAMPLE_LOG_H_
#define TEMPER_TRAIN_SAMPLE_LOG_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "base/status.h"
#include "data/question.h"
#include "inference/scorers/scorer.h"
#include "nlohmann/json.hpp"

namespace temper::train {

// Returns a line of `predictions`. `scores` has one for each of `names`.
io::Json DescribeAnswer(const data::Question& question,
                        const std::string& answer,
                        absl::Span<const std::string> names,
                        absl::Span<const inference::Score> scores);

// Each line is such an answer, with its `step`, and a `kind` of "eval" or
// "train".
class SampleLog {
 public:
  static constexpr size_t kMostAnswers = 8;

  // Keeps what the folder's file has up to `step`, where a run resumes.
  static absl::StatusOr<SampleLog> Open(const std::filesystem::path& folder,
                                        int64_t step);

  // Records the first kMostAnswers, with long texts cut. Of each kind, steps
  // are thinned out as they come. The first, the latest and `spared` stay.
  absl::Status Add(std::string_view kind, int64_t step,
                   absl::Span<const io::Json> answers, int64_t spared = 0);

 private:
  absl::Status Write() const;

  // Empty if the folder has another file of that name.
  std::filesystem::path path_;
  // By kind and step.
  std::map<std::string, std::map<int64_t, std::string>> lines_;
};

}  // namespace temper::train

#endif  // TEMPER_TRAIN_SAMPLE_LOG_H_
