// The commands that train: runs every check, cheapest first, and then the loop.

#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "checkpoint/disk_space.h"
#include "checkpoint/manifest.h"
#include "checkpoint/resume.h"
#include "cli/commands/commands.h"
#include "cli/config_warnings.h"
#include "cli/next_steps.h"
#include "cli/program.h"
#include "cli/report/model_card.h"
#include "cli/settings.h"
#include "cli/sizing.h"
#include "cli/starting_model.h"
#include "data/speech/config.h"
#include "distributed/resources.h"
#include "inference/text_model.h"
#include "kernels/gpu/gpu.h"
#include "runtime/stop_signal.h"
#include "sharding/runtime/ulysses.h"
#include "train/answer_evaluation.h"
#include "train/loop.h"
#include "train/modalities.h"
#include "train/objectives/tasks.h"
#include "train/optimizers/optimizers.h"
#include "train/untrained_tokens.h"

namespace temper::cli {
namespace {

namespace fs = std::filesystem;

class Training {
 public:
  Training(std::string_view task_name, const runtime::Rank& rank, Config config)
      : task_name_(task_name), rank_(rank), config_(std::move(config)) {}

  absl::Status Start() {
    ABSL_RETURN_IF_ERROR(RefuseOtherTasksKeys());
    ABSL_ASSIGN_OR_RETURN(task_, train::Tasks().Create(task_name_, config_));
    ABSL_ASSIGN_OR_RETURN(optimizer_, train::Optimizers().Create(
                                          config_.optimization.optim_config));
    ABSL_ASSIGN_OR_RETURN(folder_,
                          checkpoint::RunFolder::Open(rank_, config_.output));
    ABSL_RETURN_IF_ERROR(ResolveOnce());
    ABSL_ASSIGN_OR_RETURN(strategy_, ChooseStrategy(rank_.mesh(), config_));
    ABSL_RETURN_IF_ERROR(OpenModel());
    ABSL_RETURN_IF_ERROR(OpenData());
    ABSL_RETURN_IF_ERROR(PlanEvaluation());
    ABSL_RETURN_IF_ERROR(FitMemoryBeforeDownload());
    ABSL_RETURN_IF_ERROR(OpenWeights());
    ABSL_RETURN_IF_ERROR(MakeRecord());

    ABSL_ASSIGN_OR_RETURN(const bool finished, CheckEarlierRun());
    if (finished) {
      rank_.Say(absl::StrCat("The run in ", folder_->path().string(),
                             " has already finished."));
      return absl::OkStatus();
    }
    ABSL_RETURN_IF_ERROR(FitMemory(*built_));
    rank_.Say(Overview());
    if (rank_.leads()) {
      ABSL_RETURN_IF_ERROR(FitDisk());
      ABSL_RETURN_IF_ERROR(WarnOfUntrainedTokens());
    }

    if (answers_) {
      ABSL_RETURN_IF_ERROR(answers_->Start());
    }

    runtime::CatchStopSignals();
    ABSL_ASSIGN_OR_RETURN(const std::string run_config, RunConfig());
    ABSL_RETURN_IF_ERROR(folder_->Begin(run_config));
    if (rank_.leads() && !folder_->finished()) {
      ABSL_RETURN_IF_ERROR(RemoveModelCard(folder_->path()));
    }
    ABSL_RETURN_IF_ERROR(
        train::RunTraining({rank_,
                            config_,
                            base_,
                            weights_.carried,
                            *modality_,
                            tuning_,
                            *built_,
                            loaders_,
                            *task_.make_objective(std::ssize(base_.labels)),
                            *optimizer_,
                            scheduler_,
                            strategy_,
                            recompute_,
                            pass_tokens_,
                            packs_frozen_,
                            *folder_,
                            record_,
                            digest_.get(),
                            answers_.get(),
                            best_,
                            generation_memory_,
                            [&] {
                              return tuning_.BuildModel(
                                  rank_, base_, weights_.sources, config_.seed);
                            }}));
    if (rank_.leads()) {
      ABSL_ASSIGN_OR_RETURN(
          const std::string notice,
          WriteModelCard(folder_->path(), folder_->path(), HubTaskOf(base_)));
      rank_.Say(notice);
    }
    rank_.Say(NextSteps(folder_->path(), base_, tuning_));
    return absl::OkStatus();
  }

