// The settings that determine a run's result. Ranks compare records with each
// other, and a resumed run compares its own with its checkpoint's. A record
// holds no paths.

#ifndef TEMPER_CHECKPOINT_RECORD_H_
#define TEMPER_CHECKPOINT_RECORD_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "base/status.h"
#include "io/json.h"

namespace temper::checkpoint {

// The version of checkpoints and of finished.json.
inline constexpr int kRecordVersion = 1;

// The setting that holds a WeightsDigest. Records of Temper 0.1.0 lack it.
inline constexpr char kWeightsDigestKey[] =
    "a weights file of the model or its adapter";

// Present in `resolved` if the run trained on conversations.
inline constexpr char kConversationsKey[] = "has_conversations";

// In `resolved`: the best evaluated step so far, and the step whose weights are
// a finished run's result, if that is not its last.
inline constexpr char kBestStepKey[] = "best_step";
inline constexpr char kResultStepKey[] = "result_step";

struct RunRecord {
  using Facts = std::map<std::string, std::string>;

  // Refuses a later version, and anything malformed.
  static absl::StatusOr<RunRecord> FromJson(const io::Json& json);
  io::Json ToJson() const;

  // Refuses, naming each difference, unless this run continues `earlier`.
  // Settings that `earlier` lacks are ignored, as an older release wrote it.
  absl::Status CheckContinues(const RunRecord& earlier) const;

  // The steps done, and those of the whole run.
  int64_t step = 0;
  int64_t steps = 0;
  // Whether the learning rate of a step depends on `steps`.
  bool fixed_length = false;
  // Settings by dotted key, and fingerprints of the model and of the data.
  Facts settings;
  // Values chosen when the run began, which a resumed run reuses.
  Facts resolved;
};

// Returns the hash under which a setting records the content of files.
std::string ContentFact(std::string_view content);

}  // namespace temper::checkpoint

#endif  // TEMPER_CHECKPOINT_RECORD_H_
