// Carries requests from the server's threads to the engine's, and tokens back.

#ifndef TEMPER_CLI_SERVE_REQUEST_QUEUE_H_
#define TEMPER_CLI_SERVE_REQUEST_QUEUE_H_

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "inference/request.h"

namespace temper::inference {
class Engine;
}  // namespace temper::inference

namespace temper::cli {

// The most answers that may be waiting or under way.
inline constexpr int64_t kMostQueued = 1024;

// One token of an answer, or its end.
struct Update {
  // The index of the answer among those of its ticket.
  size_t choice = 0;
  std::string text;
  inference::TokenLogprob token;
  std::vector<inference::TokenLogprob> top;
  // Set in an answer's last update, which has nothing else.
  std::optional<inference::Completion> end;
};

class RequestQueue {
 private:
  struct Job;

 public:
  // A client's place. Destroying it cancels what has not finished.
  class Ticket {
   public:
    Ticket(RequestQueue& queue, std::shared_ptr<Job> job);
    ~Ticket();
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;

    // Returns the updates since the last call. It waits for a tenth of a second
    // if there are none. Fails once the answers cannot be finished.
    absl::StatusOr<std::vector<Update>> Next();

   private:
    RequestQueue& queue_;
    const std::shared_ptr<Job> job_;
  };

  // Thread-safe. Returns ResourceExhausted if the queue is full.
  absl::StatusOr<std::unique_ptr<Ticket>> Submit(
      std::vector<inference::Request> requests);

  // Serves on the calling thread until `check` fails, and returns that failure.
  // If the model throws, the requests under way fail, and a new engine goes on.
  absl::Status Run(
      absl::FunctionRef<std::unique_ptr<inference::Engine>()> make_engine,
      absl::FunctionRef<absl::Status()> check);

 private:
  struct Running {
    std::shared_ptr<Job> job;
    size_t choice = 0;
  };

  void Exchange(inference::Engine& engine);
  void Post(Job& job, Update update);
  void FailAll(const absl::Status& failure);

  // Only the engine's thread uses this.
  std::map<int64_t, Running> running_;

  // Guards the rest, and every job.
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::vector<std::shared_ptr<Job>> new_jobs_;
  int64_t queued_ = 0;
  bool closed_ = false;
};

}  // namespace temper::cli

#endif  // TEMPER_CLI_SERVE_REQUEST_QUEUE_H_
