#include "base/exact_sum.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace temper {
namespace {

constexpr int kLimbBits = 24;

}  // namespace

void ExactSum::Add(float term) {
  if (!std::isfinite(term)) {
    ++limbs_.back();
    return;
  }
  const auto bits = std::bit_cast<uint32_t>(term);
  const int exponent = static_cast<int>((bits >> 23) & 0xff);
  const int64_t mantissa = (bits & 0x7fffff) | (exponent > 0 ? 0x800000 : 0);
  const int position = std::max(exponent - 1, 0);
  const int64_t shifted = mantissa << (position % kLimbBits);
  const int64_t sign = term < 0 ? -1 : 1;
  limbs_[position / kLimbBits] += sign * (shifted & ((1 << kLimbBits) - 1));
  limbs_[position / kLimbBits + 1] += sign * (shifted >> kLimbBits);
}

double ExactSum::Value() const {
  if (limbs_.back() != 0) return std::numeric_limits<double>::quiet_NaN();
  double sum = 0;
  for (int i = static_cast<int>(limbs_.size()) - 2; i >= 0; --i) {
    sum += std::ldexp(static_cast<double>(limbs_[i]), kLimbBits * i - 149);
  }
  return sum;
}

}  // namespace temper
