#include "train/commands/launch.h"

#include <chrono>
#include <exception>
#include <filesystem>
#include <iostream>

#include "distributed/launcher.h"
#include "registry/overrides.h"
#include "train/commands/commands.h"
#include "train/commands/exceptions.h"
#include "train/commands/program.h"
#include "train/gpus/choice.h"
#include "train/settings.h"
#include "train/store/run_folder.h"

namespace temper::train {
namespace {

// Other nodes would wait for one that has failed before they met. It waits this
// long for them, to say why.
constexpr std::chrono::seconds kTimeToTell(30);

absl::Status RunOnRank(const JobCommand& command, distributed::Job& job,
                       const Config& config, RunRecord::Facts shared) {
  shared["the version of Temper"] = kVersion;
  shared["the command"] = command.run == nullptr ? command.task : "eval";
  ABSL_RETURN_IF_ERROR(job.Agree(shared));
  ComputeConfig compute = config.compute;
  if (!command.uses_gpus) compute.device = "cpu";
  ABSL_ASSIGN_OR_RETURN(
      const Rank rank,
      Rank::Join(job,
                 command.distributed ? config.mesh : distributed::MeshConfig(),
                 compute));
  // LibTorch reports a failed allocation, and our own misuse, by throwing.
  try {
    return command.run == nullptr ? TrainCommand(command.task, rank, config)
                                  : command.run(rank, config, std::cout);
  } catch (const std::exception& error) {
    return Explain(error);
  }
}

// A finished run's run.yaml stands for the folder that it lies in, though that
// may have moved or be seen from elsewhere. An override of output_dir wins.
void FollowRunConfig(absl::Span<const std::string> words, Config& config) {
  if (words.empty()) return;
  const std::filesystem::path file = words.front();
  const std::filesystem::path folder =
      file.has_parent_path() ? file.parent_path() : ".";
  if (file.filename() != kRunConfigFile ||
      !io::IsFile(folder / kFinishedFile)) {
    return;
  }
  std::vector<std::string> keys;
  for (const registry::FieldInfo& key : ConfigKeys()) keys.push_back(key.name);
  const auto overrides = registry::ReadCommandLine(words.subspan(1), keys);
  if (overrides.ok() && overrides->Find("output_dir") == nullptr) {
    config.output.output_dir = folder.string();
  }
}

// What a process settles on its own. A failure leaves the rest at its default.
struct Preparation {
  absl::Status Make(const JobCommand& command,
                    absl::Span<const std::string> words) {
    if (!words.empty() && io::IsFolder(words.front())) {
      return Refuse(
          "%s is a folder. Name a config, such as the %s in a run's folder.",
          words.front(), kRunConfigFile);
    }
    ABSL_ASSIGN_OR_RETURN(config, ReadConfig(words));
    if (command.run != nullptr) FollowRunConfig(words, config);
    if (command.distributed) {
      ABSL_ASSIGN_OR_RETURN(gpus, UsableGpus(config.compute));
    }
    ABSL_ASSIGN_OR_RETURN(settings, ResolveSettings(config));
    return absl::OkStatus();
  }

  Config config;
  int gpus = 0;
  registry::Value settings;
};

int TellOtherNodes(const absl::Status& failure,
                   const distributed::Placement& placement) {
  const int exit_status =
      placement.local_rank == 0 ? Fail(failure) : ExitCode(failure);
  const auto job =
      distributed::Job::Connect(placement, {.timeout = kTimeToTell});
  if (job.ok()) (*job)->Finish(failure).IgnoreError();
  return exit_status;
}

// Returns an error to print, or else the exit status.
absl::StatusOr<int> Run(const JobCommand& command,
                        const std::vector<std::string>& argv) {
  Preparation ready;
  absl::Status status = ready.Make(
      command, absl::MakeConstSpan(argv).subspan(argv.size() < 2 ? 1 : 2));
  const Config& config = ready.config;

  distributed::Launch launch;
  if (command.distributed) {
    const auto planned =
        distributed::PlanLaunch(config.compute.nproc_per_node, ready.gpus);
    status.Update(planned.status());
    launch = planned.value_or(launch);
    status.Update(
        distributed::Mesh::Resolve(config.mesh, launch.placement.world_size)
            .status());
  }
  const distributed::Placement& placement = launch.placement;
  if (!status.ok() && placement.world_size == placement.local_world_size) {
    return status;
  }
  if (launch.starts_ranks) return distributed::RunLocalRanks(placement, argv);
  if (!status.ok()) return TellOtherNodes(status, placement);

  ABSL_ASSIGN_OR_RETURN(
      const auto job,
      distributed::Job::Connect(placement, {.timeout = std::chrono::seconds(
                                                config.mesh.dist_timeout)}));
  status = job->Finish(
      RunOnRank(command, *job, config, SharedSettings(ready.settings)));
  if (!status.ok() && distributed::Reports(placement, status)) return status;
  return ExitCode(status);
}

}  // namespace

int Launch(const JobCommand& command, const std::vector<std::string>& argv) {
  const absl::StatusOr<int> result = Run(command, argv);
  return result.ok() ? *result : Fail(result.status());
}

int Fail(const absl::Status& status) {
  std::cerr << absl::StrFormat(
      "%s%s\n", absl::IsCancelled(status) ? "" : "error: ", status.message());
  return ExitCode(status);
}

}  // namespace temper::train
