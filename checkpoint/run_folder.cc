#include "checkpoint/run_folder.h"

#include <algorithm>
#include <functional>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "checkpoint/manifest.h"
#include "nlohmann/json.hpp"
#include "tokenizer/tokenizer.h"

namespace temper::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCheckpointPrefix = "checkpoint-";

std::optional<int64_t> CheckpointStep(const fs::path& path) {
  const std::string name = path.filename();
  std::string_view rest = name;
  int64_t step = 0;
  if (absl::ConsumePrefix(&rest, kCheckpointPrefix) &&
      absl::SimpleAtoi(rest, &step)) {
    return step;
  }
  return std::nullopt;
}

// Files of the same names may be another program's, or the user's own.
bool HoldsOurRun(const fs::path& folder) {
  return absl::StartsWith(io::ReadFile(folder / kRunConfigFile).value_or(""),
                          kRunConfigStart);
}

bool SameFolder(const fs::path& a, const fs::path& b) {
  std::error_code absent;
  return fs::equivalent(a, b, absent);
}

// Links are not followed, since removing one frees nothing.
int64_t BytesUnder(const fs::path& path) {
  std::error_code error;
  if (fs::is_symlink(path, error)) return 0;
  const auto size = static_cast<int64_t>(fs::file_size(path, error));
  if (!error) return size;
  int64_t bytes = 0;
  for (const fs::path& entry :
       io::ListFolder(path).value_or(std::vector<fs::path>())) {
    bytes += BytesUnder(entry);
  }
  return bytes;
}

std::string UniqueName() {
  return absl::FormatTime("%Y%m%d-%H%M%E3S", absl::Now(),
                          absl::LocalTimeZone());
}

}  // namespace

bool IsResultFile(const std::string& name) {
  constexpr std::string_view kNames[] = {
      "config.json",         "generation_config.json",
      "mtp.safetensors",     "labels.json",
      "adapter_config.json", "adapter_model.safetensors",
      "model.safetensors",   "model.safetensors.index.json"};
  return std::ranges::count(kNames, name) > 0 ||
         std::ranges::count(tokenizer::TokenizerFileNames(), name) > 0 ||
         std::ranges::count(tokenizer::ProcessorFileNames(), name) > 0 ||
         (absl::StartsWith(name, "model-") &&
          absl::EndsWith(name, ".safetensors"));
}

RunRecord RecordOf(const fs::path& folder) {
  const fs::path path =
      folder /
      (io::IsFile(folder / kManifestFile) ? kManifestFile : kFinishedFile);
  return RunRecord::FromJson(io::ReadJsonFile(path).value_or(io::Json()))
      .value_or(RunRecord());
}

bool TrainedOnFourBits(const fs::path& adapter) {
  RunRecord::Facts settings = RecordOf(adapter).settings;
  return settings["quant_config.name"] == "bnb" ||
         settings["quant_config.quantization_bit"] == "4";
}

std::string WarningOfFourBits(const fs::path& adapter) {
  if (!TrainedOnFourBits(adapter)) return "";
  return absl::StrCat("warning: ", adapter.string(),
                      " was trained on 4-bit weights, and these are not. Give "
                      "that run's quant_config to use what it saw.\n");
}

