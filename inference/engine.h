// Generates answers for many requests at once. They join and leave between
// steps:
//
//   const int64_t id = engine.Add(request);
//   while (!engine.idle()) {
//     for (const auto& [finished, completion] : engine.Step()) ...
//   }
//
// On a CPU, an answer depends on nothing but its request, and its
// log-probabilities are those of a training pass, bit for bit.

#ifndef TEMPER_INFERENCE_ENGINE_H_
#define TEMPER_INFERENCE_ENGINE_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <limits>
#include <list>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "inference/request.h"
#include "inference/stop_finder.h"
#include "models/decode_cache.h"
#include "models/stage.h"
#include "tokenizer/tokenizer.h"

namespace temper::models {
struct RouterLog;
}  // namespace temper::models

namespace temper::inference {

// The most answers that are generated at once. More would be no faster.
constexpr int64_t MostRunning(bool on_gpu) { return on_gpu ? 256 : 64; }

struct EngineOptions {
  std::vector<int32_t> stop_tokens;
  // Without one, completions have no text.
  std::optional<tokenizer::Tokenizer> tokenizer;
  bool routing_indices = false;
  // The most tokens of prompts that one step reads.
  int64_t chunk_tokens = 512;
  // How many prompts and finished answers stay in the cache, for later prompts
  // that start with them.
  int64_t kept_prefixes = 4;
  // Whether later prompts will go on from earlier ones, as the turns of a chat
  // do.
  bool conversations = false;
  // Past this size of the cache, later requests wait for earlier ones. Only the
  // earliest may exceed it.
  int64_t cache_bytes = std::numeric_limits<int64_t>::max();
  // If set, replaces the default forward pass, for a model that reads more than
  // tokens. A chunk's sequence is the clip of its request.
  std::function<at::Tensor(const models::Pass&,
                           absl::Span<const int32_t> tokens,
                           absl::Span<const models::DecodeCache::Chunk>)>
      hidden_states;
};

// Requires all the model's parameters, which must not change while it lives.
// Not thread-safe.
class Engine {
 public:
  Engine(const models::Model& model, kernels::Kernels& kernels,
         EngineOptions options);

  // Returns the request's id. Ids rise, and earlier requests are served first.
  int64_t Add(Request request);

  // Drops a request, unless it has finished.
  void Cancel(int64_t id);

  // Runs the model once: a token for each answer under way, and some of the new
  // prompts. Returns the requests that this finished.
  std::vector<std::pair<int64_t, Completion>> Step();

  bool idle() const { return running_.empty() && waiting_.empty(); }

  // For tests: the tokens that the model has read, and the cache's size.
  int64_t tokens_read() const { return tokens_read_; }
  int64_t cache_bytes() const { return cache_.bytes(); }

 private:
  // Tokens whose start is in the cache.
  struct Prefix {
    // Its sequence there.
    int64_t id = 0;
    std::vector<int32_t> tokens;
    // Two prefixes have equal keys and values only if these are equal.
    struct Context {
      int adapter = -1;
      int clip = 0;
      // See models::Model::short_context.
      bool is_long = false;

      bool operator==(const Context&) const = default;
    } context;
    Routing routing;
  };

  struct Sequence : Prefix {
    Request request;
    Completion completion;
    std::optional<tokenizer::StreamDecoder> decoder;
    StopFinder stop_finder;
  };

  // The tokens of a sequence that a step reads.
  struct Work {
    Sequence* sequence = nullptr;
    models::DecodeCache::Chunk chunk;
  };

  void Admit();
  std::vector<Work> Schedule();
  int64_t NextKeptLength(const Request& request, int64_t after) const;
  bool Start(Sequence& sequence);
  bool MakeRoom(int64_t bytes, const Sequence* earliest);
  at::Tensor Forward(absl::Span<const Work> work, models::Pass& pass);
  void Record(const models::RouterLog& log, absl::Span<const Work> work) const;
  bool Append(TokenLogprob chosen, Sequence& sequence) const;
  void Keep(const Prefix& prefix);
  void Forget(Prefix& prefix);

  const models::Model& model_;
  kernels::Kernels& kernels_;
  const EngineOptions options_;
  models::DecodeCache cache_;
  int64_t next_id_ = 0;
  int64_t tokens_read_ = 0;
  // All three have the oldest first.
  std::deque<std::pair<int64_t, Request>> waiting_;
  std::list<Sequence> running_;
  std::list<Prefix> kept_;
};

// Runs `requests` on an idle engine, and passes each completion to `done`, in
// order. `before_step` may end it early. Fails if a completion does.
absl::Status Generate(
    Engine& engine, std::vector<Request> requests,
    absl::FunctionRef<absl::Status(size_t, Completion)> done,
    absl::FunctionRef<absl::Status()> before_step = absl::OkStatus);

// The same, and returns the completions.
absl::StatusOr<std::vector<Completion>> GenerateAll(
    Engine& engine, std::vector<Request> requests,
    absl::FunctionRef<absl::Status()> before_step = absl::OkStatus);

}  // namespace temper::inference

#endif  // TEMPER_INFERENCE_ENGINE_H_
