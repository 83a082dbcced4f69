// Draws a token from each row of logits without a sort. Each limit on the
// candidates is found by bisection, with one sum over the row for each bit.

#ifndef TEMPER_KERNELS_GPU_SAMPLING_KERNEL_H_
#define TEMPER_KERNELS_GPU_SAMPLING_KERNEL_H_

#include <bit>
#include <cmath>
#include <cstdint>

#include "kernels/gpu/layer_kernels.h"
#include "kernels/gpu/view.h"
#include "kernels/sampling.h"

namespace temper::kernels::gpu {

// `x` holds the logits, at most 2^kColumnBits a row.
struct Sample : OverRows {
  static constexpr int kColumnBits = 22;
  static constexpr uint64_t kColumns = (uint64_t{1} << kColumnBits) - 1;

  const Draw* draws;
  int32_t* tokens;

  template <typename Team>
  TEMPER_KERNEL_CODE void Run(const Team& team, int64_t row) const {
    const Sampling s = draws[row].sampling;
    const float peak =
        Most(team, row, [](float logit, int64_t) { return logit; });
    if (s.temperature == 0) {
      const float first = Most(team, row, [&](float logit, int64_t column) {
        return -static_cast<float>(logit == peak ? column : x.columns - 1);
      });
      if (team.leads()) tokens[row] = static_cast<int32_t>(-first);
      return;
    }
    const float factor = fminf(static_cast<float>(1 / s.temperature), 1e30F);
    float least = 0;
    const auto weigh = [&](float logit) {
      const float weight = expf((logit - peak) * factor);
      return weight >= least ? weight : 0;
    };
    uint64_t last = 0;
    if (s.top_k > 0) {
      last = Reach(team, row, static_cast<float>(s.top_k),
                   [](float) { return 1.0F; });
    }
    // The peak weighs 1, so a target below that picks it.
    const auto keep_share = [&](double share) {
      const float mass = SumFrom(team, row, last, weigh);
      last =
          Reach(team, row, fmaxf(static_cast<float>(share) * mass, 1), weigh);
    };
    if (s.top_p < 1) keep_share(s.top_p);
    least = static_cast<float>(s.min_p);
    keep_share(draws[row].uniform);
    const auto column = static_cast<int64_t>(~last & kColumns);
    if (team.leads()) {
      tokens[row] = static_cast<int32_t>(column < x.columns ? column : 0);
    }
  }

 private:
  // A likelier token has a larger key, and so has the earlier of two equals.
  TEMPER_KERNEL_CODE static uint64_t Key(float logit, int64_t column) {
    const auto bits = std::bit_cast<uint32_t>(logit + 0.0F);
    const uint32_t ordered = bits >> 31 != 0 ? ~bits : bits | 0x80000000;
    return uint64_t{ordered} << kColumnBits |
           (~static_cast<uint64_t>(column) & kColumns);
  }

  template <typename Team, typename Value>
  TEMPER_KERNEL_CODE float Most(const Team& team, int64_t row,
                                Value value) const {
    return team.Max(packs(), [&](int p) {
      const Pack v = x.Load(row, p, -INFINITY);
      float most = -INFINITY;
      for (int i = 0; i < kPackSize; ++i) {
        if (x.Has(p, i)) most = fmaxf(most, value(v.at[i], View::Column(p, i)));
      }
      return most;
    });
  }

  // Sums the weights of the tokens whose key is at least `key`.
  template <typename Team, typename Weigh>
  TEMPER_KERNEL_CODE float SumFrom(const Team& team, int64_t row, uint64_t key,
                                   Weigh weigh) const {
    return team.Sum(packs(), [&](int p) {
      const Pack v = x.Load(row, p, -INFINITY);
      return Total([&](int i) {
        return Key(v.at[i], View::Column(p, i)) >= key ? weigh(v.at[i]) : 0;
      });
    });
  }

  // Returns the largest key from which the weights reach `target`, or else 0.
  template <typename Team, typename Weigh>
  TEMPER_KERNEL_CODE uint64_t Reach(const Team& team, int64_t row, float target,
                                    Weigh weigh) const {
    uint64_t key = 0;
    for (int bit = 31 + kColumnBits; bit >= 0; --bit) {
      const uint64_t larger = key | uint64_t{1} << bit;
      if (SumFrom(team, row, larger, weigh) >= target) key = larger;
    }
    return key;
  }
};

}  // namespace temper::kernels::gpu

#endif  // TEMPER_KERNELS_GPU_SAMPLING_KERNEL_H_
