#include "inference/scorers/interval.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

namespace temper::inference {
namespace {

// The 97.5% quantile of the normal distribution.
constexpr double kZ = 1.959964;

// The same for Student's t. The series is within 0.1% from five degrees on.
double StudentQuantile(int64_t degrees) {
  constexpr std::array kFirst = {12.706, 4.303, 3.182, 2.776};
  if (degrees <= std::ssize(kFirst)) return kFirst[degrees - 1];
  const auto n = static_cast<double>(degrees);
  return kZ + (2.3723 + (2.8225 + 2.5558 / n) / n) / n;
}

}  // namespace

Estimate EstimateShare(double share, int64_t count) {
  const auto n = static_cast<double>(count);
  const double pull = kZ * kZ / n;
  const double centre = (share + pull / 2) / (1 + pull);
  const double half =
      kZ * std::sqrt((share * (1 - share) + pull / 4) / n) / (1 + pull);
  return {share, share == 0 ? 0 : centre - half, share == 1 ? 1 : centre + half,
          count};
}

Estimate EstimateMean(absl::Span<const double> scores) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  const int64_t count = std::ssize(scores);
  if (count == 0) return {kNan, kNan, kNan};
  const auto n = static_cast<double>(count);
  const double mean = std::accumulate(scores.begin(), scores.end(), 0.0) / n;
  if (std::ranges::all_of(scores, [](double x) { return x == 0 || x == 1; })) {
    return EstimateShare(mean, count);
  }
  if (count == 1) return {mean, kNan, kNan, count};
  double squares = 0;
  for (const double score : scores) squares += (score - mean) * (score - mean);
  const double half =
      StudentQuantile(count - 1) * std::sqrt(squares / (n - 1) / n);
  return {mean, mean - half, mean + half, count};
}

}  // namespace temper::inference
