// How one metric is judged under each rule of regression/checks.h.

#ifndef TEMPER_REGRESSION_RULES_H_
#define TEMPER_REGRESSION_RULES_H_

#include <optional>

#include "regression/checks.h"
#include "regression/report.h"
#include "regression/results.h"

namespace temper::regression {

Finding Judge(const Check& check, const Metric& golden, const Metric& actual,
              Strictness strictness);

// Returns the median of `actual` over the steps that `golden` has in its window
// after warm-up, or nothing if there are none or `actual` lacks one.
std::optional<double> MedianTime(const Metric& golden, const Metric& actual);

}  // namespace temper::regression

#endif  // TEMPER_REGRESSION_RULES_H_
