#include "train/online/grpo.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <utility>

#include "base/hash.h"
#include "inference/many_ranks.h"
#include "inference/scorers/reward_model.h"
#include "models/document_pass.h"
#include "models/head.h"
#include "train/objectives/supervised.h"
#include "train/online/policy_loss.h"
#include "train/online/sampling_loader.h"
#include "train/policy.h"
#include "train/sample_log.h"
#include "train/step/chunks.h"

namespace temper::train {
namespace {

// What the loader tells the objective about the current step.
struct Round {
  struct Answer {
    double advantage = 0;
    std::vector<float> sampled;
    // Set on the rank that trains on it, if `beta` is above 0.
    std::vector<float> reference;
  };

  // By Document::index.
  std::vector<Answer> answers;
  // Of the answers that are not masked.
  int64_t tokens = 0;
  // The objective keeps this: the most that a token's log-probability has
  // moved.
  double gap = 0;
};

class Grpo final : public Objective {
 public:
  Grpo(const Config& config, std::shared_ptr<Round> round)
      : config_(config.online),
        temperature_(config.generation.temperature),
        round_(std::move(round)) {}

  std::vector<std::string> metrics() const override {
    if (config_.beta > 0) return {"loss", "clip-ratio", "kl"};
    return {"loss", "clip-ratio"};
  }

  void Count(const data::MicroBatch& batch,
             absl::Span<double> counts) const override {
    for (double& count : counts)
      count += static_cast<double>(batch.documents.size());
  }

  void Apply(const data::MicroBatch& batch, Head& head,
             const MetricSums& totals) const override {
    models::Readout readout = TargetsOf(batch, 0);
    readout.temperature = temperature_;
    const std::vector<float> all = head.Read(0, readout);
    std::vector<float> weights;
    for (const data::Document& document : batch.documents) {
      const auto& [advantage, sampled, reference] =
          round_->answers[document.index];
      const auto now =
          absl::MakeConstSpan(all).subspan(weights.size(), sampled.size());
      for (size_t i = 0; i < now.size(); ++i) {
        round_->gap =
            std::max(round_->gap, std::abs(double{now[i]} - sampled[i]));
      }
      const PolicyLoss loss =
          ComputePolicyLoss({now, sampled, reference}, advantage, config_);
      const auto divisor = static_cast<double>(
          LossDivisor(std::ssize(now), std::ssize(round_->answers),
                      round_->tokens, config_));
      for (const double gradient : loss.gradient) {
        weights.push_back(static_cast<float>(-gradient / divisor));
      }
      // The divisors also count answers that are in no batch. So each share is
      // multiplied by the count that its metric will be divided by.
      const auto tokens = static_cast<double>(round_->tokens);
      const std::array shares = {loss.loss / divisor, loss.clipped / tokens,
                                 loss.kl / tokens};
      for (size_t i = 0; i < totals.sums.size(); ++i)
        totals.sums[i] += shares[i] * totals.counts[i];
    }
    head.Train(0, readout, weights, nullptr);
  }

 private:
  const OnlineConfig config_;
  const double temperature_;
  const std::shared_ptr<Round> round_;
};

class GrpoLoader final : public SamplingLoader {
 public:
  GrpoLoader(Setup setup, const Config& config, inference::ScorerList scorers,
             std::shared_ptr<Round> round)
      : SamplingLoader(std::move(setup)),
        config_(config.online),
        skips_(!(config_.beta > 0) &&
               config.objective.router_aux_loss_coef == 0),
        scorers_(std::move(scorers)),
        round_(std::move(round)) {}

  LoaderInfo info() const override {
    LoaderInfo info = SamplingLoader::info();
    info.uses_initial_model = config_.beta > 0;
    return info;
  }

  absl::Status Attach(Policy& policy) override {
    ABSL_RETURN_IF_ERROR(SamplingLoader::Attach(policy));
    return inference::StartScorers(*setup_.rank, scorers_);
  }

  absl::StatusOr<std::vector<Batch>> Step(int64_t step) override {
    const int64_t round = (step - 1) / setup_.iterations + 1;
    iteration_ = (step - 1) % setup_.iterations;
    round_->gap = 0;
    if (iteration_ == 0) {
      ABSL_RETURN_IF_ERROR(Sample(round));
      ABSL_RETURN_IF_ERROR(Rate());
    } else if (round_->answers.empty()) {
      Ask(round);
      ABSL_RETURN_IF_ERROR(At("the checkpoint's samples", ReadState()));
    } else {
      return batches_;
    }
    Judge();
    batches_ = Batches([&](size_t i) {
      return !IsMasked(answers_[i]) && (!skips_ || advantages_.values[i] != 0);
    });
    if (config_.beta > 0) {
      ABSL_RETURN_IF_ERROR(
          policy_->WithInitialModel([&](const models::Model& model) {
            for (const Batch& batch : batches_) AddReference(model, batch.rows);
          }));
    }
    return batches_;
  }

