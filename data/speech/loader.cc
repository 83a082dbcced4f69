#include "data/speech/loader.h"

#include <algorithm>
#include <utility>

namespace temper::data::speech {

Loader::Loader(Schedule schedule, LoaderOptions options)
    : schedule_(std::move(schedule)),
      options_(std::move(options)),
      reader_(options_.sample_rate) {
  for (int i = 0; i < std::max(options_.threads, 1); ++i) {
    threads_.emplace_back([this](const std::stop_token& stop) { Work(stop); });
  }
}

void Loader::Work(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::unique_lock lock(mutex_);
    if (!has_tasks_.wait(lock, stop, [this] { return !tasks_.empty(); }))
      return;
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

absl::StatusOr<std::vector<float>> Loader::Decode(const Utterance& utterance) {
  ABSL_ASSIGN_OR_RETURN(std::vector<float> samples, reader_.Read(utterance));
  if (options_.transform) return options_.transform(std::move(samples));
  return samples;
}

absl::StatusOr<Loader::Pending> Loader::Start(int64_t number) {
  Pending pending{number, {schedule_.Get(number)}};
  std::vector<Task> tasks;
  for (const ScheduledBatch& batch : pending.step.plan.batches) {
    const bool own =
        std::ssize(pending.step.clips) % options_.world_size == options_.rank;
    std::vector<Clip>& clips = pending.step.clips.emplace_back();
    for (const uint32_t index : batch.utterances) {
      ABSL_ASSIGN_OR_RETURN(clips.emplace_back().utterance,
                            schedule_.corpus().utterances.Get(index));
      if (!own) continue;
      tasks.emplace_back([this, utterance = clips.back().utterance] {
        return Decode(utterance);
      });
      pending.values.push_back(tasks.back().get_future());
    }
  }
  const std::scoped_lock lock(mutex_);
  for (Task& task : tasks) tasks_.push_back(std::move(task));
  has_tasks_.notify_all();
  return pending;
}

absl::StatusOr<LoadedStep> Loader::Load(int64_t number) {
  if (!next_ || next_->number != number) {
    ABSL_ASSIGN_OR_RETURN(next_, Start(number));
  }
  Pending pending = *std::exchange(next_, std::nullopt);
  if (number < schedule_.steps()) {
    ABSL_ASSIGN_OR_RETURN(next_, Start(number + 1));
  }
  auto value = pending.values.begin();
  std::vector<std::vector<Clip>>& batches = pending.step.clips;
  for (size_t i = options_.rank; i < batches.size(); i += options_.world_size) {
    for (Clip& clip : batches[i]) clip.values = (value++)->get();
  }
  return std::move(pending.step);
}

}  // namespace temper::data::speech
