#include "inference/engine.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "inference/sampler.h"
#include "models/document_pass.h"
#include "models/routing.h"

namespace temper::inference {
namespace {

using models::DecodeCache;
using models::ToTensor;

// Waiting a step for another request to read a shared prefix pays only if that
// saves this many tokens, or the whole prompt.
constexpr int64_t kWorthWaiting = 16;

}  // namespace

Engine::Engine(const models::Model& model, kernels::Kernels& kernels,
               EngineOptions options)
    : model_(model), kernels_(kernels), options_(std::move(options)) {}

int64_t Engine::Add(Request request) {
  waiting_.emplace_back(next_id_, std::move(request));
  return next_id_++;
}

void Engine::Cancel(int64_t id) {
  std::erase_if(waiting_, [&](const auto& entry) { return entry.first == id; });
  running_.remove_if([&](const Sequence& s) { return s.id == id; });
  cache_.Remove(id);
}

std::vector<std::pair<int64_t, Completion>> Engine::Step() {
  Admit();
  std::vector<Work> work = Schedule();
  if (work.empty()) return {};
  // Each adapter then needs one set of matmuls.
  std::ranges::stable_sort(
      work, {}, [](const Work& w) { return w.sequence->context.adapter; });
  models::Pass pass{.kernels = &kernels_};
  const at::Tensor hidden = Forward(work, pass);

  std::vector<Sequence*> ready;
  std::vector<SamplerInput> inputs;
  std::vector<int32_t> rows;
  int64_t end = 0;
  for (const auto& [sequence, chunk] : work) {
    end += chunk.count;
    if (chunk.following == 0) {
      ready.push_back(sequence);
      inputs.push_back({&sequence->request, sequence->tokens});
      rows.push_back(static_cast<int32_t>(end - 1));
    } else if (const int64_t length = cache_.length(sequence->id);
               length == NextKeptLength(sequence->request, length - 1)) {
      Keep(*sequence);
    }
  }
  if (ready.empty()) return {};
  std::vector<Sampled> sampled = SampleNext(
      kernels_,
      (*model_.head)(pass.Select(rows), kernels_.Gather(hidden, ToTensor(rows)),
                     nullptr),
      inputs);

  std::vector<std::pair<int64_t, Completion>> finished;
  for (size_t i = 0; i < ready.size(); ++i) {
    Sequence& sequence = *ready[i];
    Completion& completion = sequence.completion;
    if (!sampled[i].top.empty()) {
      completion.top_logprobs.push_back(std::move(sampled[i].top));
    }
    if (!Append(sampled[i].chosen, sequence)) continue;
    if (completion.status.ok()) Keep(sequence);
    completion.routing_indices = std::move(sequence.routing);
    finished.emplace_back(sequence.id, std::move(completion));
  }
  for (const auto& [id, completion] : finished) Cancel(id);
  return finished;
}

void Engine::Admit() {
  const int64_t most = MostRunning(kernels_.device().is_gpu());
  for (; !waiting_.empty() && std::ssize(running_) < most;
       waiting_.pop_front()) {
    auto& [id, request] = waiting_.front();
    Sequence& sequence = running_.emplace_back(
        Sequence{{id, request.prompt, {request.adapter, request.clip}},
                 {},
                 {},
                 {},
                 StopFinder(request.stop)});
    sequence.request = std::move(request);
    if (options_.tokenizer) sequence.decoder.emplace(*options_.tokenizer);
  }
}

std::vector<Engine::Work> Engine::Schedule() {
  std::vector<Work> work;
  int64_t budget = options_.chunk_tokens;
  int64_t added_bytes = 0;
  for (Sequence& sequence : running_) {
    const int64_t size = std::ssize(sequence.tokens);
    const bool is_long =
        model_.short_context > 0 && size > model_.short_context;
    if (std::exchange(sequence.context.is_long, is_long) != is_long) {
      Forget(sequence);
    }
    const bool starts = cache_.length(sequence.id) == 0;
    if (starts && (budget == 0 || !Start(sequence))) continue;

    const int64_t done = cache_.length(sequence.id);
    int64_t count = size - done;
    if (count > 1) count = std::min(count, budget);
    if (const int64_t kept = NextKeptLength(sequence.request, done); kept > 0) {
      count = std::min(count, kept - done);
    }
    if (count == 0) continue;
    const DecodeCache::Chunk chunk{sequence.id, count, size - done - count};
    const int64_t bytes = added_bytes + cache_.BytesToAdd(chunk);
    if (!MakeRoom(bytes, work.empty() ? &sequence : nullptr)) {
      if (starts) Forget(sequence);
      budget = 0;
      continue;
    }
    added_bytes = bytes;
    if (size - done > 1) budget -= count;
    work.push_back({&sequence, chunk});
  }
  return work;
}

// A recurrent state cannot be cut back, so it is kept at the lengths from which
// other requests may start. Returns the first that is above `after`, or else 0.
int64_t Engine::NextKeptLength(const Request& request, int64_t after) const {
  // Other samples of the prompt need all but its last token.
  const int64_t shared = std::ssize(request.prompt) - 1;
  if (cache_.can_truncate() || after >= shared) return 0;
  if (!options_.conversations || !options_.tokenizer) return shared;
  // A template may print the header of a reply differently once that reply is
  // in the past, but the token that opens the turn stays.
  for (int64_t length = shared; length > after; --length) {
    if (options_.tokenizer->IsSpecial(request.prompt[length - 1]))
      return length;
  }
  return shared;
}

// Forks `sequence` from the longest prefix in the cache. Returns false if it
// should wait instead, since an earlier request is about to read a longer one.
bool Engine::Start(Sequence& sequence) {
  // The last token is always read, since that gives the logits.
  const auto usable =
      absl::MakeConstSpan(sequence.tokens).first(sequence.tokens.size() - 1);
  // How much of `other` can be shared, once the cache has `length` of it.
  const auto common = [&](const Prefix& other, int64_t length) -> int64_t {
    if (other.context != sequence.context) return 0;
    const auto read = absl::MakeConstSpan(other.tokens).first(length);
    const int64_t same = std::ranges::mismatch(read, usable).in1 - read.begin();
    return same == length || cache_.can_truncate() ? same : 0;
  };
  const Prefix* donor = nullptr;
  int64_t longest = 0;
  const auto consider = [&](const Prefix& other) {
    const int64_t length = common(other, cache_.length(other.id));
    if (length <= longest) return;
    longest = length;
    donor = &other;
  };
  std::ranges::for_each(kept_, consider);
  std::ranges::for_each(running_, consider);

  for (const Sequence& other : running_) {
    if (&other == &sequence) break;
    const int64_t later = common(other, std::ssize(other.request.prompt) - 1);
    if (later > std::max(longest, cache_.length(other.id)) &&
        (later - longest >= kWorthWaiting || later == std::ssize(usable))) {
      return false;
    }
  }
  if (sequence.completion.tokens.empty()) {
    sequence.completion.cached_tokens = longest;
  }
  if (donor == nullptr) return true;
  cache_.Fork(donor->id, longest, sequence.id);
  sequence.routing = donor->routing;
  if (!sequence.routing.empty()) sequence.routing.resize(longest);
  return true;
}

// Returns whether the cache may grow by `bytes`. It always may for `earliest`,
// to which the latest requests give way. They are read again later.
bool Engine::MakeRoom(int64_t bytes, const Sequence* earliest) {
  const auto fits = [&] {
    return bytes == 0 || cache_.bytes() <= options_.cache_bytes - bytes;
  };
  for (; !fits() && !kept_.empty(); kept_.pop_front()) Forget(kept_.front());
  if (earliest == nullptr) return fits();
  for (auto last = running_.rbegin(); !fits() && &*last != earliest; ++last) {
    Forget(*last);
  }
  return true;
}

at::Tensor Engine::Forward(absl::Span<const Work> work, models::Pass& pass) {
  std::vector<DecodeCache::Chunk> chunks;
  std::vector<int32_t> tokens;
  for (const auto& [sequence, chunk] : work) {
    chunks.push_back(chunk);
    const auto end = sequence->tokens.end() - chunk.following;
    tokens.insert(tokens.end(), end - chunk.count, end);
    pass.adapters.resize(tokens.size(), sequence->context.adapter);
  }
  tokens_read_ += std::ssize(tokens);
  cache_.Advance(chunks, pass);
  if (options_.hidden_states) {
    for (size_t i = 0; i < work.size(); ++i) {
      chunks[i].sequence = work[i].sequence->context.clip;
    }
    return options_.hidden_states(pass, tokens, chunks);
  }
  models::RouterLog log;
  if (options_.routing_indices) pass.router_log = &log;
  at::Tensor hidden = models::Infer(models::NextTokenStages(model_), pass,
                                    {{models::TokensName(), ToTensor(tokens)}});
  pass.router_log = nullptr;
  if (!log.layers.empty()) Record(log, work);
  return hidden;
}

void Engine::Record(const models::RouterLog& log,
                    absl::Span<const Work> work) const {
  int64_t token = 0;
  for (const auto& [sequence, chunk] : work) {
    for (const int64_t end = token + chunk.count; token < end; ++token) {
      auto& layers = sequence->routing.emplace_back();
      for (const models::RouterLog::Layer& layer : log.layers) {
        const auto first = layer.choices.begin() + token * model_.top_k;
        layers.emplace_back(first, first + model_.top_k);
      }
    }
  }
}

// Returns whether the token ends the answer.
bool Engine::Append(TokenLogprob chosen, Sequence& sequence) const {
  Completion& completion = sequence.completion;
  if (std::isnan(chosen.logprob)) {
    completion.status = absl::AbortedError(
        "The model's logits are not finite. Check the weights.");
    return true;
  }
  sequence.tokens.push_back(chosen.token);
  completion.tokens.push_back(chosen.token);
  completion.logprobs.push_back(chosen.logprob);
  const bool stops = std::ranges::count(options_.stop_tokens, chosen.token) > 0;
  const bool last =
      stops || std::ssize(completion.tokens) >= sequence.request.max_new_tokens;

  StopFinder& finder = sequence.stop_finder;
  std::string text;
  if (sequence.decoder) {
    text = sequence.decoder->Add(chosen.token);
    if (last) text += sequence.decoder->Finish();
    text = finder.Add(text);
    if (last && !finder.found()) text += finder.held();
  }
  completion.text += text;
  completion.truncated = last && !stops && !finder.found();
  if (sequence.request.on_token) sequence.request.on_token(completion, text);
  return last || finder.found();
}

void Engine::Keep(const Prefix& prefix) {
  Prefix& kept = kept_.emplace_back(prefix);
  kept.id = next_id_++;
  cache_.Fork(prefix.id, cache_.length(prefix.id), kept.id);
  if (std::ssize(kept_) > options_.kept_prefixes) {
    Forget(kept_.front());
    kept_.pop_front();
  }
}

void Engine::Forget(Prefix& prefix) {
  cache_.Remove(prefix.id);
  prefix.routing.clear();
}

absl::Status Generate(Engine& engine, std::vector<Request> requests,
                      absl::FunctionRef<absl::Status(size_t, Completion)> done,
                      absl::FunctionRef<absl::Status()> before_step) {
  std::vector<int64_t> ids;
  ids.reserve(requests.size());
  for (Request& request : requests)
    ids.push_back(engine.Add(std::move(request)));
  std::map<int64_t, Completion> early;
  absl::Status status;
  for (size_t next = 0; status.ok() && next < ids.size();) {
    if (auto node = early.extract(ids[next])) {
      status = node.mapped().status;
      if (status.ok()) status = done(next++, std::move(node.mapped()));
    } else if (status = before_step(); status.ok()) {
      for (auto& finished : engine.Step()) early.insert(std::move(finished));
    }
  }
  if (!status.ok()) {
    for (const int64_t id : ids) engine.Cancel(id);
  }
  return status;
}

absl::StatusOr<std::vector<Completion>> GenerateAll(
    Engine& engine, std::vector<Request> requests,
    absl::FunctionRef<absl::Status()> before_step) {
  std::vector<Completion> completions;
  const auto add = [&](size_t /*index*/, Completion completion) {
    completions.push_back(std::move(completion));
    return absl::OkStatus();
  };
  ABSL_RETURN_IF_ERROR(Generate(engine, std::move(requests), add, before_step));
  return completions;
}

}  // namespace temper::inference