  absl::StatusOr<LoaderReport> Report() override {
    ABSL_ASSIGN_OR_RETURN(LoaderReport report, SamplingLoader::Report());
    distributed::Group& world = setup_.rank->world();
    std::vector<double> gaps(world.size());
    if (iteration_ == 0) gaps[world.rank()] = round_->gap;
    ABSL_RETURN_IF_ERROR(world.Sum(absl::MakeSpan(gaps)));
    std::vector<Metric> metrics = {{"reward", advantages_.mean}};
    for (const std::string& name : scorers_.names()) {
      metrics.push_back({name, MeanScore(metrics.size() - 1)});
    }
    metrics.insert(metrics.end(), {{"reward-std", advantages_.deviation},
                                   {"zero-std-groups", advantages_.flat_groups},
                                   {"logprob-gap", std::ranges::max(gaps)}});
    report.metrics.insert(report.metrics.begin(), metrics.begin(),
                          metrics.end());
    if (iteration_ > 0) return report;
    for (size_t i = 0; i < std::min(answers_.size(), SampleLog::kMostAnswers);
         ++i) {
      io::Json& answer = report.answers.emplace_back(DescribeAnswer(
          *questions_[i], answers_[i].text, scorers_.names(), scores_[i]));
      const inference::Score reward = scorers_.Reward(scores_[i]);
      answer["reward"] = reward ? io::Json(*reward) : io::Json();
    }
    report.warning = WarningOfFlatGroups();
    return report;
  }

  // Later iterations need the samples, which later weights would not give
  // again.
  std::string State() const override {
    if (setup_.iterations == 1) return "";
    io::Json state = io::Json::array();
    for (size_t i = 0;
         iteration_ + 1 < setup_.iterations && i < answers_.size(); ++i) {
      io::Json& answer = state.emplace_back(inference::ToJson(answers_[i]));
      for (const inference::Score& score : scores_[i]) {
        answer["scores"].push_back(score ? io::Json(*score) : io::Json());
      }
    }
    return io::DumpJson(
        {{"rewards", RewardsHash()}, {"answers", std::move(state)}});
  }

  void Restore(const std::string& state) override { restored_ = state; }

 private:
  absl::Status Rate() {
    ABSL_ASSIGN_OR_RETURN(
        scores_,
        inference::RateOnLeader(*setup_.rank, scorers_, questions_, answers_));
    return absl::OkStatus();
  }

  // A run may resume with other rewards than those that gave the stored scores.
  std::string RewardsHash() const {
    return Sha256(
        registry::ToInlineYaml(registry::Value::List(config_.rewards)));
  }

  absl::Status ReadState() {
    ABSL_ASSIGN_OR_RETURN(const io::Json state,
                          io::ParseJson(restored_, "state"));
    ABSL_ASSIGN_OR_RETURN(const io::Json* entries,
                          io::GetArray(state, "answers"));
    const bool same_rewards =
        io::Get<std::string>(state, "rewards").value_or("") == RewardsHash();
    for (const io::Json& entry : *entries) {
      ABSL_ASSIGN_OR_RETURN(const auto answer, inference::CompletionOf(entry));
      ABSL_ASSIGN_OR_RETURN(const io::Json* scores,
                            io::GetArray(entry, "scores"));
      if (answer.tokens.empty() ||
          answer.tokens.size() != answer.logprobs.size() ||
          (same_rewards && scores->size() != scorers_.names().size())) {
        break;
      }
      answers_.push_back(answer);
      scores_.emplace_back();
      for (const io::Json& score : *scores) {
        scores_.back().push_back(score.is_number() ? score.get<double>()
                                                   : inference::Score());
      }
    }
    if (answers_.size() != questions_.size()) {
      return Refuse("they are damaged. Resume from another checkpoint.");
    }
    return same_rewards ? absl::OkStatus() : Rate();
  }

  bool IsMasked(const inference::Completion& answer) const {
    return config_.mask_truncated_completions && answer.truncated;
  }

