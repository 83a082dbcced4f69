#include "kernels/cpu/row_kernels.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "base/math.h"

#define HWY_TARGET_INCLUDE "kernels/cpu/row_kernels.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::kernels::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vec Tanh(Vec x) {
  const Vec small = Exp(hn::Abs(x) * Splat(-2));
  return hn::CopySignToAbs((Splat(1) - small) / (Splat(1) + small), x);
}

// A gate's function is f(x) = factor * value, and its derivative is factor *
// slope.
struct Activated {
  Vec factor;
  Vec value;
  Vec slope;
};

template <Gate kFunction>
HWY_INLINE Activated Activate(Vec x) {
  if constexpr (kFunction == Gate::kSilu) {
    const Vec sigmoid = Sigmoid(x);
    return {sigmoid, x, hn::MulAdd(x, Splat(1) - sigmoid, Splat(1))};
  } else if constexpr (kFunction == Gate::kGeluTanh) {
    // (1 + tanh(u)) / 2 is sigmoid(2u), and 2u is a cubic in x.
    constexpr double kLinear =
        2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    const Vec linear = Splat(static_cast<float>(kLinear));
    const Vec square = x * x * Splat(static_cast<float>(kLinear * 0.044715));
    const Vec sigmoid = Sigmoid(x * (linear + square));
    return {sigmoid, x,
            hn::MulAdd(x * (Splat(1) - sigmoid),
                       hn::MulAdd(square, Splat(3), linear), Splat(1))};
  } else if constexpr (kFunction == Gate::kSigmoid) {
    const Vec sigmoid = Sigmoid(x);
    return {sigmoid, Splat(1), Splat(1) - sigmoid};
  } else {
    return {Splat(1), x, Splat(1)};
  }
}

// Calls body.operator()<function>().
template <typename Body>
void WithGate(Gate function, const Body& body) {
  switch (function) {
    case Gate::kSilu:
      return body.template operator()<Gate::kSilu>();
    case Gate::kGeluTanh:
      return body.template operator()<Gate::kGeluTanh>();
    case Gate::kSigmoid:
      return body.template operator()<Gate::kSigmoid>();
    case Gate::kIdentity:
      return body.template operator()<Gate::kIdentity>();
  }
}

// The columns of a ClampedGate for one vector of its output: two vectors, in
// which gates and the other inputs alternate.
class GatePairs {
 public:
  HWY_INLINE GatePairs(Lanes output, float* row)
      : row_(row),
        low_{2 * output.at, HWY_MIN(2 * output.count, kLanes)},
        high_{2 * output.at + kLanes, HWY_MAX(2 * output.count - kLanes, 0)} {}

  HWY_INLINE Vec gates() const {
    return hn::ConcatEven(kFloats, high_.Load(row_), low_.Load(row_));
  }
  HWY_INLINE Vec others() const {
    return hn::ConcatOdd(kFloats, high_.Load(row_), low_.Load(row_));
  }
  HWY_INLINE void Store(Vec gates, Vec others) const {
    low_.Store(hn::InterleaveWholeLower(kFloats, gates, others), row_);
    high_.Store(hn::InterleaveWholeUpper(kFloats, gates, others), row_);
  }

 private:
  float* row_;
  Lanes low_, high_;
};

// Unlike Min and Max, these keep a NaN.
HWY_INLINE Vec AtMost(Vec x, float limit) {
  return hn::IfThenElse(x > Splat(limit), Splat(limit), x);
}
HWY_INLINE Vec Within(Vec x, float limit) {
  return hn::CopySignToAbs(AtMost(hn::Abs(x), limit), x);
}

struct Gaussian {
  Vec density;
  Vec cumulative;
};