 private:
  // `eval` and `plan` go by these keys to know what kind of run a config is
  // for.
  absl::Status RefuseOtherTasksKeys() const {
    if (task_name_ != "grpo" && !config_.online.rewards.empty()) {
      return Refuse("rewards is for `grpo`. Run that, or set rewards=[].");
    }
    if (task_name_ != "distill" && config_.online.teacher_model) {
      return Refuse(
          "teacher_model is for `distill`. Run that, or set "
          "teacher_model=null.");
    }
    return absl::OkStatus();
  }

  const checkpoint::RunRecord* EarlierRecord() const {
    if (folder_->finished()) return &*folder_->finished();
    return folder_->start() ? &folder_->start()->record : nullptr;
  }

  // Chooses the values that stay fixed for a run, or reuses a resumed run's.
  absl::Status ResolveOnce() {
    checkpoint::RunRecord::Facts earlier;
    if (const checkpoint::RunRecord* record = EarlierRecord())
      earlier = record->resolved;
    if (int64_t size = 0;
        !config_.schedule.global_batch_size &&
        absl::SimpleAtoi(earlier["global_batch_size"], &size)) {
      config_.schedule.global_batch_size = size;
    }
    ResolveGlobalBatch(rank_.mesh(), config_);
    if (config_.model.model_revision == "main" &&
        !earlier["model_revision"].empty()) {
      config_.model.model_revision = earlier["model_revision"];
    }
    earlier.try_emplace("template_date", inference::DateNow());
    ABSL_ASSIGN_OR_RETURN(config_.chat.template_date,
                          rank_.Broadcast(config_.chat.template_date.value_or(
                              earlier["template_date"])));
    if (registry::Value& dataset = config_.data.train_dataset;
        data::speech::WantsEntropy(dataset)) {
      earlier.try_emplace("shard_seed",
                          absl::StrCat(data::speech::DrawShardSeed()));
      ABSL_ASSIGN_OR_RETURN(const std::string drawn,
                            rank_.Broadcast(earlier["shard_seed"]));
      dataset.Set("shard_seed", registry::Value::Plain(drawn));
    }
    config_.output.output_dir = folder_->path().string();
    return absl::OkStatus();
  }

  absl::Status OpenModel() {
    ABSL_ASSIGN_OR_RETURN(
        start_, StartingModel::Open(rank_, config_, task_.head,
                                    task_.rows == data::RowKind::kLabelled));
    ABSL_RETURN_IF_ERROR(base_.readable);
    if (!base_.snapshot.commit.empty()) {
      config_.model.model_revision = base_.snapshot.commit;
    }
    ABSL_RETURN_IF_ERROR(
        checkpoint::VerifyIfCheckpoint(base_.snapshot.folder, rank_.world()));
    ABSL_RETURN_IF_ERROR(
        sharding::CheckUlysses(base_.architecture, rank_.context().size()));
    ABSL_RETURN_IF_ERROR(PlanTuning());
    ABSL_RETURN_IF_ERROR(folder_->CheckKeeps(base_.snapshot.folder));
    return tuning_.continued ? folder_->CheckKeeps(tuning_.continued->folder)
                             : absl::OkStatus();
  }

  absl::Status PlanTuning() {
    ABSL_ASSIGN_OR_RETURN(
        tuning_, checkpoint::Tuning::Plan(base_, config_, start_.continued));
    return absl::OkStatus();
  }

