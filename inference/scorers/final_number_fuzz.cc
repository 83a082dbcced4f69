// The input is a model's answer.

#include <cmath>

#include "base/fuzz/fuzz.h"
#include "inference/scorers/final_number.h"

namespace temper {

bool Fuzz(std::string_view input) {
  const std::optional<double> number = inference::FinalNumber(input);
  CHECK(std::isfinite(number.value_or(0)));
  return number.has_value();
}

}  // namespace temper
