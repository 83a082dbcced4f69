// Times every operation of the fused kernels on the shapes of SmolLM2-135M.
// Arguments start with the threads and the tokens. Compare FLOP/s with what
// //kernels:fma_limit prints.
//
//   bazel run //kernels:kernels_benchmark -- --benchmark_filter=Forward

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "benchmark/benchmark.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu_allocator.h"
#include "kernels/testing.h"

namespace temper::kernels {
namespace {

using at::Tensor;

constexpr int64_t kHidden = 576;
constexpr int64_t kInner = 1536;
constexpr int64_t kHeads = 9;
constexpr int64_t kKvHeads = 3;
constexpr int64_t kHeadDim = 64;
constexpr int64_t kVocabulary = 49152;
constexpr int64_t kRank = 16;

// One benchmark's kernels and inputs.
struct Bench : Samples {
  explicit Bench(benchmark::State& benchmark_state, bool bf16 = false)
      : state(benchmark_state), rows(state.range(1)) {
    InstallCpuAllocator();
    kernels = MakeCpuKernels(
                  {.threads = static_cast<int>(state.range(0)), .bf16 = bf16})
                  .value();
    if (bf16 && !kernels->uses_bf16())
      state.SkipWithMessage("no bf16 products");
  }

  // Reports the rate of `amount`, which is what one call does, in `unit`.
  void Time(const char* unit, int64_t amount,
            const std::function<void()>& call) {
    call();
    while (state.KeepRunning()) call();
    state.counters[unit] = {static_cast<double>(amount),
                            benchmark::Counter::kIsIterationInvariantRate};
  }

  benchmark::State& state;
  int64_t rows;
  std::unique_ptr<Kernels> kernels;
};

enum class Weights : uint8_t { kFp32, kBf16, kFourBit, kBf16Products, kInt8 };

// Copies of a weight that together overflow the caches, as a model's layers do.
class ColdWeights {
 public:
  // If `packer` is set, it packs them for forward.
  ColdWeights(Samples& samples, Weights type, int64_t rows, int64_t columns,
              Kernels* packer) {
    const Matrix first =
        type == Weights::kFourBit ? samples.FourBit({rows, columns})
        : type == Weights::kInt8
            ? Samples::Int8(samples.Values({rows, columns}))
            : Matrix{
                  samples.Values({rows, columns})
                      .to(type == Weights::kFp32 ? at::kFloat : at::kBFloat16)};
    constexpr int64_t kBytes = int64_t{64} << 20;
    bytes_ = static_cast<int64_t>(first.data.nbytes());
    for (int64_t total = 0; total < kBytes; total += bytes_) {
      const Matrix copy(first.data.clone(), first.storage);
      copies_.push_back(packer ? packer->Pack(copy.Transposed()).Transposed()
                               : copy);
    }
  }

  int64_t bytes() const { return bytes_; }
  const Matrix& Next() { return copies_[next_++ % copies_.size()]; }

