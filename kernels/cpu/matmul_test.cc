#include <cmath>
#include <tuple>
#include <vector>

#include "kernels/cpu/cpu_kernels.h"
#include "kernels/kernels.h"
#include "kernels/testing.h"

namespace temper::kernels {
namespace {

using at::Tensor;

Kernels& Reference() {
  static Kernels* const kReference = MakeReferenceKernels().release();
  return *kReference;
}

struct Problem {
  std::vector<Operands> terms;
  Tensor start;
  MatmulOptions options;

  // Writes into the middle of a larger matrix, whose rest must not change.
  Tensor Solve(Kernels& kernels) const {
    const Tensor frame =
        start.new_full({start.size(0) + 2, start.size(1) + 5}, 7);
    const Tensor out =
        frame.narrow(0, 1, start.size(0)).narrow(1, 3, start.size(1));
    kernels.Matmul(terms, out.copy_(start), options);
    Tensor result = out.clone();
    out.fill_(7);
    EXPECT_TRUE(frame.eq(7).all().item<bool>());
    return result;
  }

  // A sum of n terms errs by at most n roundings of the sum of their sizes, in
  // any order. The reference errs too.
  Tensor Tolerance() const {
    Problem sizes{.start = start.abs(), .options = options};
    int64_t roundings = 4;
    for (const auto& [left, right] : terms) {
      sizes.terms.push_back({left.abs(), {Reference().Upcast(right).abs()}});
      roundings += left.size(1);
    }
    for (Tensor* end : {&sizes.options.bias, &sizes.options.addend}) {
      if (end->defined()) *end = end->abs();
    }
    return sizes.Solve(Reference()).mul(2 * kRoundoff * roundings);
  }

