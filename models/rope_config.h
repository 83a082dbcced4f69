// Rotary position embeddings, as a model's config.json describes them.

#ifndef TEMPER_MODELS_ROPE_CONFIG_H_
#define TEMPER_MODELS_ROPE_CONFIG_H_

#include <cstdint>
#include <vector>

#include "base/status.h"
#include "io/json.h"

namespace temper::models {

struct RopeConfig {
  // Radians a position, for each of a head's head_dim / 2 pairs.
  std::vector<float> frequencies;
  // Multiplies every cosine and sine.
  float amplitude = 1;

  bool operator==(const RopeConfig&) const = default;
};

// Reads `rope_theta` with `rope_scaling`, or `rope_parameters`. Knows the kinds
// default, linear, llama3 and yarn. Refuses other kinds, and a value that is
// given twice and differently.
absl::StatusOr<RopeConfig> ReadRopeConfig(const io::Json& config,
                                          int64_t head_dim,
                                          int64_t max_positions);

}  // namespace temper::models

#endif  // TEMPER_MODELS_ROPE_CONFIG_H_