absl::StatusOr<std::vector<int64_t>> CheckpointSteps(const fs::path& run) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<fs::path> entries,
                        io::ListFolder(run));
  std::vector<int64_t> steps;
  for (const fs::path& entry : entries) {
    if (const auto step = CheckpointStep(entry)) steps.push_back(*step);
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

fs::path CheckpointPath(const fs::path& run, int64_t step) {
  return run / absl::StrCat(kCheckpointPrefix, step);
}

RunFolder::RunFolder(const runtime::Rank& rank, OutputConfig config,
                     fs::path path)
    : rank_(rank), config_(std::move(config)), path_(std::move(path)) {}

RunFolder::~RunFolder() {
  if (!remove_at_end_) return;
  std::error_code ignored;
  fs::remove(path_ / ".lock", ignored);
  fs::remove(path_, ignored);
}

absl::StatusOr<std::unique_ptr<RunFolder>> RunFolder::Open(
    const runtime::Rank& rank, const OutputConfig& config) {
  if (config.output_dir == "") {
    return Refuse("output_dir is empty. Name a folder.");
  }
  // Ranks must all resume the same way, but their paths may differ.
  const std::string resume = config.resume_from_checkpoint.value_or("");
  ABSL_RETURN_IF_ERROR(rank.job().Agree(
      {{"resume_from_checkpoint",
        resume.empty() || resume == "auto" ? resume : "a folder"}}));
  ABSL_ASSIGN_OR_RETURN(const std::string name, rank.Broadcast(UniqueName()));
  std::unique_ptr<RunFolder> folder(new RunFolder(
      rank, config, config.output_dir.value_or("outputs/" + name)));
  if (rank.leads()) {
    ABSL_RETURN_IF_ERROR(folder->Lock());
  }
  ABSL_RETURN_IF_ERROR(folder->CheckShared());
  ABSL_RETURN_IF_ERROR(folder->ChooseStart());
  return folder;
}

absl::Status RunFolder::Lock() {
  const bool existed = io::IsFolder(path_);
  if (const absl::Status made = io::MakeFolders(path_); !made.ok()) {
    return Refuse("output_dir: %s", made.message());
  }
  absl::StatusOr<io::FileLock> lock = io::FileLock::TryAcquire(path_ / ".lock");
  if (absl::IsFailedPrecondition(lock.status())) {
    return Refuse(
        "output_dir: another run is writing to %s. Wait for it, or choose "
        "another folder.",
        path_.string());
  }
  ABSL_RETURN_IF_ERROR(At("output_dir", lock.status()));
  lock_.emplace(*std::move(lock));
  remove_at_end_ = !existed;
  return absl::OkStatus();
}

absl::Status RunFolder::CheckShared() const {
  if (rank_.world().size() == 1) return absl::OkStatus();
  // The name is new, so no machine can have cached that the file is absent.
  ABSL_ASSIGN_OR_RETURN(const std::string name, rank_.Broadcast(UniqueName()));
  const fs::path probe = path_ / (".shared-" + name);
  if (rank_.leads()) {
    ABSL_RETURN_IF_ERROR(io::WriteFile(probe, name));
  }
  ABSL_RETURN_IF_ERROR(rank_.world().Barrier());
  ABSL_ASSIGN_OR_RETURN(
      const std::vector<std::string> seen,
      rank_.world().AllGatherStrings(io::ReadFile(probe).value_or("")));
  if (rank_.leads()) {
    ABSL_RETURN_IF_ERROR(io::Remove(probe));
  }
  const auto blind = std::ranges::find(seen, "");
  if (blind == seen.end()) return absl::OkStatus();
  return Refuse(
      "output_dir: rank %d does not see what rank 0 writes to %s. All ranks "
      "write checkpoints, so choose a folder that the machines share.",
      blind - seen.begin(), path_.string());
}

bool RunFolder::ResumesInPlace() const {
  return start_ && SameFolder(start_->folder / "..", path_);
}

bool RunFolder::RemovesCheckpoints() const {
  return config_.overwrite_output_dir && !ResumesInPlace();
}

absl::Status RunFolder::FindNewestCheckpoint() {
  ABSL_ASSIGN_OR_RETURN(const std::vector<int64_t> steps,
                        CheckpointSteps(path_));
  for (const int64_t step : steps) {
    const auto record =
        VerifyCheckpoint(CheckpointPath(path_, step), rank_.world());
    if (record.ok()) {
      start_ = {CheckpointPath(path_, step), *record};
      return absl::OkStatus();
    }
    // Skipping an undamaged checkpoint would later overwrite it.
    if (MayBeWhole(record.status())) return record.status();
    rank_.Say(absl::StrCat("warning: skipping it because ",
                           record.status().message()));
  }
  return absl::OkStatus();
}

absl::Status RunFolder::ChooseStart() {
  const std::string resume = config_.resume_from_checkpoint.value_or("");
  if (!resume.empty() && resume != "auto") {
    if (resume == "true" || HoldsOurRun(resume)) {
      return Refuse(
          "resume_from_checkpoint: expected the folder of one checkpoint, but "
          "found '%s'. For the newest in output_dir, set it to auto.",
          resume);
    }
    const auto record = VerifyCheckpoint(resume, rank_.world());
    ABSL_RETURN_IF_ERROR(At("resume_from_checkpoint", record.status()));
    start_ = {resume, *record};
  }
  if (config_.overwrite_output_dir) return absl::OkStatus();
  if (resume != "auto") return RefuseUsed();

  const fs::path mark = path_ / kFinishedFile;
  if (io::IsFile(mark)) {
    ABSL_ASSIGN_OR_RETURN(const io::Json json, io::ReadJsonFile(mark));
    const absl::StatusOr<RunRecord> record = RunRecord::FromJson(json);
    ABSL_RETURN_IF_ERROR(At(mark.string(), record.status()));
    finished_ = *record;
  }
  ABSL_RETURN_IF_ERROR(FindNewestCheckpoint());
  // The finished run was extended, and has since saved a later checkpoint.
  if (start_ && finished_ && start_->record.step > finished_->step) {
    finished_.reset();
  }
  if (start_ || finished_ || HoldsOurRun(path_)) return absl::OkStatus();
  return RefuseUsed();
}

absl::Status RunFolder::RefuseUsed() const {
  constexpr std::string_view kAdvice =
      "Choose another folder, or set overwrite_output_dir=true to start afresh";
  if (io::IsFile(path_ / kFinishedFile)) {
    return Refuse(
        "output_dir: %s holds a finished run. %s, or "
        "resume_from_checkpoint=auto to make it longer.",
        path_.string(), kAdvice);
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<int64_t> steps,
                        CheckpointSteps(path_));
  if (!steps.empty() && !ResumesInPlace()) {
    return Refuse(
        "output_dir: %s holds checkpoints of an unfinished run. %s, or "
        "resume_from_checkpoint=auto to continue.",
        path_.string(), kAdvice);
  }
  // A Temper run that ended before its first save left nothing worth keeping.
  if (HoldsOurRun(path_)) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const std::vector<fs::path> entries,
                        io::ListFolder(path_));
  for (const fs::path& entry : entries) {
    const std::string name = entry.filename();
    if (IsResultFile(name) || name == kRunConfigFile || name == kMetricsFile ||
        name == kTensorBoardFolder) {
      return Refuse("output_dir: %s already exists. %s.", entry.string(),
                    kAdvice);
    }
  }
  return absl::OkStatus();
}

