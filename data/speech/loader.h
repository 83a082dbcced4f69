// Decodes one rank's batches on threads, a step ahead of their use:
//
//   Loader loader(std::move(schedule), {.rank = rank, .world_size = ranks});
//   for (int64_t number = 1; number <= loader.schedule().steps(); ++number) {
//     ABSL_ASSIGN_OR_RETURN(const LoadedStep step, loader.Load(number));
//   }
//
// Threads never change what is loaded, or its order.

#ifndef TEMPER_DATA_SPEECH_LOADER_H_
#define TEMPER_DATA_SPEECH_LOADER_H_

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/status.h"
#include "data/speech/audio.h"
#include "data/speech/schedule.h"

namespace temper::data::speech {

struct Clip {
  Utterance utterance;
  // What AudioReader::Read gave, after the transform. Empty in another rank's
  // batch.
  absl::StatusOr<std::vector<float>> values = std::vector<float>();
};

struct LoadedStep {
  Step plan;
  // For each of the plan's batches, whichever rank takes it.
  std::vector<std::vector<Clip>> clips;
};

struct LoaderOptions {
  int rank = 0;
  int world_size = 1;
  int threads = 1;
  int sample_rate = 16000;
  // If set, turns samples into features. Called from several threads.
  std::function<std::vector<float>(std::vector<float>)> transform;
};

// For one calling thread. Holds the audio of two steps at most.
class Loader {
 public:
  Loader(Schedule schedule, LoaderOptions options);

  const Schedule& schedule() const { return schedule_; }

  // Returns step `number`, and starts on the one after it.
  absl::StatusOr<LoadedStep> Load(int64_t number);

 private:
  using Task = std::packaged_task<absl::StatusOr<std::vector<float>>()>;
  struct Pending {
    int64_t number = 0;
    LoadedStep step;
    // For this rank's clips, in order.
    std::vector<std::future<absl::StatusOr<std::vector<float>>>> values;
  };

  absl::StatusOr<Pending> Start(int64_t number);
  absl::StatusOr<std::vector<float>> Decode(const Utterance& utterance);
  void Work(const std::stop_token& stop);

  Schedule schedule_;
  const LoaderOptions options_;
  AudioReader reader_;
  std::optional<Pending> next_;
  std::mutex mutex_;
  std::condition_variable_any has_tasks_;
  std::deque<Task> tasks_;
  // Last, so that they end before what they use.
  std::vector<std::jthread> threads_;
};

}  // namespace temper::data::speech

#endif  // TEMPER_DATA_SPEECH_LOADER_H_
