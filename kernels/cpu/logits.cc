#include "kernels/cpu/logits.h"

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "base/math.h"
#include "kernels/cpu/workers.h"

#define HWY_TARGET_INCLUDE "kernels/cpu/logits.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::kernels::cpu::HWY_NAMESPACE {
namespace {

float CrossEntropy(float* logits, int64_t size, int32_t target,
                   const float* weight) {
  const float peak = Largest(logits, size);
  const float picked = logits[target] - peak;
  const double total = LongSum(size, [&](Lanes l) TEMPER_INLINE {
    const Vec term = Exp(l.Load(logits) - Splat(peak));
    if (weight != nullptr) l.Store(term, logits);
    return term;
  });
  if (weight != nullptr) {
    const Vec factor = Splat(static_cast<float>(*weight / total));
    ForLanes(size, [&](Lanes l) TEMPER_INLINE {
      l.Store(l.Load(logits) * factor, logits);
    });
    logits[target] -= *weight;
  }
  return static_cast<float>(picked - math::Log(total));
}

// Gives the log-probabilities of a row of logits.
class LogSoftmax {
 public:
  LogSoftmax(const float* logits, int64_t size)
      : logits_(logits), peak_(Largest(logits, size)) {
    log_total_ =
        static_cast<float>(math::Log(LongSum(size, [&](Lanes l) TEMPER_INLINE {
          return Exp(l.Load(logits) - Splat(peak_));
        })));
  }

  HWY_INLINE Vec operator()(Lanes l) const {
    return l.Pad(l.Load(logits_) - Splat(peak_) - Splat(log_total_), 0);
  }

 private:
  const float* logits_;
  float peak_;
  float log_total_;
};

// Returns log(e^a + e^b), from the series of 2 atanh(s) = log((1 + s) / (1 -
// s)).
HWY_INLINE Vec LogAddExp(Vec a, Vec b) {
  const Vec ratio = Exp(hn::Neg(hn::Abs(a - b)));
  const Vec s = ratio / (ratio + Splat(2));
  Vec series = Splat(0);
  HWY_UNROLL(8)
  for (int power = 15; power > 0; power -= 2) {
    series = hn::MulAdd(series, s * s, Splat(2 / static_cast<float>(power)));
  }
  return hn::MulAdd(series, s, hn::Max(a, b));
}

float Divergence(float* logits, int64_t size, const float* teacher, float beta,
                 const float* weight) {
  const LogSoftmax p(logits, size);
  const LogSoftmax q(teacher, size);
  const auto kl = [&](const auto& from, const auto& to) TEMPER_INLINE {
    return LongSum(size, [&](Lanes l) TEMPER_INLINE {
      return Exp(from(l)) * (from(l) - to(l));
    });
  };
  const auto write = [&](float share, const auto& gradient) TEMPER_INLINE {
    if (weight == nullptr) return;
    ForLanes(size, [&](Lanes l) TEMPER_INLINE {
      l.Store(gradient(l) * Splat(share * *weight), logits);
    });
  };
  // Returns share * KL(p || to), and writes its gradient for a constant `to`.
  const auto reverse = [&](float share, const auto& to) TEMPER_INLINE {
    const double value = kl(p, to);
    write(share, [&](Lanes l) TEMPER_INLINE {
      return Exp(p(l)) * (p(l) - to(l) - Splat(static_cast<float>(value)));
    });
    return share * value;
  };
  if (beta == 1) return static_cast<float>(reverse(1, q));
  if (beta == 0) {
    const double value = kl(q, p);
    write(1, [&](Lanes l) TEMPER_INLINE { return Exp(p(l)) - Exp(q(l)); });
    return static_cast<float>(value);
  }
  const auto log_teacher = static_cast<float>(math::Log(beta));
  const auto log_student = static_cast<float>(math::Log1p(-beta));
  const auto mixture = [&](Lanes l) TEMPER_INLINE {
    return LogAddExp(q(l) + Splat(log_teacher), p(l) + Splat(log_student));
  };
  // The two terms' gradients through the mixture cancel.
  const double from_teacher = beta * kl(q, mixture);
  return static_cast<float>(from_teacher + reverse(1 - beta, mixture));
}

struct Candidate {
  float logit;
  // The token's probability over that of the likeliest.
  float weight;
  int32_t id;
};
using Candidates = std::vector<Candidate>;

bool Likelier(const Candidate& a, const Candidate& b) {
  return a.logit > b.logit || (a.logit == b.logit && a.id < b.id);
}

double Mass(absl::Span<const Candidate> candidates) {
  double mass = 0;
  for (const Candidate& candidate : candidates) mass += candidate.weight;
  return mass;
}

// Keeps the likeliest candidates whose weights first reach `mass`, and puts the
// least likely of them last. This is quickselect, on weights in place of
// counts.
void KeepMass(double mass, Candidates& candidates) {
  Candidate* begin = candidates.data();
  Candidate* end = begin + candidates.size();
  while (end - begin > 1) {
    Candidate* middle = begin + (end - begin) / 2;
    std::nth_element(begin, middle, end, Likelier);
    const double upper = Mass(absl::MakeSpan(begin, middle));
    if (upper >= mass) {
      end = middle;
    } else {
      mass -= upper;
      begin = middle;
    }
  }
  candidates.resize(end - candidates.data());
}

// A row of logits at a temperature above 0.
class Distribution {
 public:
  Distribution(const float* logits, int64_t size, float peak,
               double temperature)
      : logits_(logits),
        size_(size),
        peak_(peak),
        factor_(static_cast<float>(std::min(1 / temperature, 1e30))) {}