// The standard normal distribution at `x`, by formula 26.2.17 of Abramowitz and
// Stegun, which errs by less than 7.5e-8.
HWY_INLINE Gaussian GaussianAt(Vec x) {
  constexpr auto kPeak =
      static_cast<float>(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  const Vec density = Exp(x * x * Splat(-0.5F)) * Splat(kPeak);
  const Vec t = Splat(1) / hn::MulAdd(hn::Abs(x), Splat(0.2316419F), Splat(1));
  Vec series = hn::MulAdd(Splat(1.330274429F), t, Splat(-1.821255978F));
  series = hn::MulAdd(series, t, Splat(1.781477937F));
  series = hn::MulAdd(series, t, Splat(-0.356563782F));
  series = hn::MulAdd(series, t, Splat(0.319381530F));
  const Vec tail = density * series * t;
  return {density, hn::IfThenElse(x < Splat(0), tail, Splat(1) - tail)};
}

// The shift and the factor that normalise a row.
struct Standardizer {
  float mean = 0;
  float factor = 0;

  HWY_INLINE Vec operator()(Vec x) const {
    return (x - Splat(mean)) * Splat(factor);
  }
};

template <typename Term>
HWY_INLINE float Mean(int64_t size, Term term) {
  return Sum(size, term) / static_cast<float>(size);
}

Standardizer Measure(const float* row, int64_t size, const Norm& norm) {
  const auto element = [&](Lanes l) TEMPER_INLINE { return l.Load(row); };
  const float mean = norm.centered ? Mean(size, element) : 0;
  const float variance = Mean(size, [&](Lanes l) TEMPER_INLINE {
    const Vec deviation = l.Load(row) - Splat(mean);
    return deviation * deviation;
  });
  return {mean, 1 / std::sqrt(variance + norm.epsilon)};
}

void Update(const AdamWRun run, Range part, const AdamWFactors f) {
  ForLanes(part.count, [&](Lanes l) TEMPER_INLINE {
    l.at += part.begin;
    const Vec g = l.Load(run.gradient) * Splat(f.gradient_scale);
    const Vec mean = hn::MulAdd(Splat(f.beta1), l.Load(run.mean),
                                Splat(f.one_minus_beta1) * g);
    const Vec variance = hn::MulAdd(Splat(f.beta2), l.Load(run.variance),
                                    Splat(f.one_minus_beta2) * g * g);
    const Vec spread =
        hn::Sqrt(variance) / Splat(f.sqrt_correction) + Splat(f.epsilon);
    l.Store(mean, run.mean);
    l.Store(variance, run.variance);
    l.Store(hn::NegMulAdd(Splat(f.step_size), mean / spread,
                          l.Load(run.weight) * Splat(run.decay)),
            run.weight);
  });
}

class VectorRowKernels final : public RowKernels {
 public:
  explicit VectorRowKernels(Workers& workers) : workers_(workers) {}

  void Add(const float* term, float* sum, int64_t size) override {
    workers_.ForRanges(size, 1, [&](Range range) {
      const float* from = term + range.begin;
      float* to = sum + range.begin;
      ForLanes(range.count, [=](Lanes l) TEMPER_INLINE {
        l.Store(l.Load(to) + l.Load(from), to);
      });
    });
  }

  void AddRows(View x, const int32_t* indices, View sums) override {
    ForElementsInRowOrder(x, [=](int64_t row, Lanes l) TEMPER_INLINE {
      float* sum = sums[indices == nullptr ? 0 : indices[row]];
      l.Store(l.Load(sum) + l.Load(x[row]), sum);
    });
  }

  void Normalize(View x, Norm norm, const float* bias, View out) override {
    ForRows(x, [=](int64_t row) TEMPER_INLINE {
      const Standardizer row_stats = Measure(x[row], x.columns, norm);
      ForLanes(x.columns, [&](Lanes l) TEMPER_INLINE {
        const Vec y = row_stats(l.Load(x[row])) * l.Load(norm.gain);
        l.Store(bias == nullptr ? y : y + l.Load(bias), out[row]);
      });
    });
  }

  void NormalizeBackward(View d_output, View x, Norm norm, View d_residual,
                         View d_x, float* d_gain) override {
    std::vector<Standardizer> standardizers(x.rows);
    Standardizer* stats = standardizers.data();
    ForRows(x, [=](int64_t row) TEMPER_INLINE {
      const Standardizer row_stats = Measure(x[row], x.columns, norm);
      stats[row] = row_stats;
      const auto d_standard = [&](Lanes l) TEMPER_INLINE {
        return l.Load(d_output[row]) * l.Load(norm.gain);
      };
      const float mean = norm.centered ? Mean(x.columns, d_standard) : 0;
      const float along = Mean(x.columns, [&](Lanes l) TEMPER_INLINE {
        return d_standard(l) * row_stats(l.Load(x[row]));
      });
      ForLanes(x.columns, [&](Lanes l) TEMPER_INLINE {
        const Vec d = hn::NegMulAdd(row_stats(l.Load(x[row])), Splat(along),
                                    d_standard(l) - Splat(mean)) *
                      Splat(row_stats.factor);
        l.Store(d_residual ? d + l.Load(d_residual[row]) : d, d_x[row]);
      });
    });
    if (d_gain == nullptr) return;
    ForElementsInRowOrder(x, [=](int64_t row, Lanes l) TEMPER_INLINE {
      l.Store(hn::MulAdd(l.Load(d_output[row]), stats[row](l.Load(x[row])),
                         l.Load(d_gain)),
              d_gain);
    });
  }

  void Rope(View x, int64_t head_dim, View cos, View sin,
            bool backward) override {
    const int64_t half = cos.columns;
    ForRows(x, [=](int64_t row) TEMPER_INLINE {
      ForLanes(half, [&](Lanes l) TEMPER_INLINE {
        const Vec c = l.Load(cos[row]);
        const Vec s = l.Load(sin[row]) * Splat(backward ? -1 : 1);
        for (int64_t column = 0; column < x.columns; column += head_dim) {
          float* head = x[row] + column;
          const Vec low = l.Load(head);
          const Vec high = l.Load(head + half);
          l.Store(hn::NegMulAdd(high, s, low * c), head);
          l.Store(hn::MulAdd(low, s, high * c), head + half);
        }
      });
    });
  }

  void Glu(Gate function, Stored gate, Stored up, Stored out) override {
    WithGate(function, [&]<Gate kFunction>() {
      WithElement(gate, [&]<typename T>() {
        ForElements(gate, [=](int64_t row, Lanes l) TEMPER_INLINE {
          const Activated f = Activate<kFunction>(l.Load(gate.Row<T>(row)));
          const Vec y = f.value * f.factor;
          l.Store(up.data ? y * l.Load(up.Row<T>(row)) : y, out.Row<T>(row));
        });
      });
    });
  }

  void GluBackward(Gate function, View d_output, Stored gate,
                   Stored up) override {
    WithGate(function, [&]<Gate kFunction>() {
      WithElement(gate, [&]<typename T>() {
        ForElements(gate, [=](int64_t row, Lanes l) TEMPER_INLINE {
          const Activated f = Activate<kFunction>(l.Load(gate.Row<T>(row)));
          const Vec d = l.Load(d_output[row]) * f.factor;
          l.Store(up.data ? d * f.slope * l.Load(up.Row<T>(row)) : d * f.slope,
                  gate.Row<T>(row));
          if (up.data) l.Store(d * f.value, up.Row<T>(row));
        });
      });
    });
  }

  void ClampedGlu(ClampedGate gate, View x, View out) override {
    ForElements(out, [=](int64_t row, Lanes l) TEMPER_INLINE {
      const GatePairs pairs(l, x[row]);
      const Vec g = AtMost(pairs.gates(), gate.limit);
      const Vec u = Within(pairs.others(), gate.limit) + Splat(1);
      l.Store(g * Sigmoid(g * Splat(gate.alpha)) * u, out[row]);
    });
  }

  void ClampedGluBackward(ClampedGate gate, View d_output, View x) override {
    ForElements(d_output, [=](int64_t row, Lanes l) TEMPER_INLINE {
      const GatePairs pairs(l, x[row]);
      const Vec limit = Splat(gate.limit);
      const Vec g = AtMost(pairs.gates(), gate.limit);
      const Vec u = Within(pairs.others(), gate.limit) + Splat(1);
      const Activated f = Activate<Gate::kSilu>(g * Splat(gate.alpha));
      const Vec d = l.Load(d_output[row]) * f.factor;
      pairs.Store(hn::IfThenZeroElse(pairs.gates() > limit, d * f.slope * u),
                  hn::IfThenZeroElse(hn::Abs(pairs.others()) > limit, d * g));
    });
  }

  void RowDots(View a, View b, float* dots) override {
    ForRows(a, [=](int64_t row) TEMPER_INLINE {
      dots[row] = Sum(a.columns, [&](Lanes l) TEMPER_INLINE {
        return l.Load(a[row]) * l.Load(b[row]);
      });
    });
  }

  void SoftCap(View x, float cap, View out) override {
    ForElements(x, [=](int64_t row, Lanes l) TEMPER_INLINE {
      l.Store(Tanh(l.Load(x[row]) * Splat(1 / cap)) * Splat(cap), out[row]);
    });
  }

  void SoftCapBackward(View d_output, View x, float cap) override {
    ForElements(x, [=](int64_t row, Lanes l) TEMPER_INLINE {
      const Vec tanh = Tanh(l.Load(x[row]) * Splat(1 / cap));
      l.Store(l.Load(d_output[row]) * hn::NegMulAdd(tanh, tanh, Splat(1)),
              x[row]);
    });
  }

  void Convolve(View x, View taps, const float* bias, const int32_t* positions,
                View out) override {
    const int64_t last = taps.rows - 1;
    ForRows(x, [=](int64_t row) TEMPER_INLINE {
      const int64_t earlier = std::min<int64_t>(positions[row], last);
      ForLanes(x.columns, [&](Lanes l) TEMPER_INLINE {
        Vec sum = bias == nullptr ? Splat(0) : l.Load(bias);
        for (int64_t back = 0; back <= earlier; ++back) {
          sum =
              hn::MulAdd(l.Load(taps[last - back]), l.Load(x[row - back]), sum);
        }
        l.Store(sum, out[row]);
      });
    });
  }

  void ConvolveBackward(View d_output, View x, View taps,
                        const int32_t* positions, View d_x,
                        View d_taps) override {
    const int64_t last = taps.rows - 1;
    ForRows(x, [=](int64_t row) TEMPER_INLINE {
      int64_t later = std::min(x.rows - 1 - row, last);
      while (positions[row + later] < later) --later;
      ForLanes(x.columns, [&](Lanes l) TEMPER_INLINE {
        Vec sum = Splat(0);
        for (int64_t ahead = 0; ahead <= later; ++ahead) {
          sum = hn::MulAdd(l.Load(taps[last - ahead]),
                           l.Load(d_output[row + ahead]), sum);
        }
        l.Store(sum, d_x[row]);
      });
    });
    if (!d_taps) return;
    ForElementsInRowOrder(x, [=](int64_t row, Lanes l) TEMPER_INLINE {
      const int64_t earlier = std::min<int64_t>(positions[row], last);
      for (int64_t back = 0; back <= earlier; ++back) {
        float* sum = d_taps[last - back];
        l.Store(hn::MulAdd(l.Load(d_output[row]), l.Load(x[row - back]),
                           l.Load(sum)),
                sum);
      }
    });
  }

  // A token has only a few of these, one for each head, so they are scalar.
  void LogDecay(View x, const float* bias, const float* log_rate, View out,
                View slopes) override {
    std::vector<double> rates(x.columns);
    for (int64_t i = 0; i < x.columns; ++i) rates[i] = math::Exp(log_rate[i]);
    ForRows(x, [&](int64_t row) {
      for (int64_t i = 0; i < x.columns; ++i) {
        const double z = static_cast<double>(x[row][i]) + bias[i];
        const double small = math::Exp(-std::abs(z));
        out[row][i] = static_cast<float>(
            -rates[i] * (std::max(z, 0.0) + math::Log1p(small)));
        if (!slopes) continue;
        slopes[row][i] =
            static_cast<float>(-rates[i] * (z < 0 ? small : 1) / (1 + small));
      }
    });
  }

  void Gelu(View x, View out) override {
    ForElements(x, [=](int64_t row, Lanes l) TEMPER_INLINE {
      const Vec value = l.Load(x[row]);
      l.Store(value * GaussianAt(value).cumulative, out[row]);
    });
  }

  void GeluBackward(View d_output, View x, View d_x) override {
    ForElements(x, [=](int64_t row, Lanes l) TEMPER_INLINE {
      const Vec value = l.Load(x[row]);
      const auto [density, cumulative] = GaussianAt(value);
      l.Store(l.Load(d_output[row]) * hn::MulAdd(value, density, cumulative),
              d_x[row]);
    });
  }

  int64_t Summarize(View x, float* row_squares) override {
    std::atomic<int64_t> zeros = 0;
    workers_.ForRanges(x.rows, x.columns, [&](Range rows) {
      size_t count = 0;
      for (int64_t row = rows.begin; row < rows.end(); ++row) {
        row_squares[row] = Sum(x.columns, [&](Lanes l) TEMPER_INLINE {
          const Vec value = l.Load(x[row]);
          count += hn::CountTrue(kFloats, l.Pad(value, 1) == Splat(0));
          return value * value;
        });
      }
      zeros += static_cast<int64_t>(count);
    });
    return zeros;
  }

  void AdamW(absl::Span<const AdamWRun> runs,
             const AdamWFactors& factors) override {
    constexpr int64_t kPart = 32768;
    std::vector<std::pair<const AdamWRun*, Range>> parts;
    for (const AdamWRun& run : runs) {
      for (int64_t at = 0; at < run.size; at += kPart) {
        parts.emplace_back(&run, Chunk(at, kPart, run.size));
      }
    }
    workers_.Run(std::ssize(parts), [&](int64_t task, int) {
      Update(*parts[task].first, parts[task].second, factors);
    });
  }

 private:
  // Each task copies `body`: the compiler must assume that a vector store
  // changes anything it reaches through a reference.
  template <typename Shape, typename Body>
  void ForRows(const Shape& shape, const Body& body) {
    workers_.ForRanges(shape.rows, shape.columns, [&](Range rows) {
      const Body own = body;
      for (int64_t row = rows.begin; row < rows.end(); ++row) own(row);
    });
  }

  template <typename Shape, typename Body>
  void ForElements(const Shape& shape, const Body& body) {
    ForRows(shape, [body, columns = shape.columns](int64_t row) TEMPER_INLINE {
      ForLanes(columns, [&](Lanes l) TEMPER_INLINE { body(row, l); });
    });
  }

  // For sums over rows: threads divide the columns.
  template <typename Body>
  void ForElementsInRowOrder(const View& shape, const Body& body) {
    constexpr int64_t kLine = 16;
    const int64_t width =
        RoundUp(shape.columns / workers_.threads() + 1, kLine);
    workers_.Run(CeilDiv(shape.columns, width), [&](int64_t task, int) {
      const Body own = body;
      const Range columns = Chunk(task * width, width, shape.columns);
      for (int64_t row = 0; row < shape.rows; ++row) {
        ForLanes(columns.count, [&](Lanes l) TEMPER_INLINE {
          own(row, {columns.begin + l.at, l.count});
        });
      }
    });
  }

  Workers& workers_;
};

std::unique_ptr<RowKernels> MakeRowKernels(Workers& workers) {
  return std::make_unique<VectorRowKernels>(workers);
}

}  // namespace
}  // namespace temper::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::kernels::cpu {

std::unique_ptr<RowKernels> MakeRowKernels(Workers& workers) {
  return TEMPER_FOR_ISA(workers.isa(), MakeRowKernels)(workers);
}

}  // namespace temper::kernels::cpu
#endif  // HWY_ONCE