  absl::Status OpenData() {
    ABSL_ASSIGN_OR_RETURN(
        modality_,
        train::OpenModality(base_, start_.tokenizer_folder, config_));
    ABSL_ASSIGN_OR_RETURN(
        answers_, train::AnswerEvaluation::Open(rank_, config_, *modality_,
                                                base_, task_.rows));
    ABSL_ASSIGN_OR_RETURN(
        loaders_,
        task_.Load({rank_, train::WithRowsForLoss(config_, answers_.get()),
                    base_, *modality_}));
    rank_.Say(loaders_.summary);
    if (answers_) rank_.Say(answers_->rows().summary);
    if (loaders_.label_names != base_.labels) {
      ABSL_RETURN_IF_ERROR(base_.SetLabels(loaders_.label_names));
      ABSL_RETURN_IF_ERROR(PlanTuning());
    }
    ABSL_ASSIGN_OR_RETURN(
        scheduler_,
        train::Schedulers().Create(config_.optimization.lr_scheduler_config,
                                   loaders_.train->info().steps));
    return absl::OkStatus();
  }

  absl::Status PlanEvaluation() {
    std::vector<std::string> metrics;
    std::string rows;
    if (loaders_.eval) {
      const auto objective = task_.make_objective(std::ssize(base_.labels));
      const std::vector<double> ones(objective->num_sums(), 1);
      metrics.emplace_back("eval loss");
      for (const auto& [name, score] : objective->Score(ones, ones))
        metrics.push_back("eval " + name);
      rows = loaders_.eval->info().fingerprint;
    }
    if (answers_) {
      for (const std::string& name : answers_->names())
        metrics.push_back("eval " + name);
      rows += answers_->rows().fingerprint;
    }
    const train::EvaluationConfig& wanted = config_.evaluation;
    if (!metrics.empty()) {
      ABSL_ASSIGN_OR_RETURN(best_,
                            train::BestStep::Create(wanted, metrics, rows));
      return absl::OkStatus();
    }
    const std::pair<const char*, bool> keys[] = {
        {"eval_steps", config_.output.eval_steps.has_value()},
        {"eval_epochs", wanted.eval_epochs.has_value()},
        {"eval_on_start", wanted.eval_on_start},
        {"load_best_model_at_end", wanted.load_best_model_at_end},
        {"early_stopping_patience",
         wanted.early_stopping_patience.has_value()}};
    for (const auto& [key, is_set] : keys) {
      if (!is_set) continue;
      return Refuse("%s is set, but %s.", key,
                    answers_ ? "the rows to evaluate have no replies, and "
                               "eval_metrics is empty"
                             : "neither eval_dataset nor eval_size is");
    }
    return absl::OkStatus();
  }

  absl::Status OpenWeights() {
    ABSL_ASSIGN_OR_RETURN(
        weights_, checkpoint::OpenBaseWeights(rank_, base_, config_,
                                              tuning_.PredictionFile(base_)));
    ABSL_ASSIGN_OR_RETURN(
        built_,
        tuning_.BuildModel(rank_, base_, weights_.sources, config_.seed));
    return absl::OkStatus();
  }