 private:
  std::vector<Matrix> copies_;
  size_t next_ = 0;
  int64_t bytes_;
};

enum class Use : uint8_t { kForward, kBackward, kDecode };

// The further arguments are k and the output's columns.
void Project(benchmark::State& state, Use use, Weights type) {
  Bench b(state, type == Weights::kBf16Products);
  const int64_t k = state.range(2);
  const int64_t n = state.range(3);
  const bool back = use == Use::kBackward;
  const bool decode = use == Use::kDecode;
  ColdWeights weights(b, type, back ? k : n, back ? n : k,
                      decode ? b.kernels.get() : nullptr);
  const Tensor x = b.Values({b.rows, k});
  const Tensor out = b.Values({b.rows, n});
  b.Time(decode ? "bytes" : "FLOP",
         decode ? weights.bytes() : 2 * b.rows * k * n, [&] {
           const Matrix& weight = weights.Next();
           b.kernels->Matmul({{x, back ? weight : weight.Transposed()}}, out,
                             {});
         });
}

// The further arguments are the weight's rows and columns.
void WeightGradient(benchmark::State& state) {
  Bench b(state);
  const Tensor d_y = b.Values({b.rows, state.range(2)}).t();
  const Tensor x = b.Values({b.rows, state.range(3)});
  const Tensor gradient = b.Values({state.range(2), state.range(3)});
  b.Time("FLOP", 2 * b.rows * gradient.numel(), [&] {
    b.kernels->Matmul({{d_y, {x}}}, gradient, {.accumulate = true});
  });
}

void Attention(benchmark::State& state, bool backward) {
  Bench b(state);
  const AttentionOptions options{DocumentSpans({b.rows}), kHeadDim};
  const Qkv qkv = b.Heads(b.rows, b.rows, kHeads, kKvHeads, kHeadDim);
  const AttentionResult result = b.kernels->Attention(qkv, options);
  // Backward also takes the scores again, which is not counted.
  const int64_t products = backward ? 4 : 2;
  b.Time("FLOP", products * kHidden * b.rows * (b.rows + 1), [&] {
    if (backward) {
      b.kernels->AttentionBackward(qkv.query, qkv, result, options);
    } else {
      b.kernels->Attention(qkv, options);
    }
  });
}

// At the sizes of Qwen3.5-0.8B.
void DeltaRule(benchmark::State& state, bool backward) {
  Bench b(state);
  const DeltaRuleOptions options{{b.rows}, 16, 16, 128, 128};
  const DeltaRuleInputs inputs = b.ForDeltaRule(options);
  const Tensor d_output = b.Values({b.rows, options.value_width()});
  // A sweep takes 7 FLOP for each element of the state.
  const int64_t sweeps = backward ? 4 : 1;
  b.Time("FLOP", sweeps * 7 * options.key_dim * d_output.numel(), [&] {
    if (backward) {
      b.kernels->DeltaRuleBackward(d_output, inputs, options);
    } else {
      b.kernels->DeltaRule(inputs, options, {});
    }
  });
}

// One projection of gpt-oss-20b's first 8 experts, with so many rows each.
void Experts(benchmark::State& state, bool mxfp4) {
  constexpr int64_t kWidth = 2880;
  Bench b(state);
  std::vector<Product> products;
  for (int expert = 0; expert < 8; ++expert) {
    const Matrix weight =
        mxfp4
            ? b.BlockScaled({.mxfp4 = true, .rows = kWidth, .columns = kWidth})
            : Matrix(b.Values({kWidth, kWidth}).to(at::kBFloat16));
    products.push_back({{{b.Values({b.rows, kWidth}), weight.Transposed()}},
                        b.Values({b.rows, kWidth})});
  }
  b.Time("FLOP", 2 * std::ssize(products) * b.rows * kWidth * kWidth,
         [&] { b.kernels->GroupedMatmul(products); });
}

// Matrices and vectors for the operations that work row by row.
struct Rows {
  Tensor x;
  Tensor y;
  Tensor z;
  Tensor gain;
  Tensor angles;
  Tensor indices;
  Tensor weights;
  DepthwiseConv conv;
};

struct RowOperation {
  const char* name;
  int64_t columns;
  void (*call)(Kernels& k, const Rows& r);
  bool bf16 = false;
};

constexpr float kEpsilon = 1e-5F;
// The columns of the convolution in Qwen3.5-0.8B.
constexpr int64_t kConvolved = 6144;

constexpr RowOperation kRowOperations[] = {
    {"Upcast", kHidden, [](Kernels& k, const Rows& r) { k.Upcast({r.x}); }},
    {"Downcast", kInner,
     [](Kernels& k, const Rows& r) { k.Restore(k.Downcast(r.x)); }, true},
    {"Add", kHidden, [](Kernels& k, const Rows& r) { k.Add(r.x, r.y); }},
    {"AddRows", kHidden,
     [](Kernels& k, const Rows& r) { k.AddRows(r.x, r.gain); }},
    {"Gather", kHidden,
     [](Kernels& k, const Rows& r) { k.Gather(r.x, r.indices); }},
    {"GatherBackward", kHidden,
     [](Kernels& k, const Rows& r) { k.GatherBackward(r.x, r.indices, r.y); }},
    {"RmsNorm", kHidden,
     [](Kernels& k, const Rows& r) {
       k.Normalize(r.x, {r.gain, {}, kEpsilon});
     }},
    {"RmsNormBackward", kHidden,
     [](Kernels& k, const Rows& r) {
       k.NormalizeBackward(r.y, r.x, {r.gain, {}, kEpsilon}, r.z, {});
     }},
    {"LayerNorm", kHidden,
     [](Kernels& k, const Rows& r) {
       k.Normalize(r.x, {r.gain, r.gain, kEpsilon});
     }},
    {"LayerNormBackward", kHidden,
     [](Kernels& k, const Rows& r) {
       k.NormalizeBackward(r.y, r.x, {r.gain, r.gain, kEpsilon}, r.z, {});
     }},
    {"Rope", kHidden,
     [](Kernels& k, const Rows& r) {
       k.Rope(r.x, kHeadDim, r.angles, r.angles, /*backward=*/false);
     }},
    {"SwiGlu", kInner,
     [](Kernels& k, const Rows& r) { k.Glu(Gate::kSilu, r.x, r.y); }},
    {"SwiGluBackward", kInner,
     [](Kernels& k, const Rows& r) {
       k.GluBackward(Gate::kSilu, r.z, r.x, r.y);
     }},
    {"GeGlu", kInner,
     [](Kernels& k, const Rows& r) { k.Glu(Gate::kGeluTanh, r.x, r.y); }},
    {"GeGluBackward", kInner,
     [](Kernels& k, const Rows& r) {
       k.GluBackward(Gate::kGeluTanh, r.z, r.x, r.y);
     }},
    {"ClampedGlu", kInner,
     [](Kernels& k, const Rows& r) { k.ClampedGlu({7, 1.702F}, r.x); }},
    {"RowDots", kInner, [](Kernels& k, const Rows& r) { k.RowDots(r.x, r.y); }},
    {"SoftCap", kVocabulary,
     [](Kernels& k, const Rows& r) { k.SoftCap(r.x, 30); }},
    {"SoftCapBackward", kVocabulary,
     [](Kernels& k, const Rows& r) { k.SoftCapBackward(r.z, r.x, 30); }},
    {"Convolve", kConvolved,
     [](Kernels& k, const Rows& r) { k.Convolve(r.x, r.conv); }},
    {"ConvolveBackward", kConvolved,
     [](Kernels& k, const Rows& r) {
       k.ConvolveBackward(r.y, r.x, r.conv, {});
     }},
    {"LogDecay", kHeads,
     [](Kernels& k, const Rows& r) { k.LogDecay(r.x, {r.gain, r.gain}); }},
    {"LogDecayBackward", kHeads,
     [](Kernels& k, const Rows& r) {
       k.LogDecayBackward(r.y, r.x, {r.gain, r.gain}, {});
     }},
    {"Gelu", kInner, [](Kernels& k, const Rows& r) { k.Gelu(r.x); }},
    {"GeluBackward", kInner,
     [](Kernels& k, const Rows& r) { k.GeluBackward(r.y, r.x); }},
    {"Dropout", kHidden,
     [](Kernels& k, const Rows& r) {
       k.Dropout(r.x, {0.05F, r.indices.to(at::kLong)});
     }},
    {"CrossEntropy", kVocabulary,
     [](Kernels& k, const Rows& r) {
       k.CrossEntropy(r.x, r.indices, r.weights);
     }},
    {"RowSquares", kHidden,
     [](Kernels& k, const Rows& r) { k.RowSquares(r.x); }},
    {"AdamW", kInner,
     [](Kernels& k, const Rows& r) {
       k.AdamW({{r.x, r.z, r.y, r.z}}, {.beta1 = 0.9, .epsilon = 1e-8});
     }},
};

void RowByRow(benchmark::State& state, const RowOperation& operation) {
  Bench b(state, operation.bf16);
  const std::vector<int64_t> sizes = {b.rows, operation.columns};
  // Zeros keep what works in place from drifting into subnormal numbers.
  const Rows rows{.x = b.Values(sizes),
                  .y = b.Values(sizes),
                  .z = b.Values(sizes, 0),
                  .gain = b.Values({operation.columns}),
                  .angles = b.Values({b.rows, kHeadDim / 2}, 0),
                  .indices = b.Indices(b.rows, b.rows),
                  .weights = b.Values({b.rows}),
                  .conv = {b.Values({operation.columns, 1, 4}),
                           {},
                           Samples::Positions({b.rows})}};
  b.Time("elements", rows.x.numel(), [&] { operation.call(*b.kernels, rows); });
}

using Lists = std::vector<std::vector<int64_t>>;

// Registers `function` for each count of tokens and each of `shapes`.
template <typename Function, typename... Settings>
void Add(const std::string& name, const std::vector<int64_t>& tokens,
         const Lists& shapes, Function function, Settings... settings) {
  auto* family = benchmark::RegisterBenchmark(name, function, settings...);
  family->UseRealTime()->Unit(benchmark::kMicrosecond);
  for (const int64_t threads : {1, 2}) {
    for (const int64_t rows : tokens) {
      for (std::vector<int64_t> arguments : shapes) {
        arguments.insert(arguments.begin(), {threads, rows});
        family->Args(arguments);
      }
    }
  }
}

void RegisterAll() {
  const std::vector<int64_t> tokens = {100, 400, 1500};
  const Lists projections = {{kHidden, kKvHeads * kHeadDim},
                             {kHidden, kHidden},
                             {kHidden, kInner},
                             {kInner, kHidden}};
  for (const auto& [name, type] :
       {std::pair<std::string, Weights>{"Fp32", Weights::kFp32},
        {"Bf16", Weights::kBf16},
        {"FourBit", Weights::kFourBit},
        {"Int8", Weights::kInt8},
        {"Bf16Products", Weights::kBf16Products}}) {
    Add("Forward" + name, tokens, projections, Project, Use::kForward, type);
    Add("Backward" + name, tokens, projections, Project, Use::kBackward, type);
    Add("Decode" + name, {1, 8, 32, 64}, projections, Project, Use::kDecode,
        type);
  }
  Add("HeadForward", {300}, {{kHidden, kVocabulary}}, Project, Use::kForward,
      Weights::kBf16);
  Add("HeadBackward", {300}, {{kVocabulary, kHidden}}, Project, Use::kBackward,
      Weights::kBf16);
  const Lists to_rank = {{kHidden, kRank}, {kInner, kRank}};
  Add("LoraForward", tokens, to_rank, Project, Use::kForward, Weights::kFp32);
  Add("LoraBackward", tokens, to_rank, Project, Use::kBackward, Weights::kFp32);
  Add("LoraGradient", tokens,
      {{kRank, kHidden}, {kRank, kInner}, {kHidden, kRank}, {kInner, kRank}},
      WeightGradient);
  Add("WeightGradient", tokens, projections, WeightGradient);
  Add("Attention", {200, 1500, 8192}, {{}}, Attention, false);
  Add("AttentionBackward", {200, 1500, 8192}, {{}}, Attention, true);
  Add("Experts", {8, 128}, {{}}, Experts, false);
  Add("ExpertsInMxfp4", {8, 128}, {{}}, Experts, true);
  Add("DeltaRule", {200, 1500}, {{}}, DeltaRule, false);
  Add("DeltaRuleBackward", {200, 1500}, {{}}, DeltaRule, true);
  for (const RowOperation& operation : kRowOperations) {
    Add(operation.name, {300}, {{}}, RowByRow, operation);
  }
}

}  // namespace
}  // namespace temper::kernels

int main(int argc, char** argv) {
  temper::kernels::RegisterAll();
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::RunSpecifiedBenchmarks();
}