absl::Status RunFolder::CheckKeeps(const fs::path& input) const {
  if (!SameFolder(input, path_) && !SameFolder(input / "..", path_)) {
    return absl::OkStatus();
  }
  const std::optional<int64_t> step =
      CheckpointStep(fs::weakly_canonical(input));
  if (!SameFolder(input, path_) && !step) return absl::OkStatus();
  return Refuse(
      "output_dir: the run reads %s, which it would replace. Choose another "
      "folder.",
      input.string());
}

std::optional<int64_t> RunFolder::FreeBytes() const {
  std::optional<int64_t> bytes = io::FreeBytes(path_);
  if (!bytes) return bytes;
  for (const fs::path& entry :
       io::ListFolder(path_).value_or(std::vector<fs::path>())) {
    if (IsResultFile(entry.filename()) || io::IsTemporary(entry) ||
        (RemovesCheckpoints() && CheckpointStep(entry))) {
      *bytes += BytesUnder(entry);
    }
  }
  return bytes;
}

absl::Status RunFolder::CheckStillOwned() const {
  if (!lock_ || lock_->StillHeld()) return absl::OkStatus();
  return absl::AbortedError(absl::StrFormat(
      "output_dir: %s was removed or moved during the run. Another run may be "
      "using that name, so this one stops.",
      path_.string()));
}