  // The same product for some of the tokens.
  Problem Rows(int64_t begin, int64_t count) const {
    Problem part = *this;
    for (Operands& term : part.terms)
      term.left = term.left.narrow(0, begin, count);
    part.start = start.narrow(0, begin, count);
    if (options.addend.defined()) {
      part.options.addend = options.addend.narrow(0, begin, count);
    }
    return part;
  }
};

constexpr at::ScalarType kFourBit = at::kByte;

Matrix MakeRight(Samples& samples, int64_t k, int64_t n, bool transposed,
                 at::ScalarType type, FourBitFormat format = {}) {
  format.rows = transposed ? n : k;
  format.columns = transposed ? k : n;
  const Matrix stored =
      type == kFourBit && k * n > 0
          ? samples.FourBit(format)
          : Matrix{samples.Values({format.rows, format.columns})
                       .to(type == kFourBit ? at::kFloat : type)};
  return transposed ? stored.Transposed() : stored;
}

// Draws sizes on both sides of every edge of a tile, a panel and a pass.
Problem RandomProblem(uint64_t seed) {
  Random random{RandomKey(seed)};
  Samples samples(seed);
  const auto pick = [&]<typename T>(std::initializer_list<T> choices) {
    return choices.begin()[random.Below(std::ssize(choices))];
  };
  const auto flip = [&] { return random.Below(2) == 1; };
  const int64_t m = pick({0, 1, 2, 5, 6, 13, 16, 17, 33, 100, 1100});
  const int64_t n = pick({1, 7, 8, 16, 24, 33, 64, 80, m > 100 ? 65 : 203});
  Problem problem{.start = samples.Values({m, n})};
  for (int64_t terms = pick({1, 1, 2, 3}); terms > 0; --terms) {
    const int64_t k = pick(
        {0, 1, 16, 31, 64, 192, m * n > 4000 ? 97 : pick({1025, 2048, 3300})});
    problem.terms.push_back(
        {random.Below(3) == 0 ? samples.Values({k, m}).t()
                              : samples.Values({m, k}),
         MakeRight(samples, k, n, flip(),
                   pick({at::kFloat, at::kBFloat16, at::kHalf, kFourBit}))});
  }
  problem.options = {
      .accumulate = flip(),
      .scale = pick({1.0F, 0.3F}),
      .bias = flip() ? samples.Values({n}).to(pick({at::kFloat, at::kBFloat16}))
                     : Tensor(),
      .addend = flip() ? samples.Values({m, n}) : Tensor()};
  return problem;
}

// Checks against the reference, and that all of `variants` agree to the bit.
void Check(const Problem& problem, const Problem& for_reference,
           const std::vector<Variant>& variants) {
  const Tensor first = problem.Solve(*variants.front().kernels);
  EXPECT_TRUE(Within(first, for_reference.Solve(Reference()),
                     for_reference.Tolerance()));
  for (const auto& [name, kernels] : variants) {
    EXPECT_TRUE(SameBits(problem.Solve(*kernels), first)) << name;
  }
}

// Returns element (i, j) as the contract spells it out.
float Chain(const Problem& problem, int64_t i, int64_t j) {
  const MatmulOptions& options = problem.options;
  float sum = options.accumulate ? problem.start[i][j].item<float>() : 0;
  for (const auto& [left, right] : problem.terms) {
    const Tensor wide = Reference().Upcast(right);
    const auto a = left.accessor<float, 2>();
    const auto b = wide.accessor<float, 2>();
    for (int64_t k = 0; k < a.size(1); ++k) {
      sum = std::fma(a[i][k], b[k][j], sum);
    }
  }
  sum *= options.scale;
  if (options.bias.defined()) sum += options.bias[j].item<float>();
  if (options.addend.defined()) sum += options.addend[i][j].item<float>();
  return sum;
}

TEST(MatmulTest, AlsoRunsOnAvx512) { ExpectAvx512VariantsOrSkip(); }

TEST(MatmulTest, IsOneChainOfFusedMultiplyAddsAndMatchesTheReference) {
  for (uint64_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    const Problem problem = RandomProblem(seed);
    Check(problem, problem, CpuVariants());
    const Tensor out = problem.Solve(*CpuVariants().front().kernels);
    if (out.numel() == 0) continue;
    const int64_t i = out.size(0) - 1;
    const int64_t j = out.size(1) - 1;
    EXPECT_EQ(out[0][j / 2].item<float>(), Chain(problem, 0, j / 2));
    EXPECT_EQ(out[i][j].item<float>(), Chain(problem, i, j));
  }
}

// A LoRA projection of `rows` tokens.
Problem Projection(int64_t rows, int64_t k, at::ScalarType type) {
  Samples samples;
  constexpr int64_t kColumns = 83;
  return {.terms = {{samples.Values({rows, k}),
                     MakeRight(samples, k, kColumns, true, type)},
                    {samples.Values({rows, 5}),
                     MakeRight(samples, 5, kColumns, true, at::kFloat)}},
          .start = samples.Values({rows, kColumns}),
          .options = {.scale = 2,
                      .bias = samples.Values({kColumns}),
                      .addend = samples.Values({rows, kColumns})}};
}

void ExpectRowsIndependent(const Problem& problem, Kernels& kernels) {
  const Tensor whole = problem.Solve(kernels);
  for (const int64_t count : {1, 3, whole.size(0) > 40 ? 33 : 4}) {
    EXPECT_TRUE(SameBits(problem.Rows(2, count).Solve(kernels),
                         whole.narrow(0, 2, count)));
  }
}

TEST(MatmulTest, ATokensResultDoesNotDependOnTheOthers) {
  ExpectRowsIndependent(Projection(50, 900, at::kBFloat16),
                        *CpuVariants().back().kernels);
}

TEST(MatmulTest, AGradientTakenInChunksHasTheBitsOfTheWhole) {
  Samples samples;
  Kernels& kernels = *CpuVariants().back().kernels;
  for (const int64_t outputs : {16, 70}) {
    const Tensor d_y = samples.Values({900, outputs});
    const Tensor x = samples.Values({900, 45});
    const Tensor whole = x.new_zeros({outputs, 45});
    const Tensor chunks = whole.clone();
    kernels.Matmul({{d_y.t(), {x}}}, whole, {.accumulate = true});
    for (const auto& [begin, end] : {std::pair{0, 7}, {7, 7}, {7, 900}}) {
      kernels.Matmul({{d_y.slice(0, begin, end).t(), {x.slice(0, begin, end)}}},
                     chunks, {.accumulate = true});
    }
    EXPECT_TRUE(SameBits(chunks, whole));
  }
}

TEST(MatmulTest, ManyThreadsDivideAThinGradientWithoutChangingABit) {
  Samples samples;
  const auto many = Must(MakeCpuKernels({.threads = 64}));
  for (const auto& [m, n] : {std::pair{16, 200}, {200, 16}, {5, 37}, {37, 5}}) {
    const Problem problem{
        .terms = {{samples.Values({300, m}).t(), {samples.Values({300, n})}}},
        .start = samples.Values({m, n}),
        .options = {.accumulate = true, .bias = samples.Values({n})}};
    EXPECT_TRUE(SameBits(problem.Solve(*many),
                         problem.Solve(*CpuVariants().front().kernels)));
  }
}

void ExpectPackingKeepsTheBits(Kernels& kernels) {
  std::vector<Problem> problems(40);
  for (uint64_t seed = 0; seed < problems.size(); ++seed)
    problems[seed] = RandomProblem(seed);
  for (const auto type : {at::kFloat, at::kBFloat16, at::kHalf, kFourBit}) {
    for (const int64_t rows : {1, 2, 3, 4, 5, 6, 31, 97}) {
      Samples samples(rows);
      const FourBitFormat format{
          .rounding = static_cast<FourBitRounding>(rows % 3), .block_size = 32};
      const int64_t k = rows % 2 == 0 ? 1592 : 320;
      problems.push_back(
          {{{samples.Values({rows, k}),
             MakeRight(samples, k, 150, true, type, format)},
            {samples.Values({rows, 13}),
             MakeRight(samples, 13, 150, true, at::kBFloat16)}},
           samples.Values({rows, 150}),
           {.accumulate = rows == 3, .bias = samples.Values({150})}});
      EXPECT_TRUE(
          kernels.Pack(problems.back().terms[0].right).storage.is_packed());
    }
  }
  // Some of these weights are below fp16's normal numbers.
  for (const double scale : {1e-3, 1e-5}) {
    Samples samples(1);
    const Matrix small = samples.FourBit(
        {.rows = 128, .columns = 256, .rounding = FourBitRounding::kFloat16},
        scale);
    problems.push_back({{{samples.Values({1, 256}), small.Transposed()}},
                        samples.Values({1, 128})});
  }
  for (size_t i = 0; i < problems.size(); ++i) {
    SCOPED_TRACE(i);
    Problem packed = problems[i];
    for (auto& [left, right] : packed.terms) {
      const Tensor values = kernels.Upcast(right.Transposed());
      right = kernels.Pack(right);
      EXPECT_TRUE(SameBits(kernels.Upcast(right.Transposed()), values));
    }
    EXPECT_TRUE(SameBits(packed.Solve(kernels), problems[i].Solve(kernels)));
  }
}

TEST(MatmulTest, PackingKeepsTheBits) {
  ExpectPackingKeepsTheBits(*CpuVariants().front().kernels);
  ExpectPackingKeepsTheBits(*CpuVariants().back().kernels);
}

// The instructions that multiply in bf16. AVX2 emulates the other two.
struct Bf16Unit {
  const char* name;
  CpuIsa isa;
  bool amx;
};

class Bf16Test : public testing::TestWithParam<Bf16Unit> {
 protected:
  void SetUp() override {
    const auto& [name, isa, amx] = GetParam();
    CpuOptions options{
        .isa = isa, .bf16 = true, .emulate_bf16 = true, .amx = amx};
    const CpuOptions resolved = Must(ResolveCpuOptions(options));
    if (resolved.isa != isa || !resolved.bf16 || resolved.amx != amx) {
      GTEST_SKIP() << "This CPU does not multiply with " << name << ".";
    }
    for (const int threads : {1, 3}) {
      options.threads = threads;
      variants_.push_back({name, Must(MakeCpuKernels(options))});
    }
  }

