#include "models/whisper/features.h"

#include <algorithm>
#include <cstdlib>
#include <numbers>

#include "base/math.h"

namespace temper::models::whisper {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
// In powers of ten: the least energy, and the range kept below the loudest.
constexpr double kLeastEnergy = 1e-10;
constexpr float kLeastLevel = -10;
constexpr float kRange = 8;

// Slaney's mel scale is linear up to 1 kHz, which is 15 mels, and then rises by
// a factor of 6.4 every 27 mels.
double Hertz(double mels) {
  return mels < 15 ? mels * 1000 / 15 : 1000 * math::Pow(6.4, (mels - 15) / 27);
}

}  // namespace

FeatureExtractor::FeatureExtractor(int64_t mel_bins, int64_t max_positions,
                                   AudioContext context)
    : max_positions_(max_positions), context_(context), filters_(mel_bins) {
  for (int i = 0; i < kFrameSamples; ++i) {
    window_[i] = (1 - math::Cos(kTurn * i / kFrameSamples)) / 2;
  }
  for (int a = 0; a < kSide; ++a) {
    for (int b = 0; b < kSide; ++b) {
      small_real_[a][b] = math::Cos(kTurn * a * b / kSide);
      small_imaginary_[a][b] = -math::Sin(kTurn * a * b / kSide);
      large_real_[a][b] = math::Cos(kTurn * a * b / kFrameSamples);
      large_imaginary_[a][b] = -math::Sin(kTurn * a * b / kFrameSamples);
    }
  }
  const double top = 15 + 27 * math::Log(kSampleRate / 2000.0) / math::Log(6.4);
  const double step = top / static_cast<double>(mel_bins + 1);
  for (int bin = 0; bin < mel_bins; ++bin) {
    const double low = Hertz(step * bin);
    const double peak = Hertz(step * (bin + 1));
    const double high = Hertz(step * (bin + 2));
    Filter& filter = filters_[bin];
    for (int i = 0; i < kFrequencies; ++i) {
      const double hertz = static_cast<double>(i) * kSampleRate / kFrameSamples;
      const double height = std::min((hertz - low) / (peak - low),
                                     (high - hertz) / (high - peak));
      if (height <= 0) continue;
      if (filter.weights.empty()) filter.first = i;
      // Each triangle has an area of 1.
      filter.weights.push_back(height * 2 / (high - low));
    }
  }
}

int64_t FeatureExtractor::Positions(int64_t samples) const {
  if (context_ == AudioContext::kFull) return max_positions_;
  const int64_t reach = samples + kFrameSamples / 2;
  return std::min(max_positions_,
                  (reach + kSamplesPerPosition - 1) / kSamplesPerPosition);
}

// Cooley and Tukey's split, with sample kSide * a + b and frequency c + kSide *
// d.
void FeatureExtractor::Power(Frame& frame) const {
  Square real{};
  Square imaginary{};
  for (int b = 0; b < kSide; ++b) {
    for (int a = 0; a < kSide; ++a) {
      const double sample = frame[kSide * a + b];
      for (int c = 0; c < kSide; ++c) {
        real[b][c] += sample * small_real_[a][c];
        imaginary[b][c] += sample * small_imaginary_[a][c];
      }
    }
    for (int c = 0; c < kSide; ++c) {
      const double x = real[b][c];
      const double y = imaginary[b][c];
      real[b][c] = x * large_real_[b][c] - y * large_imaginary_[b][c];
      imaginary[b][c] = x * large_imaginary_[b][c] + y * large_real_[b][c];
    }
  }
  for (int d = 0; kSide * d < kFrequencies; ++d) {
    std::array<double, kSide> x{};
    std::array<double, kSide> y{};
    for (int b = 0; b < kSide; ++b) {
      for (int c = 0; c < kSide; ++c) {
        x[c] += real[b][c] * small_real_[d][b] -
                imaginary[b][c] * small_imaginary_[d][b];
        y[c] += real[b][c] * small_imaginary_[d][b] +
                imaginary[b][c] * small_real_[d][b];
      }
    }
    for (int c = 0; c < kSide; ++c)
      frame[c + kSide * d] = x[c] * x[c] + y[c] * y[c];
  }
}

std::vector<float> FeatureExtractor::Extract(
    absl::Span<const float> samples) const {
  const int64_t count = std::min(std::ssize(samples), max_samples());
  const int64_t frames = kFramesPerPosition * Positions(count);
  const int64_t last = max_samples() - 1;
  std::vector<float> levels(frames * filters_.size(), kLeastLevel);
  auto level = levels.begin();
  // Later frames are silent.
  for (int64_t start = -kFrameSamples / 2;
       start < count && level != levels.end(); start += kHopSamples) {
    Frame frame;
    for (int i = 0; i < kFrameSamples; ++i) {
      // The padded signal is mirrored at both ends.
      const int64_t at = last - std::abs(last - std::abs(start + i));
      frame[i] = at < count ? samples[at] * window_[i] : 0;
    }
    Power(frame);
    for (const Filter& filter : filters_) {
      double energy = 0;
      for (size_t i = 0; i < filter.weights.size(); ++i) {
        energy += filter.weights[i] * frame[filter.first + i];
      }
      *level++ = static_cast<float>(math::Log(std::max(energy, kLeastEnergy)) /
                                    std::numbers::ln10);
    }
  }
  const float floor = std::ranges::max(levels) - kRange;
  for (float& value : levels) value = (std::max(value, floor) + 4) / 4;
  return levels;
}

}  // namespace temper::models::whisper