  double MeanScore(size_t scorer) const {
    double sum = 0;
    double count = 0;
    for (const std::vector<inference::Score>& scores : scores_) {
      sum += scores[scorer].value_or(0);
      count += scores[scorer] ? 1 : 0;
    }
    return sum / count;
  }

  void Judge() {
    std::vector<inference::Score> rewards;
    rewards.reserve(scores_.size());
    for (const std::vector<inference::Score>& scores : scores_)
      rewards.push_back(scorers_.Reward(scores));
    advantages_ = ComputeAdvantages(rewards, config_);
    *round_ = {};
    for (size_t i = 0; i < answers_.size(); ++i) {
      round_->answers.push_back({advantages_.values[i], answers_[i].logprobs});
      if (!IsMasked(answers_[i]))
        round_->tokens += std::ssize(answers_[i].tokens);
    }
  }

  void AddReference(const models::Model& model,
                    const data::MicroBatch& batch) const {
    if (batch.documents.empty()) return;
    const models::Pass pass{.kernels = &setup_.rank->kernels()};
    models::Readout readout = TargetsOf(batch, 0);
    readout.temperature = setup_.generation.temperature;
    const at::Tensor read = models::ReadHead(
        pass, *model.head,
        models::HiddenStates(model, pass, batch.tokens, DocumentLengths(batch)),
        readout);
    pass.device().Wait();
    const float* next = models::Elements<float>(read).data();
    for (const data::Document& document : batch.documents) {
      Round::Answer& answer = round_->answers[document.index];
      answer.reference.assign(next, next + answer.sampled.size());
      next += answer.sampled.size();
    }
  }

  // Looks at 64 groups or more at a time, and warns only once.
  std::string WarningOfFlatGroups() {
    constexpr double kGroups = 64;
    const auto rewarded = [&](const auto& scores) {
      return scorers_.Reward(scores).has_value();
    };
    if (!warned_ && std::ranges::none_of(scores_, rewarded)) {
      warned_ = true;
      return "warning: no scorer gave any answer of this step a score. Check "
             "that the rows hold the references that `rewards` needs.";
    }
    const double groups = static_cast<double>(answers_.size()) /
                          static_cast<double>(setup_.group);
    groups_ += groups;
    flat_groups_ += groups * advantages_.flat_groups;
    if (warned_ || groups_ < kGroups) return "";
    const double share =
        std::exchange(flat_groups_, 0) / std::exchange(groups_, 0);
    warned_ = share >= 0.95;
    if (!warned_) return "";
    return absl::StrFormat(
        "warning: in %.0f%% of the latest groups, all answers got the same "
        "reward, which teaches nothing. The task is too hard or already "
        "learnt. "
        "Try partial rewards, a higher temperature or num_generations, or "
        "supervised tuning first.",
        100 * share);
  }

  const OnlineConfig config_;
  // Whether an answer with no advantage has no gradient.
  const bool skips_;
  inference::ScorerList scorers_;
  const std::shared_ptr<Round> round_;
  // For the current round.
  std::vector<std::vector<inference::Score>> scores_;
  Advantages advantages_;
  std::vector<Batch> batches_;
  int64_t iteration_ = 0;

  std::string restored_;
  double groups_ = 0;
  double flat_groups_ = 0;
  bool warned_ = false;
};

}  // namespace

absl::StatusOr<Task> MakeGrpo(const Config& config) {
  if (config.online.rewards.empty()) {
    return Refuse(
        "rewards is empty. Name a scorer, as in rewards=[exact_match].");
  }
  const auto round = std::make_shared<Round>();
  Task task{[config, round](int64_t) {
    return std::make_unique<Grpo>(config, round);
  }};
  task.load = [round](const TaskInputs& in) -> absl::StatusOr<DataLoaders> {
    const OnlineConfig& online = in.config.online;
    ABSL_ASSIGN_OR_RETURN(inference::ScorerList scorers,
                          inference::ScorerList::Open(
                              "rewards", online.rewards,
                              inference::RewardModelsOn(in.rank, in.config)));
    ABSL_ASSIGN_OR_RETURN(
        SamplingLoader::Setup setup,
        SamplingLoader::Prepare(in.rank, in.config, in.modality, in.base,
                                /*training=*/true, online.num_generations,
                                online.num_iterations));
    ABSL_RETURN_IF_ERROR(scorers.Check(setup.rows.questions));
    DataLoaders loaders = LoadersFor(setup);
    loaders.train = std::make_unique<GrpoLoader>(std::move(setup), in.config,
                                                 std::move(scorers), round);
    return loaders;
  };
  return task;
}

}  // namespace temper::train
