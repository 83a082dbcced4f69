// Decides when and where a run saves, and makes sure that it still may.

#ifndef TEMPER_CHECKPOINT_SAVER_H_
#define TEMPER_CHECKPOINT_SAVER_H_

#include <chrono>
#include <filesystem>
#include <optional>

#include "base/status.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/run_folder.h"
#include "checkpoint/weights_digest.h"

namespace temper::checkpoint {

// Every method is collective. What the constructor is given must outlive it.
class Saver {
 public:
  // `digest` is that of the initial weights, and is null except on the leader.
  Saver(const TrainState& model, const RunFolder& folder,
        const OutputConfig& config, const WeightsDigest* digest)
      : model_(model), folder_(folder), config_(config), digest_(digest) {}

  // Returns a shared error if the run has lost its folder, or if a mapped
  // weights file has changed. Call it before trusting what was computed.
  absl::Status CheckFiles() const { return Check(/*weights=*/true); }

  // From now on, the checkpoint of `step` is spared from `save_total_limit`,
  // and SaveIfDue writes it if the run is at that step.
  void Keep(int64_t step) { kept_step_ = step; }

  // Call it after each step.
  absl::Status SaveIfDue(const RunState& state, int64_t steps_per_epoch);

  // Writes the result, and marks the run as finished.
  absl::Status WriteResult(const RunRecord& record) const;

  // Saves the last finished step unless that is done, and returns `cause` with
  // how to resume. A run that has lost its folder saves beside it.
  absl::Status Stop(const absl::Status& cause, const RunState& state);

 private:
  using Clock = std::chrono::steady_clock;

  absl::Status Check(bool weights) const;
  absl::Status CheckSave() const;
  RunRecord WithDigest(RunRecord record) const;
  absl::Status Save(const RunState& state);

  const TrainState& model_;
  const RunFolder& folder_;
  const OutputConfig& config_;
  const WeightsDigest* const digest_;
  std::optional<Checkpoint> last_ = folder_.start();
  Clock::time_point last_time_ = Clock::now();
  bool lost_folder_ = false;
  int64_t kept_step_ = 0;
};

}  // namespace temper::checkpoint

#endif  // TEMPER_CHECKPOINT_SAVER_H_
