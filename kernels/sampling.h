// How the next token is chosen from a row of logits.

#ifndef TEMPER_KERNELS_SAMPLING_H_
#define TEMPER_KERNELS_SAMPLING_H_

#include <cstdint>

namespace temper::kernels {

// The settings apply in this order, as in Transformers.
struct Sampling {
  // 0 takes the likeliest token, the first of several.
  double temperature = 0;
  // 0 keeps all.
  int64_t top_k = 0;
  // Keeps the likeliest tokens, up to the one that reaches this probability.
  double top_p = 1;
  // Keeps the tokens that are at least this likely, relative to the likeliest.
  double min_p = 0;
};

// The tokens that `sampling` keeps divide [0, 1) among them by probability, the
// likeliest first. A draw picks the token whose part holds `uniform`.
struct Draw {
  Sampling sampling;
  double uniform = 0;
};

}  // namespace temper::kernels

#endif  // TEMPER_KERNELS_SAMPLING_H_
