#include "cli/serve/request_queue.h"

#include <chrono>
#include <exception>
#include <utility>

#include "cli/exceptions.h"
#include "inference/engine.h"

namespace temper::cli {
namespace {

constexpr std::chrono::milliseconds kPollInterval(100);

absl::Status ShuttingDown() {
  return absl::UnavailableError("The server is shutting down.");
}

}  // namespace

struct RequestQueue::Job {
  std::vector<inference::Request> requests;
  std::vector<Update> updates;
  std::condition_variable changed;
  absl::Status failure;
  bool cancelled = false;
};

RequestQueue::Ticket::Ticket(RequestQueue& queue, std::shared_ptr<Job> job)
    : queue_(queue), job_(std::move(job)) {}

RequestQueue::Ticket::~Ticket() {
  const std::scoped_lock lock(queue_.mutex_);
  job_->cancelled = true;
}

absl::StatusOr<std::vector<Update>> RequestQueue::Ticket::Next() {
  std::unique_lock lock(queue_.mutex_);
  job_->changed.wait_for(lock, kPollInterval, [&] {
    return !job_->updates.empty() || !job_->failure.ok();
  });
  ABSL_RETURN_IF_ERROR(job_->failure);
  return std::exchange(job_->updates, {});
}

absl::StatusOr<std::unique_ptr<RequestQueue::Ticket>> RequestQueue::Submit(
    std::vector<inference::Request> requests) {
  const std::scoped_lock lock(mutex_);
  if (closed_) return ShuttingDown();
  if (queued_ + std::ssize(requests) > kMostQueued) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "The server has %d answers to write, and takes %d. Try again later.",
        queued_, kMostQueued));
  }
  queued_ += std::ssize(requests);
  const auto& job = new_jobs_.emplace_back(std::make_shared<Job>());
  job->requests = std::move(requests);
  arrived_.notify_one();
  return std::make_unique<Ticket>(*this, job);
}

absl::Status RequestQueue::Run(
    absl::FunctionRef<std::unique_ptr<inference::Engine>()> make_engine,
    absl::FunctionRef<absl::Status()> check) {
  absl::Status status;
  for (auto engine = make_engine(); (status = check()).ok();) {
    try {
      Exchange(*engine);
      for (auto& [id, completion] : engine->Step()) {
        const auto [job, choice] = std::move(running_.extract(id).mapped());
        Post(*job, {.choice = choice, .end = std::move(completion)});
      }
    } catch (const std::exception& error) {
      FailAll(absl::InternalError(Explain(error).message()));
      engine.reset();
      engine = make_engine();
    }
  }
  {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
  }
  FailAll(ShuttingDown());
  return status;
}

// Gives the engine the new requests, and takes the cancelled ones away.
void RequestQueue::Exchange(inference::Engine& engine) {
  std::unique_lock lock(mutex_);
  if (engine.idle()) {
    arrived_.wait_for(lock, kPollInterval, [&] { return !new_jobs_.empty(); });
  }
  for (const std::shared_ptr<Job>& job : new_jobs_) {
    size_t choice = 0;
    for (inference::Request& request : std::exchange(job->requests, {})) {
      request.on_token = [this, job, choice](
                             const inference::Completion& so_far,
                             std::string_view text) {
        Update update{choice,
                      std::string(text),
                      {so_far.tokens.back(), so_far.logprobs.back()}};
        if (!so_far.top_logprobs.empty())
          update.top = so_far.top_logprobs.back();
        Post(*job, std::move(update));
      };
      running_[engine.Add(std::move(request))] = {job, choice++};
    }
  }
  new_jobs_.clear();
  queued_ -= static_cast<int64_t>(std::erase_if(running_, [&](const auto& one) {
    if (one.second.job->cancelled) engine.Cancel(one.first);
    return one.second.job->cancelled;
  }));
}

void RequestQueue::Post(Job& job, Update update) {
  const std::scoped_lock lock(mutex_);
  if (update.end) {
    --queued_;
    job.failure.Update(update.end->status);
  }
  job.updates.push_back(std::move(update));
  job.changed.notify_one();
}

void RequestQueue::FailAll(const absl::Status& failure) {
  const std::scoped_lock lock(mutex_);
  for (auto& [id, one] : std::exchange(running_, {}))
    new_jobs_.push_back(one.job);
  for (const std::shared_ptr<Job>& job : std::exchange(new_jobs_, {})) {
    job->failure.Update(failure);
    job->changed.notify_one();
  }
  queued_ = 0;
}

}  // namespace temper::cli
