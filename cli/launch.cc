#include "cli/launch.h"

#include <chrono>
#include <exception>
#include <filesystem>
#include <iostream>

#include "cli/commands/commands.h"
#include "cli/earlier_runs.h"
#include "cli/exceptions.h"
#include "cli/program.h"
#include "cli/settings.h"
#include "distributed/launcher.h"
#include "io/mapped_file.h"
#include "runtime/gpus/choice.h"

namespace temper::cli {
namespace {

// How long a node that failed before the rendezvous waits to report its error
// to the other nodes, which would otherwise wait for it.
constexpr std::chrono::seconds kTimeToTell(30);

// What a process works out before it joins the job. After a failure, the
// remaining fields keep their defaults.
struct Preparation {
  absl::Status Make(const JobCommand& command,
                    absl::Span<const std::string> words) {
    ABSL_ASSIGN_OR_RETURN(config, ReadConfig(words));
    const std::filesystem::path file = words.empty() ? "" : words.front();
    if (!command.task.empty()) {
      warning = WarningOfFreshStart(file, command.task, config);
      if (command.task == "grpo" || command.task == "distill")
        UseOnlineDefaults(config);
    }
    ABSL_RETURN_IF_ERROR(command.prepare ? command.prepare(file, config)
                                         : ContinueFromAdapter(config));
    if (command.distributed) {
      ABSL_ASSIGN_OR_RETURN(gpus, runtime::UsableGpus(config.compute));
    }
    ABSL_ASSIGN_OR_RETURN(settings, ResolveSettings(config));
    return absl::OkStatus();
  }

  Config config;
  std::string warning;
  int gpus = 0;
  registry::Value settings;
};

absl::Status RunOnRank(const JobCommand& command, distributed::Job& job,
                       const Preparation& ready) {
  const Config& config = ready.config;
  checkpoint::RunRecord::Facts shared = SharedSettings(ready.settings);
  shared["the version of Temper"] = kVersion;
  shared["the command"] = command.run == nullptr ? command.task : "eval";
  ABSL_RETURN_IF_ERROR(job.Agree(shared));
  runtime::ComputeConfig compute = config.compute;
  if (!command.uses_gpus) compute.device = "cpu";
  ABSL_ASSIGN_OR_RETURN(
      const runtime::Rank rank,
      runtime::Rank::Join(
          job, command.distributed ? config.mesh : distributed::MeshConfig(),
          compute));
  rank.Say(ready.warning);
  // LibTorch reports a failed allocation, and our own misuse, by throwing.
  try {
    if (command.run == nullptr) return TrainCommand(command.task, rank, config);
    absl::Status status = command.run(rank, config, std::cout);
    // A weights file that changed would explain any other error, so it wins.
    ABSL_RETURN_IF_ERROR(io::CheckMappedFiles());
    return status;
  } catch (const std::exception& error) {
    return Explain(error);
  }
}

int TellOtherNodes(const absl::Status& failure,
                   const distributed::Placement& placement) {
  const int exit_status =
      placement.local_rank == 0 ? Fail(failure) : ExitCode(failure);
  const auto job =
      distributed::Job::Connect(placement, {.collective = kTimeToTell});
  if (job.ok()) (*job)->Finish(failure).IgnoreError();
  return exit_status;
}

// Returns an error to print, or else the exit status.
absl::StatusOr<int> RunJob(const JobCommand& command,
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
      distributed::Job::Connect(placement, {.collective = std::chrono::seconds(
                                                config.mesh.dist_timeout)}));
  status = job->Finish(RunOnRank(command, *job, ready));
  if (!status.ok() && distributed::ShouldReport(placement, status))
    return status;
  return ExitCode(status);
}

}  // namespace

int Launch(const JobCommand& command, const std::vector<std::string>& argv) {
  const absl::StatusOr<int> result = RunJob(command, argv);
  return result.ok() ? *result : Fail(result.status());
}

int Fail(const absl::Status& status) {
  std::cerr << absl::StrFormat(
      "%s%s\n", absl::IsCancelled(status) ? "" : "error: ", status.message());
  return ExitCode(status);
}

}  // namespace temper::cli
