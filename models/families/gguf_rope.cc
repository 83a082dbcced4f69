// Finds the GGUF keys from which llama.cpp computes a model's RoPE frequencies.
// Starting from the frequencies, and not from config.json, means that no
// setting can be overlooked: the keys either reproduce them or are refused.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <vector>

#include "base/math.h"
#include "models/families/gguf.h"

namespace temper::models {
namespace {

constexpr double kUsualBase = 10000;

// Frequencies are floats, so their ratios are not exact.
bool Near(double a, double b) { return std::abs(a - b) <= 2e-5 * std::abs(b); }

// Removes that error from a setting, which is usually a round number.
double Rounded(double x) {
  const double unit =
      math::Pow(10, std::floor(math::Log(x) / std::numbers::ln10) - 5);
  return static_cast<float>(std::round(x / unit) * unit);
}

double Unscaled(double base, size_t pair, size_t pairs) {
  return math::Pow(base,
                   -static_cast<double>(pair) / static_cast<double>(pairs));
}

// Every kind of scaling treats the fastest pairs alike, so they give the base.
double FindBase(const std::vector<float>& frequencies) {
  const size_t pairs = frequencies.size();
  double base = kUsualBase;
  for (size_t i = 1; i < pairs; ++i) {
    const double ratio = static_cast<double>(frequencies[i]) / frequencies[0];
    if (ratio <= 0 || ratio >= 1 ||
        (i > 1 && !Near(ratio, Unscaled(base, i, pairs)))) {
      break;
    }
    base =
        math::Pow(ratio, -static_cast<double>(pairs) / static_cast<double>(i));
  }
  return Rounded(base);
}

// What divides each unscaled frequency.
std::vector<float> Factors(const std::vector<float>& frequencies, double base) {
  constexpr double kStopped = 1e30;
  std::vector<float> factors;
  for (const float frequency : frequencies) {
    const double unscaled = Unscaled(base, factors.size(), frequencies.size());
    factors.push_back(
        static_cast<float>(frequency > 0 ? unscaled / frequency : kStopped));
  }
  return factors;
}

bool AllNear(const std::vector<float>& factors, double value) {
  return std::ranges::all_of(factors, [&](float x) { return Near(x, value); });
}

// Returns the factor for which llama.cpp's YaRN gives `factors`, if there is
// one. That YaRN always has the default betas, and always does `truncate`.
std::optional<double> FindYarnFactor(const std::vector<float>& factors,
                                     double base, int64_t context,
                                     bool truncate) {
  const auto pairs = static_cast<double>(factors.size());
  const auto pair_that_turns = [&](double turns) {
    return pairs *
           math::Log(static_cast<double>(context) /
                     (turns * 2 * std::numbers::pi)) /
           math::Log(base);
  };
  const double fast = pair_that_turns(32);
  const double slow = pair_that_turns(1);
  const double first = std::max(truncate ? std::floor(fast) : fast, 0.0);
  const double last =
      std::min(truncate ? std::ceil(slow) : slow, 2 * pairs - 1);
  // The share of a pair's frequency that the factor divides.
  const auto share = [&](size_t pair) {
    return std::clamp(
        (static_cast<double>(pair) - first) / std::max(last - first, 0.001),
        0.0, 1.0);
  };
  const double most = share(factors.size() - 1);
  const double factor = most / (1.0 / factors.back() - (1 - most));
  if (std::isnan(factor) || factor <= 1 || factor > 1e6) return std::nullopt;
  for (size_t i = 0; i < factors.size(); ++i) {
    if (!Near(1 - share(i) + share(i) / factor, 1 / factors[i]))
      return std::nullopt;
  }
  return Rounded(factor);
}

absl::Status SetLongRope(const RopeConfig& rope, const GgufTraits& traits,
                         GgufLayout& layout) {
  if (!traits.long_rope) {
    return Refuse("rope_type is longrope, which llama.cpp's %s lacks.",
                  traits.architecture);
  }
  layout.keys["rope.freq_base"] = kUsualBase;
  layout.keys["rope.scaling.type"] = std::string("longrope");
  layout.constants["rope_factors_short.weight"] =
      Factors(rope.frequencies, kUsualBase);
  layout.constants["rope_factors_long.weight"] =
      Factors(rope.long_frequencies, kUsualBase);
  layout.keys["context_length"] = rope.original_context;
  layout.warnings.push_back(absl::StrFormat(
      "the file's context length is %d, the model's original one. With a "
      "longer context, llama.cpp gives LongRoPE's long frequencies even to "
      "short texts, which training did not.",
      rope.original_context));
  return absl::OkStatus();
}

}  // namespace

absl::Status SetGgufRope(const RopeConfig& rope, const GgufTraits& traits,
                         GgufLayout& layout) {
  io::GgufMetadata& keys = layout.keys;
  keys["rope.dimension_count"] = 2 * std::ssize(rope.frequencies);
  keys["rope.scaling.original_context_length"] = rope.original_context;
  if (rope.amplitude != 1) keys["rope.scaling.attn_factor"] = rope.amplitude;
  if (!rope.long_frequencies.empty()) return SetLongRope(rope, traits, layout);

  const double base = FindBase(rope.frequencies);
  const std::vector<float> factors = Factors(rope.frequencies, base);
  keys["rope.freq_base"] = base;
  if (AllNear(factors, 1)) return absl::OkStatus();
  std::optional<double> factor =
      FindYarnFactor(factors, base, rope.original_context, true);
  if (!factor && !traits.rope_factors) {
    factor = FindYarnFactor(factors, base, rope.original_context, false);
    if (factor) {
      layout.warnings.emplace_back(
          "llama.cpp computes YaRN as if `truncate` were true, also for the "
          "published model, so some of RoPE's frequencies differ from "
          "training's. Test the exported model.");
    }
  }
  if (AllNear(factors, factors[0])) {
    keys["rope.scaling.type"] = std::string("linear");
    keys["rope.scaling.factor"] = Rounded(factors[0]);
  } else if (factor) {
    keys["rope.scaling.type"] = std::string("yarn");
    keys["rope.scaling.factor"] = *factor;
    // llama.cpp applies YaRN's usual amplitude by itself.
    const double rest = rope.amplitude / (1 + 0.1 * math::Log(*factor));
    keys.erase("rope.scaling.attn_factor");
    if (!Near(rest, 1)) keys["rope.scaling.attn_factor"] = rest;
  } else if (traits.rope_factors) {
    layout.constants["rope_freqs.weight"] = factors;
  } else {
    return Refuse(
        "llama.cpp's %s cannot compute this model's rope_parameters. It has "
        "the rope_type default, linear, and yarn with the "
        "default betas. To accept other frequencies, change them in a copy of "
        "the model's folder, ideally before training.",
        traits.architecture);
  }
  return absl::OkStatus();
}

absl::StatusOr<double> UnscaledRopeBase(const RopeConfig& rope,
                                        std::string_view what) {
  const double base = FindBase(rope.frequencies);
  if (rope.amplitude == 1 && rope.long_frequencies.empty() &&
      AllNear(Factors(rope.frequencies, base), 1)) {
    return base;
  }
  return Refuse("rope_parameters scale the RoPE of %s, which llama.cpp cannot.",
                what);
}

}  // namespace temper::models
