// Chooses the next token of several requests, on the device of their logits.

#ifndef TEMPER_INFERENCE_SAMPLER_H_
#define TEMPER_INFERENCE_SAMPLER_H_

#include <vector>

#include "absl/types/span.h"
#include "inference/request.h"
#include "kernels/kernels.h"

namespace temper::inference {

struct SamplerInput {
  const Request* request = nullptr;
  // The prompt and the answer so far.
  absl::Span<const int32_t> tokens;
};

struct Sampled {
  TokenLogprob chosen;
  // As many as Request::top_logprobs asks for.
  std::vector<TokenLogprob> top;
};

// `logits` has a row for each input, and may be overwritten.
std::vector<Sampled> SampleNext(kernels::Kernels& kernels,
                                const at::Tensor& logits,
                                absl::Span<const SamplerInput> inputs);

}  // namespace temper::inference

#endif  // TEMPER_INFERENCE_SAMPLER_H_