  double Total() const {
    return LongSum(size_, [&](Lanes l) TEMPER_INLINE { return Exp(Gap(l)); });
  }

  // Returns the likeliest tokens: at least as many as satisfy `enough`, or else
  // all that can be drawn. Few tokens are near the peak, so it looks there
  // first.
  template <typename Enough>
  Candidates Likeliest(Enough enough) const {
    Candidates found;
    for (const float reach : {3.0F, 6.0F, 9.0F, 12.0F, 16.0F, kAll}) {
      found.clear();
      AddWithin(reach, found);
      if (enough(found)) break;
    }
    return found;
  }

 private:
  // Exp gives 0 below minus this.
  static constexpr float kAll = 87;

  HWY_INLINE Vec Gap(Lanes l) const {
    return l.Pad((l.Load(logits_) - Splat(peak_)) * Splat(factor_), -2 * kAll);
  }

  void AddWithin(float reach, Candidates& found) const {
    ForLanes(size_, [&](Lanes l) TEMPER_INLINE {
      const Vec gap = Gap(l);
      uint64_t near = hn::BitsFromMask(kFloats, gap > Splat(-reach));
      if (near == 0) return;
      std::array<float, kLanes> weights;
      hn::StoreU(Exp(gap), kFloats, weights.data());
      for (; near != 0; near &= near - 1) {
        const int lane = std::countr_zero(near);
        found.push_back({logits_[l.at + lane], weights[lane],
                         static_cast<int32_t>(l.at + lane)});
      }
    });
  }

  const float* logits_;
  int64_t size_;
  float peak_;
  float factor_;
};

int32_t FirstEqual(const float* run, int64_t size, float value) {
  for (int64_t at = 0; at < size; at += kLanes) {
    const Lanes l{at, HWY_MIN(size - at, kLanes)};
    const intptr_t lane =
        hn::FindFirstTrue(kFloats, l.Load(run) == Splat(value));
    if (lane >= 0 && lane < l.count) return static_cast<int32_t>(at + lane);
  }
  return 0;
}

int32_t Sample(const float* logits, int64_t size, const Draw& draw) {
  const Sampling& s = draw.sampling;
  const float peak = Largest(logits, size);
  if (s.temperature == 0) return FirstEqual(logits, size, peak);

  const Distribution all(logits, size, peak, s.temperature);
  const auto unlikely = [&](const Candidate& c) { return c.weight < s.min_p; };
  Candidates kept;
  double mass = 0;
  if (s.top_k > 0) {
    kept = all.Likeliest(
        [&](const Candidates& found) { return std::ssize(found) >= s.top_k; });
    if (std::ssize(kept) > s.top_k) {
      std::ranges::nth_element(kept, kept.begin() + s.top_k, Likelier);
      kept.resize(s.top_k);
    }
    mass = Mass(kept);
  } else {
    mass = all.Total();
    const double needed =
        mass * (s.top_p < 1 || s.min_p > 0 ? s.top_p : draw.uniform);
    kept = all.Likeliest([&](const Candidates& found) {
      return Mass(found) >= needed || std::ranges::any_of(found, unlikely);
    });
  }
  if (s.top_p < 1) KeepMass(s.top_p * mass, kept);
  std::erase_if(kept, unlikely);
  if (s.top_p < 1 || s.min_p > 0) mass = Mass(kept);
  KeepMass(draw.uniform * mass, kept);
  return kept.empty() ? 0 : kept.back().id;
}

}  // namespace
}  // namespace temper::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::kernels::cpu {

float CrossEntropy(CpuIsa isa, absl::Span<float> logits, int32_t target,
                   const float* weight) {
  return TEMPER_FOR_ISA(isa, CrossEntropy)(logits.data(), std::ssize(logits),
                                           target, weight);
}

float Divergence(CpuIsa isa, absl::Span<float> logits, const float* teacher,
                 float beta, const float* weight) {
  return TEMPER_FOR_ISA(isa, Divergence)(logits.data(), std::ssize(logits),
                                         teacher, beta, weight);
}

int32_t Sample(CpuIsa isa, absl::Span<const float> logits, const Draw& draw) {
  return TEMPER_FOR_ISA(isa, Sample)(logits.data(), std::ssize(logits), draw);
}

}  // namespace temper::kernels::cpu
#endif  // HWY_ONCE