  absl::Status MakeRecord() {
    const train::LoaderInfo info = loaders_.train->info();
    record_.steps = info.steps;
    record_.fixed_length = scheduler_.depends_on_length;
    record_.resolved = {
        {"global_batch_size",
         absl::StrCat(config_.schedule.global_batch_size.value_or(1))},
        {"model_revision", base_.snapshot.commit},
        {"template_date", config_.chat.template_date.value_or("")},
        {checkpoint::kDataRevisionKey, checkpoint::kDataRevision}};
    if (loaders_.has_conversations)
      record_.resolved[checkpoint::kConversationsKey] = "true";
    if (config_.compute.bf16 && !rank_.kernels().uses_bf16()) {
      record_.resolved["lacked"] = "bf16";
    }
    if (const auto* seed = config_.data.train_dataset.Find("shard_seed")) {
      record_.resolved["shard_seed"] = seed->text();
    }
    ABSL_ASSIGN_OR_RETURN(const registry::Value settings,
                          ResolveSettings(AsRun()));
    checkpoint::RunRecord::Facts& facts = record_.settings =
        DecidingSettings(settings);
    facts.insert(loaders_.facts.begin(), loaders_.facts.end());
    facts["the command"] = task_name_;
    facts["model"] = checkpoint::ContentFact(io::DumpJson(base_.config) +
                                             weights_.fingerprint);
    facts["train_dataset"] = checkpoint::ContentFact(info.fingerprint);
    facts["peft_config.adapter_name_or_path"] =
        tuning_.continued ? checkpoint::ContentFact(checkpoint::Fingerprint(
                                tuning_.continued->tensors))
                          : "null";

    checkpoint::RunRecord::Facts shared = facts;
    shared["eval_dataset"] =
        loaders_.eval ? loaders_.eval->info().fingerprint : "null";
    shared["the checkpoint"] =
        absl::StrCat(folder_->start() ? folder_->start()->record.step : 0);
    ABSL_RETURN_IF_ERROR(rank_.job().Agree(shared));

    checkpoint::WeightFiles files = weights_.files;
    if (tuning_.continued)
      checkpoint::AddFilesOf(tuning_.continued->tensors, files);
    ABSL_RETURN_IF_ERROR(checkpoint::CheckSameWeights(
        rank_, checkpoint::kWeightsDigestKey, files));
    if (rank_.leads()) {
      digest_ =
          std::make_unique<checkpoint::WeightsDigest>(files, rank_.threads());
    }
    return absl::OkStatus();
  }

  // Returns whether nothing is left to do.
  absl::StatusOr<bool> CheckEarlierRun() {
    const checkpoint::RunRecord* found = EarlierRecord();
    if (found == nullptr) return false;
    const checkpoint::RunRecord& earlier = *found;
    if (earlier.settings.contains(checkpoint::kWeightsDigestKey)) {
      ABSL_ASSIGN_OR_RETURN(const std::string digest,
                            rank_.Broadcast(digest_ ? digest_->Get() : ""));
      record_.settings[checkpoint::kWeightsDigestKey] =
          checkpoint::ContentFact(digest);
    }
    const std::string where = folder_->finished()
                                  ? folder_->path().string()
                                  : folder_->start()->folder.string();
    const absl::StatusOr<std::string> warnings = checkpoint::CheckResume(
        earlier, record_,
        {.asks_bf16 = config_.compute.bf16,
         .fixed_rows_per_step = loaders_.train->info().fixed_rows_per_step,
         .corrections = loaders_.corrections});
    ABSL_RETURN_IF_ERROR(At("Cannot resume " + where, warnings.status()));
    rank_.Say(*warnings);
    if (!folder_->finished()) return false;
    // A run that stopped early goes on if it is given more patience.
    std::optional<train::BestStep> best = best_;
    const bool goes_on =
        earlier.step < earlier.steps &&
        !(best && best->Restore(earlier.resolved) && best->out_of_patience());
    if (earlier.steps == record_.steps && !goes_on) return true;
    if (folder_->start()) return false;
    return Refuse(
        "%s finished after %d steps and kept no checkpoint, so it cannot go "
        "on. Train anew in another output_dir, or start from its result.",
        where, earlier.step);
  }

  absl::Status FitMemoryBeforeDownload() {
    if (base_.snapshot.commit.empty() || folder_->finished())
      return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(const checkpoint::BaseWeights weights,
                          checkpoint::MetaBaseWeights(base_, config_));
    ABSL_ASSIGN_OR_RETURN(
        const auto built,
        tuning_.BuildModel(rank_, base_, weights.sources, config_.seed));
    return FitMemory(*built);
  }

