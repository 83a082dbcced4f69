// What an objective asks of the output head.

#ifndef TEMPER_MODELS_READOUT_H_
#define TEMPER_MODELS_READOUT_H_

#include <cstdint>
#include <vector>

namespace temper::models {

// What is read from the hidden states at some positions.
struct Readout {
  std::vector<int32_t> positions;
  // For each position, the token whose log-probability is wanted. Empty for a
  // head with one output, whose score is then read as it is.
  std::vector<int32_t> targets;
};

}  // namespace temper::models

#endif  // TEMPER_MODELS_READOUT_H_
