// Prints, as JSON, the GFLOP/s of a loop of nothing but fused multiply-adds:
// the most that any product can reach on this machine.
//
//   fma_limit THREADS

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "kernels/cpu/amx.h"
#include "kernels/cpu/workers.h"

#define HWY_TARGET_INCLUDE "kernels/fma_limit.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::kernels::cpu::HWY_NAMESPACE {
namespace {

// Returns the number of floating-point operations that it did.
template <bool kPairs>
double Spin() {
  constexpr int kRounds = 100'000;
  // Enough independent sums to hide an instruction's latency.
  constexpr int kSums = kLanes == 16 ? 24 : 12;
  volatile float unknown = 0;
  std::array<Vec, kSums> sums;
  HWY_UNROLL(24)
  for (Vec& sum : sums) sum = Splat(unknown);
  const Vec factor = Splat(unknown);
  for (int round = 0; round < kRounds; ++round) {
    HWY_UNROLL(24)
    for (Vec& sum : sums) sum = MultiplyAdd<kPairs>(factor, factor, sum);
  }
  HWY_UNROLL(24)
  for (const Vec& sum : sums) unknown = Fold(sum);
  return (kPairs ? 4.0 : 2.0) * kLanes * kSums * kRounds;
}

}  // namespace
}  // namespace temper::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::kernels::cpu {
namespace {

// AMX is reached only through oneDNN, so this repeats a block in the L1 cache.
double SpinAmx() {
  constexpr int kRounds = 1000;
  constexpr int64_t kDepth = 8 * kAmxDepth;
  alignas(64) std::array<float, kDepth * kAmxColumns> words{};
  alignas(64) std::array<float, kAmxRows * kAmxColumns> sums{};
  for (int round = 0; round < kRounds; ++round) {
    AddOnAmx({words.data(), kAmxRows, kDepth},
             {words.data(), kDepth, kAmxColumns},
             {sums.data(), kAmxRows, kAmxColumns});
  }
  return 4.0 * kAmxRows * kAmxColumns * kDepth * kRounds;
}

// Returns the best of several trials, since other work can only slow one down.
double Gigaflops(Workers& workers, double (*spin)()) {
  constexpr int kTrials = 10;
  const int64_t tasks = int64_t{200} * workers.threads();
  const double operations = spin() * static_cast<double>(tasks);
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    workers.Run(tasks, [&](int64_t, int) { spin(); });
    const std::chrono::duration<double, std::nano> time =
        std::chrono::steady_clock::now() - start;
    best = std::max(best, operations / time.count());
  }
  return best;
}

void PrintLimits(const CpuOptions& options) {
  Workers workers(options);
  absl::PrintF(R"({"isa": "%s", "threads": %d, "fp32_gflops": %.1f)",
               CpuIsaName(options.isa), options.threads,
               Gigaflops(workers, TEMPER_FOR_ISA(options.isa, Spin<false>)));
  if (options.bf16 && !options.emulate_bf16) {
    absl::PrintF(
        R"(, "bf16_gflops": %.1f)",
        Gigaflops(workers, options.amx ? SpinAmx : N_AVX3_ZEN4::Spin<true>));
  }
  absl::PrintF("}\n");
}

}  // namespace
}  // namespace temper::kernels::cpu

int main(int argc, char** argv) {
  constexpr int kMostThreads = 4096;
  int threads = 0;
  if (argc != 2 || !absl::SimpleAtoi(argv[1], &threads) || threads < 1 ||
      threads > kMostThreads) {
    absl::FPrintF(stderr, "Usage: fma_limit THREADS (1 to %d)\n", kMostThreads);
    return 2;
  }
  const auto options =
      temper::kernels::ResolveCpuOptions({.threads = threads, .bf16 = true});
  if (!options.ok()) {
    absl::FPrintF(stderr, "%s\n", options.status().message());
    return 1;
  }
  temper::kernels::cpu::PrintLimits(*options);
}
#endif  // HWY_ONCE