  absl::Status FitMemory(const peft::BuiltModel& built) {
    ABSL_ASSIGN_OR_RETURN(
        train::MemoryPlanInput input,
        MemoryPlanInputOf(rank_, rank_.mesh(), config_, base_, strategy_,
                          loaders_.train->info(), answers_.get(),
                          rank_.job().placement().local_world_size));
    input.built = &built;
    input.optimizer = optimizer_.get();
    ABSL_ASSIGN_OR_RETURN(const train::MemoryPlan plan,
                          FitToMemory(config_, input));
    if (!plan.fits) {
      ABSL_ASSIGN_OR_RETURN(const std::string advice,
                            train::AdviseOnMemory(input));
      return Refuse("The run needs %s on this %s, which has %s. %s",
                    HumanBytes(plan.needed_bytes),
                    input.on_gpu ? "GPU" : "machine",
                    HumanBytes(input.machine_bytes), advice);
    }
    const int64_t offloaded = input.local_ranks * plan.offloaded_bytes;
    if (const int64_t has = distributed::AvailableResources().memory_bytes;
        offloaded > has) {
      return Refuse(
          "offload_params needs %s of this machine's memory, which has %s. Use "
          "more machines, or LoRA.",
          HumanBytes(offloaded), HumanBytes(has));
    }
    // All ranks follow the one with the least room, so that their collectives
    // match.
    int64_t recomputing = input.recompute ? 1 : 0;
    ABSL_RETURN_IF_ERROR(rank_.world().Sum(absl::MakeSpan(&recomputing, 1)));
    recompute_ = recomputing > 0;
    std::vector<int64_t> pass_tokens(rank_.world().size());
    pass_tokens[rank_.world().rank()] = input.pass_tokens;
    ABSL_RETURN_IF_ERROR(rank_.world().Sum(absl::MakeSpan(pass_tokens)));
    pass_tokens_ = std::ranges::min(pass_tokens);
    packs_frozen_ = input.packs_frozen;
    needed_bytes_ = plan.needed_bytes;
    generation_memory_ = {plan.cache_bytes, plan.packed_bytes > 0};
    return absl::OkStatus();
  }

  absl::Status FitDisk() const {
    const std::optional<int64_t> free_bytes = folder_->FreeBytes();
    if (!free_bytes) return absl::OkStatus();
    const auto& start = folder_->start();
    checkpoint::DiskNeeds needs{
        .steps = record_.steps - (start ? start->record.step : 0),
        .steps_per_epoch = loaders_.train->info().steps_per_epoch};
    if (start) {
      ABSL_ASSIGN_OR_RETURN(const auto kept,
                            checkpoint::CheckpointSteps(folder_->path()));
      needs.kept_checkpoints = std::ssize(kept);
    }
    for (const fs::path& file :
         tokenizer::TokenizerFiles(base_.snapshot.folder)) {
      std::error_code gone;
      const auto bytes = static_cast<int64_t>(fs::file_size(file, gone));
      if (!gone) needs.result_bytes += bytes;
    }
    if (!tuning_.adapter) needs.result_bytes += weights_.carried.bytes();
    for (const models::Parameter& parameter : built_->parameters.all()) {
      const int64_t bytes = parameter.spec.elements() * int64_t{sizeof(float)};
      if (parameter.trainable || !tuning_.adapter) needs.result_bytes += bytes;
      if (parameter.trainable) {
        needs.moment_bytes +=
            bytes * std::ssize(optimizer_->Moments(parameter.spec));
      }
    }
    checkpoint::OutputConfig saves = config_.output;
    // At worst each evaluation is the best so far, and is saved.
    if (config_.evaluation.keeps_best() && !saves.SaveInterval(1)) {
      saves.save_steps =
          config_.EvalInterval(loaders_.train->info().steps_per_epoch);
    }
    ABSL_ASSIGN_OR_RETURN(
        const std::string warning,
        checkpoint::CheckDiskSpace(needs, saves, *free_bytes));
    rank_.Say(warning);
    return absl::OkStatus();
  }

  absl::Status WarnOfUntrainedTokens() const {
    if (task_.head != models::HeadKind::kTokens) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(
        const std::string warning,
        train::WarningOfUntrainedTokens(loaders_.train->TargetTokens(),
                                        modality_->tokenizer(), base_, weights_,
                                        tuning_));
    rank_.Say(warning);
    return absl::OkStatus();
  }

