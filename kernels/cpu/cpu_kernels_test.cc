// Every operation but the product: against its reference, across threads and
// instruction sets, and across the ways to cut a batch.

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "ATen/ops/cat.h"
#include "kernels/kernels.h"
#include "kernels/testing.h"

namespace temper::kernels {
namespace {

using at::Tensor;
using Tensors = std::vector<Tensor>;

// Runs operations, on fresh copies of what they overwrite.
using Operations = std::function<Tensors(Kernels&)>;

void Check(const Operations& operations, double roundings) {
  const Tensors expected = operations(*MakeReferenceKernels());
  Tensors first;
  for (const auto& [name, kernels] : CpuVariants()) {
    const Tensors found = operations(*kernels);
    if (first.empty()) first = found;
    for (size_t i = 0; i < found.size(); ++i) {
      SCOPED_TRACE(testing::Message() << name << ", result " << i);
      EXPECT_TRUE(WithinRoundings(found[i], expected[i], roundings));
      EXPECT_TRUE(SameBits(found[i], first[i]));
    }
  }
}

// The roundings that two evaluations of a formula of `steps` steps can differ
// by, if a sum of `terms` terms is among them. Its errors add as a random walk.
double Roundings(int steps, int64_t terms = 0) {
  return 2 * (steps + std::sqrt(terms));
}

TEST(CpuKernelsTest, AlsoRunOnAvx512) { ExpectAvx512VariantsOrSkip(); }

// The inputs of the operations that work row by row.
class RowTest : public testing::TestWithParam<std::pair<int64_t, int64_t>> {
 protected:
  // Also checks that the first `by_token` results have the same bits for the
  // last rows alone, and the others, which are sums, for the batch in chunks.
  void CheckRows(size_t by_token, double roundings,
                 const std::function<Tensors(Kernels&)>& operations) {
    const auto run = [&](Kernels& kernels, int64_t begin, int64_t end) {
      x_ = all_x_.slice(0, begin, end).clone();
      y_ = all_y_.slice(0, begin, end).clone();
      d_ = all_d_.slice(0, begin, end).clone();
      indices_ = all_indices_.slice(0, begin, end);
      begin_ = begin;
      if (begin == 0) sums_ = all_sums_.clone();
      return operations(kernels);
    };
    Check([&](Kernels& kernels) { return run(kernels, 0, rows_); }, roundings);
    if (rows_ < 2) return;
    Kernels& kernels = *CpuVariants().back().kernels;
    const Tensors whole = run(kernels, 0, rows_);
    run(kernels, 0, rows_ / 2);
    const Tensors rest = run(kernels, rows_ / 2, rows_);
    for (size_t i = 0; i < whole.size(); ++i) {
      EXPECT_TRUE(SameBits(
          rest[i], i < by_token ? whole[i].slice(0, rows_ / 2) : whole[i]))
          << "result " << i;
    }
  }