  std::vector<Variant> variants_;
};

INSTANTIATE_TEST_SUITE_P(
    Units, Bf16Test,
    testing::Values(Bf16Unit{"emulated_avx512_bf16", CpuIsa::kAvx2, false},
                    Bf16Unit{"emulated_amx", CpuIsa::kAvx2, true},
                    Bf16Unit{"avx512_bf16", CpuIsa::kAvx512, false},
                    Bf16Unit{"amx", CpuIsa::kAvx512, true}),
    [](const auto& unit) { return std::string(unit.param.name); });

Tensor Rounded(const Tensor& x) { return x.to(at::kBFloat16).to(at::kFloat); }

TEST_P(Bf16Test, ProductsRoundTheirInputsAndSumInFp32) {
  Kernels& kernels = *variants_.front().kernels;
  ASSERT_TRUE(kernels.uses_bf16());
  for (uint64_t seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    const Problem problem = RandomProblem(seed);
    // Thin products may stay in fp32.
    if (std::ranges::min(problem.start.sizes()) <= kThin) continue;
    Problem rounded = problem;
    for (Operands& term : rounded.terms) {
      term = {Rounded(term.left), {Rounded(Reference().Upcast(term.right))}};
    }
    Check(problem, rounded, variants_);
  }
  Problem problem = Projection(50, 1701, at::kBFloat16);
  ExpectRowsIndependent(problem, kernels);
  problem.options.always_fp32 = true;
  EXPECT_TRUE(SameBits(problem.Solve(kernels),
                       problem.Solve(*CpuVariants().front().kernels)));
}

TEST_P(Bf16Test, PackingKeepsTheBits) {
  ExpectPackingKeepsTheBits(*variants_.back().kernels);
}

TEST_P(Bf16Test, ProductsTakeDowncastOperandsAsTheyAre) {
  Kernels& kernels = *variants_.back().kernels;
  for (uint64_t seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    // A thin product may or may not round, so nothing here needs rounding.
    Problem rounded = RandomProblem(seed);
    Problem downcast = rounded;
    for (size_t i = 0; i < rounded.terms.size(); ++i) {
      Operands& term = rounded.terms[i];
      term = {Rounded(term.left), {Rounded(Reference().Upcast(term.right))}};
      downcast.terms[i] = {
          term.left.to(at::kBFloat16),
          seed % 2 == 0 ? term.right : term.right.data.to(at::kBFloat16)};
    }
    Check(downcast, rounded, variants_);
  }
  Problem problem = Projection(50, 1701, at::kBFloat16);
  const Tensor expected = problem.Solve(kernels);
  for (Operands& term : problem.terms) term.left = kernels.Downcast(term.left);
  EXPECT_TRUE(SameBits(problem.Solve(kernels), expected));
}

TEST_P(Bf16Test, AThinGradientHasTheSameBitsInChunks) {
  Kernels& kernels = *variants_.back().kernels;
  Samples samples;
  for (const auto& [rows, columns] : {std::pair{20, 70}, {70, 20}}) {
    const Tensor d_y = kernels.Downcast(samples.Values({50, rows}));
    const Tensor x = kernels.Downcast(samples.Values({50, columns}));
    const Tensor whole = samples.Values({rows, columns});
    const Tensor chunked = whole.clone();
    const auto add = [&](int64_t begin, int64_t end, const Tensor& sum) {
      kernels.Matmul({{d_y.slice(0, begin, end).t(), x.slice(0, begin, end)}},
                     sum, {.accumulate = true});
    };
    add(0, 50, whole);
    add(0, 7, chunked);
    add(7, 50, chunked);
    EXPECT_TRUE(SameBits(chunked, whole));
  }
}

TEST_P(Bf16Test, GluAndDropoutTakeDowncastInputs) {
  Kernels& k = *variants_.back().kernels;
  Samples samples;
  const Tensor both = k.Downcast(samples.Values({9, 150}, 4));
  const Tensor wide = k.Restore(both);
  const std::vector<Tensor> halves = both.chunk(2, 1);
  const std::vector<Tensor> wide_halves = wide.chunk(2, 1);
  const DropoutMask mask{0.3F, samples.Indices(9, 99).to(at::kLong), 1};
  const Tensor a = samples.Values({4, 150});
  EXPECT_TRUE(SameBits(k.Dropout(both, mask), k.Dropout(wide, mask)));
  EXPECT_TRUE(SameBits(k.DropoutMatmul(both, mask, a, 2),
                       k.DropoutMatmul(wide, mask, a, 2)));
  EXPECT_TRUE(
      SameBits(k.Restore(k.Glu(Gate::kSilu, halves[0], halves[1])),
               Rounded(k.Glu(Gate::kSilu, wide_halves[0], wide_halves[1]))));
  const Tensor d_output = samples.Values({9, 75});
  k.GluBackward(Gate::kSilu, d_output, halves[0], halves[1]);
  k.GluBackward(Gate::kSilu, d_output, wide_halves[0], wide_halves[1]);
  EXPECT_TRUE(SameBits(k.Restore(both), Rounded(wide)));
}

TEST_P(Bf16Test, AttentionsBackwardIsNearTheReferenceOnAnyThreads) {
  // So few queries that three threads take smaller tasks than one does.
  for (const auto& [tokens, head_dim, window] :
       {std::tuple{61, 64, 0}, {61, 10, 12}, {250, 200, 101}}) {
    SCOPED_TRACE(head_dim);
    Samples samples;
    Qkv qkv = samples.Heads(tokens, tokens, 3, 1, head_dim);
    for (Tensor* x : {&qkv.query, &qkv.key, &qkv.value}) *x = Rounded(*x);
    const Tensor d_output = samples.Values(qkv.query.sizes());
    const AttentionOptions options{DocumentSpans({tokens - 4, 4}), head_dim,
                                   true, window};
    const auto gradients = [&](Kernels& k) {
      const Qkv d = k.AttentionBackward(d_output, qkv,
                                        k.Attention(qkv, options), options);
      return std::vector{d.query, d.key, d.value};
    };
    const std::vector<Tensor> expected = gradients(Reference());
    const std::vector<Tensor> found = gradients(*variants_.front().kernels);
    const std::vector<Tensor> again = gradients(*variants_.back().kernels);
    for (size_t i = 0; i < found.size(); ++i) {
      EXPECT_LT(found[i].sub(expected[i]).norm().item<double>(),
                0.01 * expected[i].norm().item<double>());
      EXPECT_TRUE(SameBits(again[i], found[i]));
    }
  }
}

TEST_P(Bf16Test, DowncastRoundsToNearestEven) {
  const Tensor x = Samples().Values({9, 37});
  x[0][0] = 1 + 0x1p-8;
  x[0][1] = 1 + 0x3p-8;
  Kernels& kernels = *variants_.back().kernels;
  EXPECT_EQ(kernels.Downcast(x).scalar_type(), at::kBFloat16);
  EXPECT_TRUE(SameBits(kernels.Restore(kernels.Downcast(x)), Rounded(x)));
  Kernels& fp32 = *CpuVariants().front().kernels;
  EXPECT_TRUE(fp32.Restore(fp32.Downcast(x)).is_same(x));
}

TEST(UpcastTest, IsExactForEveryStorage) {
  Samples samples;
  std::vector<Matrix> matrices;
  for (const bool transposed : {false, true}) {
    for (const auto& [k, n] : {std::pair{37, 91}, {128, 192}}) {
      for (const auto type : {at::kFloat, at::kBFloat16, at::kHalf}) {
        matrices.push_back(MakeRight(samples, k, n, transposed, type));
      }
      for (const FourBitFormat& format : std::vector<FourBitFormat>{
               {},
               {.code = FourBitCode::kFp4, .block_size = 32},
               {.rounding = FourBitRounding::kBFloat16, .nested = false},
               {.rounding = FourBitRounding::kFloat32, .block_size = 4096}}) {
        matrices.push_back(
            MakeRight(samples, k, n, transposed, kFourBit, format));
      }
    }
  }
  for (const Matrix& matrix : matrices) {
    for (const auto& [name, kernels] : CpuVariants()) {
      EXPECT_TRUE(SameBits(kernels->Upcast(matrix), Reference().Upcast(matrix)))
          << name << ", matrix " << &matrix - matrices.data();
    }
  }
}

}  // namespace
}  // namespace temper::kernels
