#include "train/commands/command_line.h"

#include <algorithm>
#include <exception>
#include <filesystem>
#include <iostream>
#include <map>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/text.h"
#include "distributed/launcher.h"
#include "train/commands/commands.h"
#include "train/commands/exceptions.h"
#include "train/commands/help.h"
#include "train/commands/program.h"
#include "train/gpus/choice.h"
#include "train/report/report.h"
#include "train/settings.h"

namespace temper::train {
namespace {

using Words = absl::Span<const std::string>;

struct Command {
  absl::Status (*run)(const Rank&, const Config&, std::ostream&) = nullptr;
  // Set instead of `run` for a command that trains.
  std::string_view task;
  bool distributed = false;
  bool uses_gpus = true;
};

const Command& CommandNamed(const std::string& name) {
  static const auto* const kCommands = new std::map<std::string, Command>{
      {"", {&QuickStartCommand}},
      {"train", {.task = "sft", .distributed = true}},
      {"sft", {.task = "sft", .distributed = true}},
      {"dpo", {.task = "dpo", .distributed = true}},
      {"rm", {.task = "rm", .distributed = true}},
      {"eval", {.run = &EvalCommand, .distributed = true}},
      {"generate", {&GenerateCommand}},
      {"chat", {&ChatCommand}},
      {"merge", {.run = &MergeCommand, .uses_gpus = false}},
      {"batches", {.run = &BatchesCommand, .uses_gpus = false}},
      {"plan", {&PlanCommand}}};
  return kCommands->at(name);
}

absl::Status RunOnRank(const Command& command, distributed::Job& job,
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

// Prints `status`, and returns its exit status.
int Fail(const absl::Status& status) {
  std::cerr << absl::StrFormat(
      "%s%s\n", absl::IsCancelled(status) ? "" : "error: ", status.message());
  return ExitCode(status);
}

// Fails for a config that cannot be read here. Other nodes may have read theirs
// and would wait for this one, so it joins them briefly to say why.
int FailWithOtherNodes(const absl::Status& status,
                       const std::vector<std::string>& argv) {
  const auto launch = distributed::PlanLaunch(std::nullopt, /*gpus=*/0);
  if (!launch.ok() ||
      launch->placement.world_size == launch->placement.local_world_size) {
    return Fail(status);
  }
  if (launch->starts_ranks) {
    const auto ended = distributed::RunLocalRanks(launch->placement, argv);
    return ended.ok() ? *ended : Fail(status);
  }
  const int exit_status =
      launch->placement.local_rank == 0 ? Fail(status) : ExitCode(status);
  const auto job = distributed::Job::Connect(
      launch->placement, {.timeout = std::chrono::seconds(30)});
  if (job.ok()) (*job)->Finish(status).IgnoreError();
  return exit_status;
}

// Returns an error to print, or else the exit status.
absl::StatusOr<int> RunJob(const Command& command, Words words,
                           const std::vector<std::string>& argv) {
  absl::StatusOr<Config> read = ReadConfig(words);
  if (!read.ok() && command.distributed) {
    return FailWithOtherNodes(read.status(), argv);
  }
  ABSL_ASSIGN_OR_RETURN(const Config config, std::move(read));
  ABSL_ASSIGN_OR_RETURN(const registry::Value settings,
                        ResolveSettings(config));
  distributed::Launch launch;
  if (command.distributed) {
    ABSL_ASSIGN_OR_RETURN(const int gpus, UsableGpus(config.compute));
    ABSL_ASSIGN_OR_RETURN(
        launch, distributed::PlanLaunch(config.compute.nproc_per_node, gpus));
    ABSL_RETURN_IF_ERROR(
        distributed::Mesh::Resolve(config.mesh, launch.placement.world_size)
            .status());
  }
  if (launch.starts_ranks)
    return distributed::RunLocalRanks(launch.placement, argv);

  ABSL_ASSIGN_OR_RETURN(
      const auto job,
      distributed::Job::Connect(
          launch.placement,
          {.timeout = std::chrono::seconds(config.mesh.dist_timeout)}));
  absl::Status status =
      job->Finish(RunOnRank(command, *job, config, SharedSettings(settings)));
  if (!status.ok() && distributed::Reports(launch.placement, status))
    return status;
  return ExitCode(status);
}

absl::StatusOr<std::string> Plugins(Words words) {
  if (words.empty()) return Reference("text");
  for (const char* format : {"text", "markdown", "schema"}) {
    if (words.size() == 1 && words[0] == std::string("format=") + format) {
      return Reference(format);
    }
  }
  return Refuse(
      "plugins takes only format=text, format=markdown or format=schema.");
}

absl::StatusOr<std::string> Report(Words words) {
  if (words.empty())
    return Refuse("report needs the folder of a run, or several.");
  return RenderReport(
      std::vector<std::filesystem::path>(words.begin(), words.end()));
}

absl::StatusOr<int> Print(const absl::StatusOr<std::string>& text) {
  ABSL_RETURN_IF_ERROR(text.status());
  std::cout << absl::StripSuffix(*text, "\n") << '\n';
  return 0;
}

absl::StatusOr<int> Dispatch(const std::vector<std::string>& argv) {
  if (argv.size() < 2) return RunJob(CommandNamed(""), {}, argv);
  const std::string& name = argv[1];
  const Words words = absl::MakeConstSpan(argv).subspan(2);
  const auto asks_help = [](const std::string& word) {
    return word == "--help" || word == "-h";
  };
  if (name == "--version") return Print(absl::StrFormat("Temper %s", kVersion));
  if (name == "help" || asks_help(name))
    return Print(Help(words.empty() ? "" : words[0]));

  const std::vector<std::string> names = CommandNames();
  if (std::ranges::count(names, name) == 0) {
    return Refuse("'%s' is not a command.%s The commands are %s.", name,
                  DidYouMean(name, names), absl::StrJoin(names, ", "));
  }
  if (std::ranges::any_of(words, asks_help)) return Print(Help(name));
  if (name == "plugins") return Print(Plugins(words));
  if (name == "report") return Print(Report(words));
  return RunJob(CommandNamed(name), words, argv);
}

}  // namespace

int RunCommandLine(const std::vector<std::string>& argv) {
  ExplainUncaughtExceptions();
  const absl::StatusOr<int> result = Dispatch(argv);
  return result.ok() ? *result : Fail(result.status());
}

}  // namespace temper::train
