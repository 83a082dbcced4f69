// A mean of scores, and how far chance alone could have moved it.

#ifndef TEMPER_INFERENCE_SCORERS_INTERVAL_H_
#define TEMPER_INFERENCE_SCORERS_INTERVAL_H_

#include <cstdint>

#include "absl/types/span.h"

namespace temper::inference {

// With a 95% confidence interval. All three numbers are NaN without scores, and
// the ends are if one score cannot give them.
struct Estimate {
  double mean = 0;
  double low = 0;
  double high = 0;
  int64_t count = 0;
};

// Wilson's interval for a share of `count` trials.
Estimate EstimateShare(double share, int64_t count);

// Wilson's if all scores are 0 or 1, and otherwise Student's.
Estimate EstimateMean(absl::Span<const double> scores);

}  // namespace temper::inference

#endif  // TEMPER_INFERENCE_SCORERS_INTERVAL_H_
