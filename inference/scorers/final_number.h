// Finds the result in a worked answer.

#ifndef TEMPER_INFERENCE_SCORERS_FINAL_NUMBER_H_
#define TEMPER_INFERENCE_SCORERS_FINAL_NUMBER_H_

#include <optional>
#include <string_view>

namespace temper::inference {

// Returns the last number in the last \boxed{} of `text`, or else in all of it.
// A number is like -1,234.5, .5, 1e-5, 3/4 or \frac{3}{4}. There is none if the
// last is an exponent, under a root, or a multiple of pi. The result is finite.
std::optional<double> FinalNumber(std::string_view text);

}  // namespace temper::inference

#endif  // TEMPER_INFERENCE_SCORERS_FINAL_NUMBER_H_
