#include "data/speech/schedule.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "absl/log/check.h"

namespace temper::data::speech {

Schedule::Schedule(std::shared_ptr<const Corpus> corpus, const Config& config,
                   const ScheduleConfig& steps)
    : corpus_(std::move(corpus)),
      sampling_(std::make_unique<SamplingConfig>(config.sampling)),
      key_(config.OrderKey()),
      edges_(BucketEdges(*corpus_, *sampling_)),
      batches_per_step_(
          steps.global_batch_size.value_or(steps.micro_batch_size) /
          steps.micro_batch_size) {
  if (!sampling_->batch_size && !sampling_->batch_duration) {
    sampling_->batch_size = steps.micro_batch_size;
  }
}

absl::StatusOr<Schedule> Schedule::Create(std::shared_ptr<const Corpus> corpus,
                                          const Config& config,
                                          const ScheduleConfig& steps) {
  ABSL_RETURN_IF_ERROR(steps.Validate());
  Schedule schedule(std::move(corpus), config, steps);
  if (schedule.SamplerOf(0).Next(1).empty()) {
    return Refuse(
        "drop_last leaves no batch, because the %d clips fill none. Turn it "
        "off, or make batches smaller.",
        schedule.corpus().utterances.size());
  }
  schedule.steps_ = steps.max_steps.value_or(0);
  if (schedule.steps_ > 0) return schedule;
  if (IsEndless(schedule.corpus(), config.sampling)) {
    return Refuse(
        "A weighted mix is endless. Set max_steps, or set force_finite to make "
        "an epoch one pass over every source.");
  }
  schedule.steps_ = 0;
  for (int64_t epoch = 0; static_cast<double>(epoch) < steps.num_train_epochs;
       ++epoch) {
    schedule.steps_ +=
        StepsOfEpoch(schedule.CountSteps(epoch),
                     steps.num_train_epochs - static_cast<double>(epoch));
  }
  return schedule;
}

absl::StatusOr<Schedule> Schedule::ForEvaluation(
    std::shared_ptr<const Corpus> corpus, Config config, ScheduleConfig steps) {
  config.sampling.force_finite = true;
  config.sampling.drop_last = false;
  // Every rank must draw the same order, whatever was asked for.
  config.shard_seed = "randomized";
  steps.num_train_epochs = 1;
  steps.max_steps.reset();
  return Create(std::move(corpus), config, steps);
}

Sampler Schedule::SamplerOf(int64_t epoch) const {
  return {*corpus_, *sampling_, edges_, key_.Fold(epoch)};
}

int64_t Schedule::CountSteps(int64_t epoch) const {
  int64_t steps = 0;
  for (Sampler sampler = SamplerOf(epoch);
       !sampler.Next(batches_per_step_).empty();) {
    ++steps;
  }
  return steps;
}

int64_t Schedule::StepsPerEpoch() const {
  return IsEndless(*corpus_, *sampling_) ? steps_ : CountSteps(0);
}

Step Schedule::Get(int64_t number) {
  CHECK(number >= 1 && number <= steps_)
      << "step " << number << " of " << steps_;
  if (sampler_ == nullptr || number <= last_step_) {
    last_step_ = epoch_ = 0;
    sampler_ = std::make_unique<Sampler>(SamplerOf(0));
  }
  std::vector<Batch> batches;
  while (last_step_ < number) {
    batches = sampler_->Next(batches_per_step_);
    if (batches.empty()) {
      sampler_ = std::make_unique<Sampler>(SamplerOf(++epoch_));
    } else {
      ++last_step_;
    }
  }
  Step step{.epoch = epoch_};
  int64_t drawn = 0;
  for (Batch& batch : batches) {
    double seconds = 0;
    for (const uint32_t index : batch)
      seconds += corpus_->utterances.duration(index);
    const int64_t first = std::exchange(drawn, drawn + std::ssize(batch));
    step.batches.push_back({std::move(batch), first, seconds});
  }
  std::ranges::stable_sort(step.batches, std::greater(),
                           &ScheduledBatch::seconds);
  return step;
}

}  // namespace temper::data::speech