  const int64_t rows_ = GetParam().first;
  const int64_t columns_ = GetParam().second;
  Samples samples_;
  const Tensor all_x_ = samples_.Values({rows_, columns_}, 4).add(0.5);
  const Tensor all_y_ = samples_.Values({rows_, columns_});
  const Tensor all_d_ = samples_.Values({rows_, columns_});
  const Tensor all_indices_ = samples_.Indices(rows_, 3);
  const Tensor all_sums_ = samples_.Values({3, columns_});
  const Tensor gain_ = samples_.Values({columns_}, 2);
  Tensor x_, y_, d_, indices_, sums_;
  // The first row of those in the whole batch.
  int64_t begin_ = 0;
};

INSTANTIATE_TEST_SUITE_P(
    Shapes, RowTest,
    testing::ValuesIn(std::vector<std::pair<int64_t, int64_t>>{
        {0, 18}, {1, 6}, {5, 16}, {9, 27}, {70, 576}, {3, 2051}}));

TEST_P(RowTest, Add) {
  CheckRows(1, Roundings(0, rows_), [&](Kernels& k) -> Tensors {
    k.Add(x_, y_);
    k.AddRows(d_, sums_[0]);
    k.AddRows(d_, {});
    return {y_, sums_};
  });
}

TEST_P(RowTest, Gather) {
  CheckRows(3, Roundings(0, rows_), [&](Kernels& k) -> Tensors {
    k.GatherBackward(d_, indices_, sums_);
    k.GatherBackward(d_, indices_, {});
    return {k.Gather(all_sums_, indices_),
            k.Gather(all_sums_.to(at::kBFloat16), indices_),
            k.Gather(all_sums_.to(at::kHalf), indices_), sums_};
  });
}

// Large enough to matter.
constexpr float kEpsilon = 0.01F;

TEST_P(RowTest, RmsNorm) {
  const Tensor stored = gain_.to(at::kBFloat16);
  CheckRows(4, Roundings(8, rows_ + columns_), [&](Kernels& k) -> Tensors {
    return {k.Normalize(x_, {gain_, {}, kEpsilon}),
            k.Normalize(x_, {stored, {}, kEpsilon}),
            k.NormalizeBackward(d_, x_, {stored, {}, kEpsilon}, {}, {}),
            k.NormalizeBackward(d_, x_, {gain_, {}, kEpsilon}, y_, sums_[0]),
            sums_};
  });
}

TEST_P(RowTest, LayerNorm) {
  const Tensor stored = gain_.to(at::kHalf);
  CheckRows(4, Roundings(10, rows_ + columns_), [&](Kernels& k) -> Tensors {
    return {k.Normalize(x_, {gain_, all_sums_[2], kEpsilon}),
            k.Normalize(x_, {stored, stored, kEpsilon}),
            k.NormalizeBackward(d_, x_, {stored, stored, kEpsilon}, {}, {}),
            k.NormalizeBackward(d_, x_, {gain_, gain_, kEpsilon}, y_, sums_[0]),
            sums_};
  });
}

TEST_P(RowTest, Rope) {
  const int64_t half = columns_ == 576 ? 32 : columns_ / 2;
  CheckRows(3, Roundings(2), [&](Kernels& k) -> Tensors {
    const Tensor cos = y_.slice(1, 0, half).contiguous();
    const Tensor sin = y_.slice(1, half, 2 * half).contiguous();
    const Tensor x = x_.slice(1, columns_ % 2).contiguous();
    const Tensor d = d_.slice(1, columns_ % 2).contiguous();
    const Tensor partly = x.clone();
    k.Rope(x, 2 * half, cos, sin, /*backward=*/false);
    k.Rope(d, 2 * half, cos, sin, /*backward=*/true);
    k.Rope(partly, 2 * half, cos.slice(1, 1), sin.slice(1, 1), false);
    return {x, d, partly};
  });
}

TEST_P(RowTest, Activations) {
  // The second scale reaches far into both tails.
  for (const double scale : {1, 50}) {
    CheckRows(5, Roundings(8), [&](Kernels& k) -> Tensors {
      x_.mul_(scale);
      Tensors results = {k.Gelu(x_), k.GeluBackward(d_, x_),
                         k.Glu(Gate::kSilu, x_, y_), x_, y_};
      k.GluBackward(Gate::kSilu, d_, x_, y_);
      return results;
    });
  }
}

TEST_P(RowTest, Gates) {
  for (const Gate function :
       {Gate::kSilu, Gate::kGeluTanh, Gate::kSigmoid, Gate::kIdentity}) {
    // In the slope of that GELU, 1 - tanh^2 cancels and is then multiplied by
    // up to 20, in the reference too.
    const int steps = function == Gate::kGeluTanh ? 32 : 12;
    for (const double scale : {1, 50}) {
      CheckRows(4, Roundings(steps), [&](Kernels& k) -> Tensors {
        // The gate and its partner are slices of one matrix.
        const Tensor both = at::cat({x_.mul_(scale), y_}, 1);
        const Tensors halves = both.chunk(2, 1);
        Tensors results = {k.Glu(function, halves[0], halves[1]),
                           k.Glu(function, x_, {}), both, x_};
        k.GluBackward(function, d_, halves[0], halves[1]);
        k.GluBackward(function, d_, x_, {});
        return results;
      });
    }
  }
}

TEST_P(RowTest, ClampedGluAndRowDots) {
  CheckRows(3, Roundings(12, columns_), [&](Kernels& k) -> Tensors {
    const ClampedGate gate{.limit = 0.7F, .alpha = 1.702F};
    const Tensor pairs = at::cat({x_, y_}, 1);
    Tensors results = {k.ClampedGlu(gate, pairs), pairs,
                       k.RowDots(x_, x_.add(y_, 0.1))};
    k.ClampedGluBackward(gate, d_, pairs);
    return results;
  });
}

TEST_P(RowTest, SoftCap) {
  for (const float cap : {0.05F, 2.0F}) {
    CheckRows(2, Roundings(8), [&](Kernels& k) -> Tensors {
      const Tensor y = k.SoftCap(x_, cap);
      k.SoftCapBackward(d_, x_, cap);
      return {y, x_.add(d_)};
    });
  }
}

TEST_P(RowTest, Convolve) {
  const Tensor weight = samples_.Values({columns_, 1, 3});
  // The batch is cut between documents, the last of which has one token.
  const Tensor positions = Samples::Positions(
      {rows_ / 2, std::max<int64_t>(0, rows_ - rows_ / 2 - 1),
       std::min<int64_t>(rows_, 1)});
  CheckRows(3, Roundings(4, rows_), [&](Kernels& k) -> Tensors {
    const Tensor own = positions.narrow(0, begin_, x_.size(0));
    const Tensor d_weight = sums_.t().unsqueeze(1);
    return {k.Convolve(x_, {weight, gain_, own}),
            k.Convolve(x_, {weight.to(at::kBFloat16), {}, own}),
            k.ConvolveBackward(d_, x_, {weight, {}, own}, d_weight), sums_};
  });
}

TEST_P(RowTest, LogDecay) {
  for (const double scale : {1, 50}) {
    CheckRows(2, Roundings(8, rows_), [&](Kernels& k) -> Tensors {
      const Decay decay{gain_, all_sums_[2].to(at::kBFloat16)};
      x_.mul_(scale);
      return {k.LogDecay(x_, decay),
              k.LogDecayBackward(d_, x_, decay, {sums_[0], sums_[1]}), sums_};
    });
  }
}

TEST_P(RowTest, Dropout) {
  CheckRows(2, Roundings(2), [&](Kernels& k) -> Tensors {
    const Tensor keys = indices_.to(at::kLong);
    return {k.Dropout(x_, {0.3F, keys, 9}), k.Dropout(x_, {0, keys, 9})};
  });
}

TEST_P(RowTest, DropoutMatmul) {
  const Tensor a = samples_.Values({3, columns_});
  const Tensor all_d_low = samples_.Values({rows_, 3});
  CheckRows(3, Roundings(3, rows_ + columns_), [&](Kernels& k) -> Tensors {
    const DropoutMask mask{0.3F, indices_.to(at::kLong), 9};
    const Tensor d_low = all_d_low.narrow(0, begin_, x_.size(0));
    Tensor d_x;
    k.DropoutMatmulBackward(d_low, x_, mask, a, sums_, d_x);
    k.DropoutMatmulBackward(d_low, x_, mask, a, {}, y_);
    return {k.DropoutMatmul(x_, mask, a, 0.7F), d_x, y_, sums_};
  });
}

TEST_P(RowTest, Divergence) {
  for (const float beta : {0.0F, 0.3F, 1.0F}) {
    CheckRows(4, Roundings(40, columns_), [&](Kernels& k) -> Tensors {
      const Tensor kept = x_.add_(100).clone();
      return {k.Divergence(kept, y_, beta, {}), kept,
              k.Divergence(x_, y_, beta, d_.select(1, 0).contiguous()), x_};
    });
  }
}

TEST_P(RowTest, CrossEntropy) {
  // The offset would overflow an exponential.
  for (const double offset : {0, 300}) {
    CheckRows(4, Roundings(8, columns_), [&](Kernels& k) -> Tensors {
      const Tensor kept = x_.add_(offset).clone();
      const Tensor targets = indices_.mul((columns_ - 1) / 2);
      return {k.CrossEntropy(kept, targets, {}), kept,
              k.CrossEntropy(x_, targets, d_.select(1, 0).contiguous()), x_};
    });
  }
}

TEST_P(RowTest, Squares) {
  CheckRows(1, Roundings(1, columns_), [&](Kernels& k) -> Tensors {
    ExactSum all;
    EXPECT_EQ(k.AddSquares({y_.relu(), x_}, all),
              y_.le(0).sum().item<int64_t>());
    const double expected =
        y_.relu().square().add(x_.square()).sum(at::kDouble).item<double>();
    EXPECT_NEAR(all.Value(), expected, 1e-6 * expected);
    return {k.RowSquares(y_)};
  });
}

TEST_P(RowTest, AdamW) {
  CheckRows(3, Roundings(8), [&](Kernels& k) -> Tensors {
    const Tensor variance = y_.square().add(0.01);
    const Tensor second = x_.clone();
    k.AdamW({{x_, d_, y_, variance, 0.9},
             {second, d_, y_.clone(), variance.clone(), 1}},
            {.beta1 = 0.9,
             .beta2 = 0.95,
             .epsilon = 0.01,
             .gradient_scale = 0.7,
             .step_size = 0.2,
             .sqrt_correction = 0.6});
    return {x_.add(second), y_, variance};
  });
}

TEST(DropoutTest, DropsItsShareAndDiffersByTokenAndModule) {
  Samples samples;
  Kernels& k = *CpuVariants().front().kernels;
  const Tensor ones = samples.Values({200, 500}).fill_(1);
  const Tensor keys = samples.Indices(200, 1 << 30).to(at::kLong);
  const Tensor dropped = k.Dropout(ones, {0.25F, keys, 1}).eq(0);
  const auto share = [](const Tensor& x) {
    return x.mean(at::kDouble).item<double>();
  };
  // Four standard deviations.
  const double slack = 4 * std::sqrt(0.25 * 0.75 / 1e5);
  EXPECT_NEAR(share(dropped), 0.25, slack);
  for (const Tensor& other : {dropped.roll(1, 0), dropped.roll(1, 1),
                              k.Dropout(ones, {0.25F, keys, 2}).eq(0)}) {
    EXPECT_NEAR(share(dropped.logical_and(other)), 0.25 * 0.25, slack);
  }
}

TEST(DropoutTest, FusingItIntoAProductChangesNoBit) {
  for (const int64_t rank : {1, 16, 32}) {
    Samples samples(rank);
    const Tensor x = samples.Values({203, 450});
    const Tensor a = samples.Values({rank, 450});
    const Tensor d_low = samples.Values({203, rank});
    const DropoutMask mask{0.1F, samples.Indices(203, 1 << 30).to(at::kLong),
                           5};
    for (const auto& [name, k] : CpuVariants()) {
      SCOPED_TRACE(name);
      EXPECT_TRUE(SameBits(k->DropoutMatmul(x, mask, a, 2.5F),
                           k->Kernels::DropoutMatmul(x, mask, a, 2.5F)));
      Tensors fused = {a.clone(), x.clone()};
      Tensors plain = {a.clone(), x.clone()};
      k->DropoutMatmulBackward(d_low, x, mask, a, fused[0], fused[1]);
      k->Kernels::DropoutMatmulBackward(d_low, x, mask, a, plain[0], plain[1]);
      EXPECT_TRUE(SameBits(fused[0], plain[0]));
      EXPECT_TRUE(SameBits(fused[1], plain[1]));
    }
  }
}

TEST(NotANumberTest, ReachesTheLossAndTheGradientNorm) {
  for (const auto& [name, k] : CpuVariants()) {
    SCOPED_TRACE(name);
    for (const int column : {0, 20, 39}) {
      Samples samples;
      const Tensor x = samples.Values({1, 40});
      x[0][column] = std::nan("");
      const Tensor clean = samples.Values({1, 40});
      for (const Tensor& result :
           {k->CrossEntropy(x, samples.Indices(1, 1).fill_(5), {}),
            k->RowSquares(x), k->Glu(Gate::kSilu, x, clean), k->Gelu(x),
            k->Attention({x, clean, clean}, {DocumentSpans({1}), 40}).output}) {
        EXPECT_TRUE(result.isnan().any().item<bool>());
      }
    }
  }
}

Tensors AttendBothWays(Kernels& k, const Qkv& qkv, const Tensor& d_output,
                       const AttentionOptions& options) {
  const AttentionResult result = k.Attention(qkv, options);
  const Qkv d = k.AttentionBackward(d_output, qkv, result, options);
  return {result.output, result.logsumexp, d.query, d.key, d.value};
}

TEST(AttentionTest, MatchesTheReference) {
  struct Case {
    const char* why;
    int64_t heads, num_kv_heads;
    AttentionOptions options;
  };
  const Case cases[] = {
      {"no tokens", 2, 1, {{}, 8}},
      {"documents", 9, 3, {DocumentSpans({5, 1, 0, 210, 97}), 64}},
      {"odd heads", 2, 2, {DocumentSpans({67, 3}), 10}},
      {"a narrow window", 4, 2, {DocumentSpans({150, 4}), 16, true, 7}},
      {"a wide window", 2, 1, {DocumentSpans({330}), 24, true, 130}},
      {"a scale", 4, 2, {DocumentSpans({120, 4}), 16, true, 0, 0.1}},
      {"an encoder", 2, 2, {DocumentSpans({100, 20}), 32, false}},
      {"across", 2, 2, {{{0, 7, 0, 120}, {7, 70, 120, 5}}, 16, false}},
      {"a cache", 9, 3, {{{0, 1, 0, 200}, {1, 3, 210, 40}}, 64}},
      {"a cache with a window", 2, 1, {{{0, 1, 0, 200}}, 128, true, 50}},
  };
  for (const auto& [why, heads, num_kv_heads, options] : cases) {
    SCOPED_TRACE(why);
    const AttentionSpan last =
        options.spans.empty() ? AttentionSpan() : options.spans.back();
    const int64_t keys = last.key_begin + last.key_count;
    Samples samples;
    const Qkv qkv = samples.Heads(last.query_begin + last.query_count, keys,
                                  heads, num_kv_heads, options.head_dim);
    const Tensor d_output = samples.Values(qkv.query.sizes());
    // Scores reach about 10, and their absolute error is a weight's relative.
    Check([&](Kernels& k) { return AttendBothWays(k, qkv, d_output, options); },
          10 * Roundings(0, options.head_dim) + Roundings(8, keys));
  }
}

TEST(AttentionTest, SinksMatchTheReference) {
  Samples samples;
  Qkv qkv = samples.Heads(130, 130, 4, 2, 10);
  qkv.sinks = samples.Values({4}, 8).to(at::kBFloat16);
  const Tensor d_output = samples.Values(qkv.query.sizes());
  const AttentionOptions options{DocumentSpans({1, 120, 9}), 10, true, 30};
  Check(
      [&](Kernels& k) -> Tensors {
        const AttentionResult result = k.Attention(qkv, options);
        const Qkv d = k.AttentionBackward(d_output, qkv, result, options);
        return {result.output, result.logsumexp, d.query,
                d.key,         d.value,          d.sinks};
      },
      10 * Roundings(0, 10) + Roundings(8, 130));
}

TEST(AttentionTest, ADocumentsBitsDoNotDependOnTheOthers) {
  Samples samples;
  const Qkv qkv = samples.Heads(300, 300, 6, 2, 16);
  const Tensor d_output = samples.Values(qkv.query.sizes());
  const auto part = [](const Tensor& x) { return x.narrow(0, 53, 131); };
  for (const int64_t window : {0, 40}) {
    for (const auto& [name, k] : CpuVariants()) {
      const Tensors packed = AttendBothWays(
          *k, qkv, d_output, {DocumentSpans({53, 131, 116}), 16, true, window});
      const Tensors alone = AttendBothWays(
          *k, {part(qkv.query), part(qkv.key), part(qkv.value)}, part(d_output),
          {DocumentSpans({131}), 16, true, window});
      for (size_t i = 0; i < alone.size(); ++i) {
        EXPECT_TRUE(SameBits(alone[i], part(packed[i]))) << name << ", " << i;
      }
    }
  }
}

TEST(AttentionTest, DecodingFromACacheGivesTheBitsOfTraining) {
  Kernels& k = *CpuVariants().back().kernels;
  const Qkv qkv = Samples().Heads(200, 200, 6, 2, 16);
  const Tensor whole = k.Attention(qkv, {DocumentSpans({200}), 16}).output;
  for (const int64_t token : {0, 95, 96, 199}) {
    const Qkv step{qkv.query.narrow(0, token, 1), qkv.key, qkv.value};
    EXPECT_TRUE(SameBits(k.Attention(step, {{{0, 1, 0, token + 1}}, 16}).output,
                         whole.narrow(0, token, 1)));
  }
}

}  // namespace
}  // namespace temper::kernels