absl::StatusOr<fs::path> RunFolder::RescuePath() const {
  ABSL_ASSIGN_OR_RETURN(const std::string name, rank_.Broadcast(UniqueName()));
  return absl::StrCat((path_ / "").parent_path().string(), "-rescued-",
                      name.substr(0, name.find('.')));
}

absl::Status RunFolder::Begin(std::string_view run_config) {
  // Other ranks may still be reading the files that are about to be removed.
  ABSL_RETURN_IF_ERROR(rank_.world().Barrier());
  if (!rank_.leads()) return absl::OkStatus();
  remove_at_end_ = false;
  if (!finished_) {
    ABSL_RETURN_IF_ERROR(RemoveResultFiles());
  }
  ABSL_RETURN_IF_ERROR(io::RemoveStaleTemporaries(path_));
  ABSL_ASSIGN_OR_RETURN(const std::vector<fs::path> entries,
                        io::ListFolder(path_));
  for (const fs::path& entry : entries) {
    if ((RemovesCheckpoints() && CheckpointStep(entry)) ||
        (!ResumesInPlace() && entry.filename() == kTensorBoardFolder)) {
      ABSL_RETURN_IF_ERROR(io::Remove(entry));
    }
  }
  return io::WriteFile(path_ / kRunConfigFile, run_config);
}

absl::Status RunFolder::RemoveResultFiles() const {
  ABSL_RETURN_IF_ERROR(io::Remove(path_ / kFinishedFile));
  ABSL_ASSIGN_OR_RETURN(const std::vector<fs::path> entries,
                        io::ListFolder(path_));
  for (const fs::path& entry : entries) {
    if (!IsResultFile(entry.filename())) continue;
    ABSL_RETURN_IF_ERROR(io::Remove(entry));
  }
  return absl::OkStatus();
}

absl::Status RunFolder::MakeRoomForResult() const {
  if (!finished_) return absl::OkStatus();
  if (rank_.leads()) {
    ABSL_RETURN_IF_ERROR(RemoveResultFiles());
  }
  return rank_.world().Barrier();
}

absl::Status RunFolder::RemoveOldCheckpoints(int64_t step,
                                             int64_t spared) const {
  if (!rank_.leads() || !config_.save_total_limit) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const std::vector<int64_t> steps,
                        CheckpointSteps(path_));
  int kept = spared > 0 && spared != step ? 2 : 1;
  for (const int64_t old : steps) {
    if (old < step && old != spared && ++kept > *config_.save_total_limit) {
      ABSL_RETURN_IF_ERROR(io::Remove(CheckpointPath(path_, old)));
    }
  }
  return absl::OkStatus();
}

absl::Status RunFolder::BringCheckpoint(int64_t step) const {
  const Checkpoint& start = start_.value();
  const fs::path from = step == start.record.step
                            ? start.folder
                            : CheckpointPath(start.folder / "..", step);
  ABSL_RETURN_IF_ERROR(VerifyCheckpoint(from, rank_.world()).status());
  const auto copy = [&]() -> absl::Status {
    const fs::path to = CheckpointPath(path_, step);
    if (!rank_.leads() || SameFolder(from, to)) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(io::AtomicFolder folder,
                          io::AtomicFolder::Create(to));
    std::error_code error;
    for (const auto& entry : fs::recursive_directory_iterator(from, error)) {
      if (!io::IsFile(entry)) continue;
      ABSL_RETURN_IF_ERROR(io::CopyFile(
          entry, folder.staging() / entry.path().lexically_relative(from)));
    }
    return folder.Commit();
  };
  return rank_.ShareError(copy());
}

absl::Status RunFolder::MarkFinished(const RunRecord& record) const {
  if (!rank_.leads()) return absl::OkStatus();
  return io::WriteJsonFile(path_ / kFinishedFile, record.ToJson());
}

}  // namespace temper::checkpoint