  std::string Overview() const {
    std::string text = tuning_.Describe(*built_);
    if (!strategy_.note.empty()) absl::StrAppend(&text, strategy_.note, "\n");
    absl::StrAppendFormat(
        &text,
        "Steps: %s, with global_batch_size %d. Ranks: %d, %s, in "
        "%s%s. Memory: about %s.\n",
        WithCommas(record_.steps),
        config_.schedule.global_batch_size.value_or(1), rank_.world().size(),
        rank_.gpu() ? "each on one " + rank_.gpu()->description().name
                    : absl::StrCat("threads each: ", rank_.threads()),
        rank_.kernels().uses_bf16() ? "bf16" : "fp32",
        recompute_ ? ", with recomputation" : "", HumanBytes(needed_bytes_));
    if (pass_tokens_ > 0) {
      absl::StrAppend(&text, "Micro-batches are joined into passes of up to ",
                      WithCommas(pass_tokens_), " tokens.\n");
    }
    if (config_.objective.router_aux_loss_coef > 0 &&
        built_->model.num_experts == 0) {
      text +=
          "warning: router_aux_loss_coef has no effect, since the model has no "
          "experts.\n";
    }
    text += ConfigWarnings(task_name_, config_, scheduler_, record_.steps,
                           rank_.world().size());
    if (const auto& adapter = tuning_.continued) {
      text += modality_->WarningOfAdapter(adapter->folder);
      if (!models::AnyQuantized(weights_.sources))
        text += checkpoint::WarningOfFourBits(adapter->folder);
    }
    if (const auto& start = folder_->start()) {
      absl::StrAppend(&text, "Resuming from ", start->folder.string(), ".\n");
    }
    return text;
  }

  // The config with which the run would be repeated.
  Config AsRun() const {
    Config config = config_;
    config.compute.bf16 = rank_.kernels().uses_bf16();
    config.compute.enable_activation_checkpointing =
        registry::Value::Bool(recompute_);
    config.model.adapter.reset();
    config.output.resume_from_checkpoint.reset();
    config.output.overwrite_output_dir = false;
    return config;
  }

  absl::StatusOr<std::string> RunConfig() const {
    ABSL_ASSIGN_OR_RETURN(const registry::Value settings,
                          ResolveSettings(AsRun()));
    return absl::StrCat(checkpoint::kRunConfigStart, ProgramName(), " ",
                        task_name_, " run.yaml output_dir=NEW_FOLDER\n",
                        checkpoint::kMemoryComment, HumanBytes(needed_bytes_),
                        "\n", registry::ToYaml(settings));
  }

  const std::string task_name_;
  const runtime::Rank& rank_;
  Config config_;
  train::Task task_;
  std::shared_ptr<const train::Optimizer> optimizer_;
  std::unique_ptr<checkpoint::RunFolder> folder_;
  sharding::Strategy strategy_;
  StartingModel start_;
  checkpoint::BaseModel& base_ = start_.base;
  checkpoint::Tuning tuning_;
  std::unique_ptr<train::Modality> modality_;
  train::DataLoaders loaders_;
  // Null unless answers are evaluated.
  std::unique_ptr<train::AnswerEvaluation> answers_;
  std::optional<train::BestStep> best_;
  train::GenerationMemory generation_memory_;
  train::Scheduler scheduler_;
  checkpoint::BaseWeights weights_;
  std::unique_ptr<peft::BuiltModel> built_;
  checkpoint::RunRecord record_;
  // Only the leader has one.
  std::unique_ptr<checkpoint::WeightsDigest> digest_;
  bool recompute_ = false;
  int64_t pass_tokens_ = 0;
  bool packs_frozen_ = false;
  int64_t needed_bytes_ = 0;
};

}  // namespace

absl::Status TrainCommand(std::string_view task, const runtime::Rank& rank,
                          const Config& config) {
  return Training(task, rank, config).Start();
}

}  // namespace temper::cli
