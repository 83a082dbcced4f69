#include "regression/machine.h"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "io/environment.h"

namespace temper::regression {
namespace {

constexpr int kSamples = 12;
// The middle half of the samples may span this share of their median.
constexpr double kMaxSpread = 0.03;

// Stored calibrations depend on this work. It must never change.
__attribute__((noinline, aligned(64))) double TimeProduct() {
  constexpr size_t kSize = 128;
  constexpr int kRepeats = 24;
  const std::vector<float> left(kSize * kSize, 0.5F);
  const std::vector<float> right(kSize * kSize, 0.25F);
  [[maybe_unused]] volatile float sink = 0;
  const auto start = std::chrono::steady_clock::now();
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    for (size_t i = 0; i < kSize; ++i) {
      float row[kSize] = {};
      for (size_t k = 0; k < kSize; ++k) {
        const float factor = left[i * kSize + k];
        for (size_t j = 0; j < kSize; ++j) {
          row[j] += factor * right[k * kSize + j];
        }
      }
      sink = row[i];
    }
  }
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
      .count();
}

}  // namespace

std::string ThisPlatform() {
  std::string name = io::FirstVariable({"TEMPER_PLATFORM"});
  if (!name.empty()) return name;
  std::map<std::string, std::string> cpu;
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line) && !line.empty();) {
    const std::pair<std::string_view, std::string_view> entry =
        absl::StrSplit(line, ':');
    cpu.emplace(absl::StripAsciiWhitespace(entry.first),
                absl::StripAsciiWhitespace(entry.second));
  }
  const std::string& vendor = cpu["vendor_id"];
  const std::string& flags = cpu["flags"];
  name = absl::StrContains(vendor, "AMD")     ? "amd"
         : absl::StrContains(vendor, "Intel") ? "intel"
                                              : "other";
  absl::StrAppend(&name, "-", cpu["cpu family"], ".", cpu["model"]);
  for (const char* flag : {"amx_bf16", "avx512_bf16", "avx512f", "avx2"}) {
    if (absl::StrContains(flags, flag)) return absl::StrCat(name, "-", flag);
  }
  return name;
}

void SampleSpeed(std::vector<double>& samples) {
  TimeProduct();  // Wakes the core.
  for (int i = 0; i < kSamples; ++i) samples.push_back(TimeProduct());
}

Calibration Calibrate(std::vector<double> samples) {
  std::ranges::sort(samples);
  const size_t count = samples.size();
  const double median = samples[count / 2];
  const double spread = samples[count * 3 / 4] - samples[count / 4];
  return {.seconds = median, .noisy = spread > kMaxSpread * median};
}

}  // namespace temper::regression
