#include "inference/sampler.h"

#include <algorithm>
#include <limits>

#include "models/head.h"
#include "models/pass.h"

namespace temper::inference {
namespace {

using at::Tensor;
using models::Elements;

int64_t Generated(const SamplerInput& input) {
  return std::ssize(input.tokens) - std::ssize(input.request->prompt);
}

bool ChangesLogits(const SamplerInput& input) {
  const Request& request = *input.request;
  return request.repetition_penalty != 1 || !request.suppressed.empty() ||
         !request.suppressed_first.empty();
}

void ChangeLogits(kernels::Device& device, const SamplerInput& input,
                  const Tensor& logits) {
  const Request& request = *input.request;
  const auto upload = [&](absl::Span<const int32_t> tokens) {
    return device.Upload(models::ToTensor(tokens).to(at::kLong));
  };
  if (const double penalty = request.repetition_penalty; penalty != 1) {
    const Tensor seen = upload(input.tokens);
    const Tensor values = logits.index_select(0, seen);
    logits.index_copy_(
        0, seen, values.mul(penalty).where(values.lt(0), values.div(penalty)));
  }
  const auto suppress = [&](absl::Span<const int32_t> tokens) {
    if (tokens.empty()) return;
    logits.index_fill_(0, upload(tokens),
                       -std::numeric_limits<float>::infinity());
  };
  suppress(request.suppressed);
  if (Generated(input) == 0) suppress(request.suppressed_first);
}

// A log-probability differs from its logit by the same amount for all tokens.
std::vector<TokenLogprob> Likeliest(const Tensor& logits, int64_t count,
                                    TokenLogprob known) {
  const auto [values, ids] = logits.topk(std::min(count, logits.size(0)));
  const Tensor gaps = values.to(at::kFloat).sub(logits[known.token]).cpu();
  const Tensor tokens = ids.to(at::kCPU, at::kInt);
  std::vector<TokenLogprob> top;
  for (const int32_t token : Elements<int32_t>(tokens)) {
    top.push_back({token, known.logprob + Elements<float>(gaps)[top.size()]});
  }
  return top;
}

}  // namespace

std::vector<Sampled> SampleNext(kernels::Kernels& kernels, const Tensor& logits,
                                absl::Span<const SamplerInput> inputs) {
  kernels::Device& device = kernels.device();
  const Tensor changed = std::ranges::any_of(inputs, ChangesLogits)
                             ? logits.to(at::kFloat, false, /*copy=*/true)
                             : logits;
  std::vector<kernels::Draw> draws;
  for (const SamplerInput& input : inputs) {
    if (ChangesLogits(input)) {
      ChangeLogits(device, input, changed[std::ssize(draws)]);
    }
    draws.push_back({input.request->sampling,
                     input.request->key.Uniform(Generated(input))});
  }
  const Tensor tokens = device.Download(kernels.Sample(changed, draws));
  for (int64_t row = 0; row < logits.size(0); ++row) {
    models::ApplyTemperature(logits[row],
                             inputs[row].request->logprob_temperature);
  }
  device.Wait();
  const Tensor logprobs =
      device.Download(kernels.CrossEntropy(logits, tokens, {}));
  device.Wait();

  std::vector<Sampled> sampled(inputs.size());
  for (int64_t row = 0; row < logits.size(0); ++row) {
    auto& [chosen, top] = sampled[row];
    chosen = {Elements<int32_t>(tokens)[row], Elements<float>(logprobs)[row]};
    if (const int64_t count = inputs[row].request->top_logprobs; count > 0) {
      top = Likeliest(logits[row], count, chosen);
    }
  }
  return sampled;
}

}  // namespace temper::inference
