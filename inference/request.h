// What the engine is asked for, and what it gives.

#ifndef TEMPER_INFERENCE_REQUEST_H_
#define TEMPER_INFERENCE_REQUEST_H_

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "base/random.h"
#include "kernels/sampling.h"

namespace temper::inference {

struct TokenLogprob {
  int32_t token = 0;
  float logprob = 0;
};

// For each token that the model read, the experts of each layer.
using Routing = std::vector<std::vector<std::vector<int32_t>>>;

struct Completion {
  // With the stop token, if one came.
  std::vector<int32_t> tokens;
  // Under the model's own distribution, whatever the sampling.
  std::vector<float> logprobs;
  // If asked for: the likeliest tokens at each place, in order.
  std::vector<std::vector<TokenLogprob>> top_logprobs;
  // Without special tokens, and up to any stop string.
  std::string text;
  // If asked for. It covers the prompt, and all of `tokens` but the last.
  Routing routing_indices;
  // Whether `max_new_tokens` ended it.
  bool truncated = false;
  // The tokens of the prompt that the cache already had.
  int64_t cached_tokens = 0;
  // Fails if the model gave logits that are not numbers.
  absl::Status status;
};

struct Request {
  // Not empty.
  std::vector<int32_t> prompt;
  // See models::Pass::adapters.
  int adapter = -1;
  // For a speech model: the clip that the prompt attends to.
  int clip = 0;
  // Token number i is drawn with Uniform(i).
  RandomKey key{0};
  int64_t max_new_tokens = 1;
  kernels::Sampling sampling;
  // Makes the tokens of the prompt and of the answer so far less likely. Their
  // logits are divided by it, or multiplied if they are negative.
  double repetition_penalty = 1;
  // Texts that end the answer. None is empty.
  std::vector<std::string> stop;
  // Tokens that are never drawn, and tokens that are never drawn first.
  absl::Span<const int32_t> suppressed;
  absl::Span<const int32_t> suppressed_first;
  // For the log-probabilities alone, the logits are divided by this.
  double logprob_temperature = 1;
  int64_t top_logprobs = 0;
  // If set, called after each token, with the text that has become certain.
  std::function<void(const Completion&, std::string_view)> on_token;
};

}  // namespace temper::inference

#endif  // TEMPER_INFERENCE_REQUEST_H_
