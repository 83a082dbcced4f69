#include "checkpoint/saver.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "io/mapped_file.h"

namespace temper::checkpoint {

absl::Status Saver::Check(bool weights) const {
  absl::Status status =
      lost_folder_ ? absl::OkStatus() : folder_.CheckStillOwned();
  if (weights) status.Update(io::CheckMappedFiles());
  return model_.rank.ShareError(status);
}

// Saving a full model copies its frozen tensors from the base model's files.
absl::Status Saver::CheckSave() const {
  const auto has_frozen = [](const auto& unit) { return !unit.frozen.empty(); };
  return Check(!model_.tuning.adapter &&
               std::ranges::any_of(model_.shards.units(), has_frozen));
}

// Only the leader has the digest, and only the leader writes the record.
RunRecord Saver::WithDigest(RunRecord record) const {
  if (digest_) record.settings[kWeightsDigestKey] = ContentFact(digest_->Get());
  return record;
}

absl::Status Saver::Save(const RunState& state) {
  const RunRecord record = WithDigest(state.record);
  std::filesystem::path path = CheckpointPath(folder_.path(), record.step);
  if (lost_folder_) {
    ABSL_ASSIGN_OR_RETURN(path, folder_.RescuePath());
  }
  ABSL_RETURN_IF_ERROR(
      SaveCheckpoint(model_, {record, state.metrics, state.references}, path,
                     config_.save_ckpt_as_hf, [this] { return CheckSave(); }));
  last_ = Checkpoint{path, record};
  last_time_ = Clock::now();
  return lost_folder_ ? absl::OkStatus()
                      : folder_.RemoveOldCheckpoints(record.step, kept_step_);
}

absl::Status Saver::SaveIfDue(const RunState& state, int64_t steps_per_epoch) {
  const RunRecord& record = state.record;
  const std::optional<int64_t> interval = config_.SaveInterval(steps_per_epoch);
  if (record.step == kept_step_ || (interval && record.step % *interval == 0)) {
    return Save(state);
  }
  // Clocks differ between ranks, so the leader decides.
  const std::chrono::duration<double, std::ratio<60>> limit(
      config_.save_minutes.value_or(0));
  const bool old = limit.count() > 0 && Clock::now() - last_time_ >= limit;
  ABSL_ASSIGN_OR_RETURN(const std::string due,
                        model_.rank.Broadcast(old ? "yes" : ""));
  return due.empty() || record.step == record.steps ? absl::OkStatus()
                                                    : Save(state);
}

absl::Status Saver::WriteResult(const RunRecord& record) const {
  ABSL_RETURN_IF_ERROR(CheckSave());
  ABSL_RETURN_IF_ERROR(folder_.MakeRoomForResult());
  ABSL_RETURN_IF_ERROR(Export(model_, folder_.path(), ExportKind::kResult));
  const RunRecord complete = WithDigest(record);
  ABSL_RETURN_IF_ERROR(CheckSave());
  return folder_.MarkFinished(complete);
}

absl::Status Saver::Stop(const absl::Status& cause, const RunState& state) {
  lost_folder_ = !Check(/*weights=*/false).ok();
  absl::Status saved;
  if (state.record.step > (last_ && !lost_folder_ ? last_->record.step : 0)) {
    saved = Save(state);
    // A rank that exited now would abort the leader before it finishes saving.
    if (saved.ok()) saved = model_.rank.world().Barrier();
  }
  if (saved == cause) return cause;
  const std::string why =
      absl::IsCancelled(cause) ? "" : absl::StrCat(cause.message(), "\n");
  if (!saved.ok()) return {saved.code(), absl::StrCat(why, saved.message())};
  if (!last_) {
    return {cause.code(), why + "Stopped before the first step had finished."};
  }
  const std::string checkpoint = last_->folder.string();
  const bool in_place =
      last_->folder == CheckpointPath(folder_.path(), last_->record.step);
  return {
      cause.code(),
      absl::StrFormat(
          "%sStopped after step %d of %d, which %s holds. To go on, run the "
          "same command with output_dir=%s resume_from_checkpoint=%s.",
          why, last_->record.step, state.record.steps, checkpoint,
          lost_folder_ ? "NEW_FOLDER" : folder_.path().string(),
          in_place ? "auto" : checkpoint)};
}

}  // namespace temper::checkpoint
