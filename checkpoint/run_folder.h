// Locks and manages a run's `output_dir`. Every method is collective unless it
// says otherwise.

#ifndef TEMPER_CHECKPOINT_RUN_FOLDER_H_
#define TEMPER_CHECKPOINT_RUN_FOLDER_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/file_names.h"
#include "checkpoint/record.h"
#include "io/file.h"
#include "runtime/rank.h"

namespace temper::checkpoint {

// Whether a finished run or a merge may have written a file of this name.
bool IsResultFile(const std::string& name);

// Returns the record of a finished run or a checkpoint, or else an empty one.
RunRecord RecordOf(const std::filesystem::path& folder);

// Whether `adapter` comes with the record of a run that had a 4-bit base.
bool TrainedOnFourBits(const std::filesystem::path& adapter);

// Returns a warning if TrainedOnFourBits. Call it when the base is unquantised.
std::string WarningOfFourBits(const std::filesystem::path& adapter);

// Returns the steps of the checkpoints in `run`, whole or not, newest first.
absl::StatusOr<std::vector<int64_t>> CheckpointSteps(
    const std::filesystem::path& run);

std::filesystem::path CheckpointPath(const std::filesystem::path& run,
                                     int64_t step);

struct Checkpoint {
  std::filesystem::path folder;
  RunRecord record;
};

class RunFolder {
 public:
  // Locks the folder, checks that all ranks see it, and decides where the run
  // starts. Refuses to overwrite a result or a checkpoint unasked. Changes
  // nothing that the folder holds.
  static absl::StatusOr<std::unique_ptr<RunFolder>> Open(
      const runtime::Rank& rank, const OutputConfig& config);

  // Removes a folder that Open made, if the run never began.
  ~RunFolder();

  const std::filesystem::path& path() const { return path_; }

  // What to resume from, if anything.
  const std::optional<Checkpoint>& start() const { return start_; }
  // Set if `auto` found the run finished.
  const std::optional<RunRecord>& finished() const { return finished_; }

  // Refuses if `input`, a folder that the run reads, is one that Begin clears.
  absl::Status CheckKeeps(const std::filesystem::path& input) const;

  // Returns the bytes that will be free once Begin has cleared the folder, if
  // the file system reports them. Not collective.
  std::optional<int64_t> FreeBytes() const;

  // On the leader, fails if the folder has been removed or moved since Open.
  // Its path may then belong to another run. Not collective.
  absl::Status CheckStillOwned() const;

  // Returns a new path beside the folder, to save to if the folder is lost.
  absl::StatusOr<std::filesystem::path> RescuePath() const;

  // Removes only those files of an earlier run that this run replaces. A
  // finished run that is being extended keeps its result until
  // MakeRoomForResult.
  absl::Status Begin(std::string_view run_config);

  // Removes an extended run's old result, just before the new one is written.
  absl::Status MakeRoomForResult() const;

  // Applies `save_total_limit`, once the checkpoint of `step` is whole. That of
  // `spared` stays, and counts towards the limit.
  absl::Status RemoveOldCheckpoints(int64_t step, int64_t spared) const;

  // Makes sure that the folder has the checkpoint of `step`, an earlier one of
  // the run that start() is from. Copies it if that run was elsewhere.
  absl::Status BringCheckpoint(int64_t step) const;

  absl::Status MarkFinished(const RunRecord& record) const;

 private:
  RunFolder(const runtime::Rank& rank, OutputConfig config,
            std::filesystem::path path);

  absl::Status Lock();
  absl::Status CheckShared() const;
  absl::Status ChooseStart();
  absl::Status FindNewestCheckpoint();
  absl::Status RefuseUsed() const;
  absl::Status RemoveResultFiles() const;
  bool ResumesInPlace() const;
  bool RemovesCheckpoints() const;

  const runtime::Rank& rank_;
  const OutputConfig config_;
  const std::filesystem::path path_;
  std::optional<io::FileLock> lock_;
  bool remove_at_end_ = false;
  std::optional<Checkpoint> start_;
  std::optional<RunRecord> finished_;
};

}  // namespace temper::checkpoint

#endif  // TEMPER_CHECKPOINT_RUN_FOLDER_H_
