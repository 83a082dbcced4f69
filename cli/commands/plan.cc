// `plan`: prints the memory that a run needs, with no weight read.

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "checkpoint/tuning.h"
#include "cli/commands/commands.h"
#include "cli/sizing.h"
#include "cli/starting_model.h"
#include "nlohmann/json.hpp"
#include "sharding/runtime/ulysses.h"
#include "train/modalities.h"
#include "train/objectives/tasks.h"
#include "train/optimizers/optimizers.h"
#include "train/step/chunks.h"

namespace temper::cli {
namespace {

using distributed::Axis;

// What reading the data leaves open. `answers` may be null.
struct OpenedData {
  std::unique_ptr<train::Modality> modality;
  std::unique_ptr<train::AnswerEvaluation> answers;
};

// Returns the data's batch sizes, and gives a classifier the data's labels.
// Without data, assumes full batches.
absl::StatusOr<train::LoaderInfo> SizeBatches(const runtime::Rank& rank,
                                              StartingModel& start,
                                              const Config& config,
                                              OpenedData& work) {
  checkpoint::BaseModel& base = start.base;
  const std::string_view online = OnlineTaskOf(config);
  if (!online.empty() || !config.data.train_dataset.is_null()) {
    auto& modality = work.modality;
    ABSL_ASSIGN_OR_RETURN(
        modality, train::OpenModality(base, start.tokenizer_folder, config));
    ABSL_ASSIGN_OR_RETURN(work.answers, train::AnswerEvaluation::Open(
                                            rank, config, *modality, base,
                                            data::RowKind::kAsFirstRow));
    const train::Config rows_config =
        train::WithRowsForLoss(config, work.answers.get());
    if (!online.empty()) {
      ABSL_ASSIGN_OR_RETURN(const train::Task task,
                            train::Tasks().Create(online, config));
      ABSL_ASSIGN_OR_RETURN(const train::DataLoaders loaders,
                            task.Load({rank, rows_config, base, *modality}));
      return loaders.train->info();
    }
    absl::StatusOr<train::DataLoaders> loaders;
    ABSL_RETURN_IF_ERROR(LoadRowsOfAnyTask(config, [&](data::RowKind rows) {
      loaders = modality->TrainingLoaders(rows_config, {rows, &rank});
      return loaders.status();
    }));
    if (!loaders->label_names.empty()) {
      ABSL_RETURN_IF_ERROR(base.SetLabels(loaders->label_names));
    }
    return loaders->train->info();
  }
  const int64_t rows = config.schedule.micro_batch_size;
  const int64_t tokens = rows * config.data.cutoff_len;
  const int64_t chunk =
      std::min(tokens, train::kChunkTokens + config.data.cutoff_len);
  train::LoaderInfo info{.largest = {tokens, tokens},
                         .largest_chunk = {chunk, chunk},
                         .whole_steps = !base.architecture.takes_audio()};
  if (const models::Architecture& model = base.architecture;
      model.takes_audio()) {
    info.largest = {rows * model.max_positions, rows * model.max_positions};
    info.audio_positions = rows * model.max_audio_positions;
  }
  return info;
}

void PrintJson(const train::MemoryPlanInput& input,
               const train::MemoryPlan& plan, bool from_data,
               std::ostream& out) {
  io::Json units = io::Json::array();
  for (const auto& [name, bytes, rank_bytes] : plan.units) {
    units.push_back(
        {{"name", name}, {"bytes", bytes}, {"rank_bytes", rank_bytes}});
  }
  const checkpoint::ParameterCounts counts =
      checkpoint::CountParameters(*input.built);
  out << io::DumpJson({{"units", units},
                       {"parameters", counts.all},
                       {"active_parameters", counts.active},
                       {"peak_bytes", plan.peak_bytes()},
                       {"mapped_bytes", plan.mapped_bytes},
                       {"offloaded_bytes", plan.offloaded_bytes},
                       {"cache_bytes", plan.cache_bytes},
                       {"packed_bytes", plan.packed_bytes},
                       {"device", input.on_gpu ? "cuda" : "cpu"},
                       {"needed_bytes", plan.needed_bytes},
                       {"machine_bytes", input.machine_bytes},
                       {"fits", plan.fits},
                       {"recompute", input.recompute},
                       {"micro_batch_tokens", input.largest.tokens},
                       {"pass_tokens", input.pass_tokens},
                       {"assumed_full_batches", !from_data}})
      << '\n';
}

void PrintText(const train::MemoryPlanInput& input,
               const train::MemoryPlan& plan, bool from_data,
               std::ostream& out) {
  out << absl::StrFormat("%-36s %12s %12s\n", "Unit", "Weights", "A rank");
  for (const auto& [name, bytes, rank_bytes] : plan.units) {
    out << absl::StrFormat("%-36s %12s %12s\n", name, HumanBytes(bytes),
                           HumanBytes(rank_bytes));
  }
  out << "\nThe largest micro-batch has " << WithCommas(input.largest.tokens)
      << " tokens"
      << (from_data ? ""
                    : ", assuming full ones, since there is no train_dataset")
      << ".\nRecomputation is " << (input.recompute ? "on" : "off") << ".\n";
  if (input.pass_tokens > 0) {
    out << "Micro-batches are joined into passes of up to "
        << WithCommas(input.pass_tokens) << " tokens.\n";
  }
  out << '\n';
  const std::pair<const char*, int64_t> rows[] = {
      {"Weights", plan.weight_bytes},
      {"Gradients and moments", plan.optimizer_bytes},
      {"Activations and gathered units", plan.working_bytes},
      {"Peak a rank", plan.peak_bytes()},
      input.on_gpu
          ? std::pair("Offloaded to the CPU a rank", plan.offloaded_bytes)
          : std::pair("Weights mapped once a machine", plan.mapped_bytes)};
  for (const auto& [label, bytes] : rows) {
    out << absl::StrFormat("%-36s %12s\n", label, HumanBytes(bytes));
  }
  if (plan.cache_bytes > 0) {
    out << absl::StrFormat(
        "\nBetween steps, generation takes the place of the activations, with "
        "up "
        "to %s of cache and %s of packed weights.\n",
        HumanBytes(plan.cache_bytes), HumanBytes(plan.packed_bytes));
  }
  out << absl::StrFormat(
      "\n%s needs %s. This one has %s, so the run %s.\n",
      input.on_gpu ? "Each GPU"
                   : absl::StrFormat("With nproc_per_node=%d a machine",
                                     input.local_ranks),
      HumanBytes(plan.needed_bytes), HumanBytes(input.machine_bytes),
      plan.fits ? "fits" : "does not fit");
}

}  // namespace

absl::Status PlanCommand(const runtime::Rank& rank, const Config& given,
                         std::ostream& out) {
  Config config = given;
  if (!OnlineTaskOf(config).empty()) UseOnlineDefaults(config);
  ABSL_ASSIGN_OR_RETURN(const distributed::Mesh mesh, AssumedMesh(config));
  ResolveGlobalBatch(mesh, config);
  ABSL_ASSIGN_OR_RETURN(const sharding::Strategy strategy,
                        ChooseStrategy(mesh, config));
  ABSL_ASSIGN_OR_RETURN(
      const auto optimizer,
      train::Optimizers().Create(config.optimization.optim_config));
  ABSL_ASSIGN_OR_RETURN(StartingModel start,
                        StartingModel::OpenForAnyTask(rank, config));
  const checkpoint::BaseModel& base = start.base;
  if (!base.readable.ok()) {
    rank.Say(absl::StrCat("warning: ", base.readable.message(),
                          " This plan is for that model."));
  }
  ABSL_RETURN_IF_ERROR(
      sharding::CheckUlysses(base.architecture, mesh.Size(Axis::kContext)));
  OpenedData opened;
  ABSL_ASSIGN_OR_RETURN(const train::LoaderInfo batches,
                        SizeBatches(rank, start, config, opened));
  ABSL_ASSIGN_OR_RETURN(
      const checkpoint::Tuning tuning,
      checkpoint::Tuning::Plan(base, config, start.continued));
  ABSL_ASSIGN_OR_RETURN(const checkpoint::BaseWeights weights,
                        checkpoint::MetaBaseWeights(base, config));
  ABSL_ASSIGN_OR_RETURN(
      const auto built,
      tuning.BuildModel(rank, base, weights.sources, config.seed));
  rank.Say(tuning.Describe(*built));

  const bool from_data = !config.data.train_dataset.is_null();
  ABSL_ASSIGN_OR_RETURN(
      train::MemoryPlanInput input,
      MemoryPlanInputOf(rank, mesh, config, base, strategy, batches,
                        opened.answers.get(),
                        std::min(mesh.world_size(),
                                 config.compute.nproc_per_node.value_or(1))));
  input.built = built.get();
  input.optimizer = optimizer.get();
  ABSL_ASSIGN_OR_RETURN(const train::MemoryPlan plan,
                        FitToMemory(config, input));
  if (config.view.format == "json") {
    PrintJson(input, plan, from_data, out);
    return absl::OkStatus();
  }
  PrintText(input, plan, from_data, out);
  if (!plan.fits) {
    ABSL_ASSIGN_OR_RETURN(const std::string advice,
                          train::AdviseOnMemory(input));
    out << advice << '\n';
  }
  return absl::OkStatus();
}

}  // namespace temper::cli
