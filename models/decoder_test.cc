// The decoders against what Transformers gets from the same weights.

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <memory>
#include <numeric>
#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/testing.h"
#include "io/safetensors.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/kernels.h"
#include "models/architecture.h"
#include "models/attention_backend.h"
#include "models/decode_cache.h"
#include "models/experts_layer.h"
#include "models/families/families.h"
#include "models/head.h"
#include "models/routing.h"
#include "models/test_model.h"
#include "nlohmann/json.hpp"

namespace temper::models {
namespace {

constexpr double kTolerance = 1e-4;

// Every folder of models/testdata.
std::vector<std::string> Fixtures() {
  std::vector<std::string> names;
  for (const auto& entry :
       std::filesystem::directory_iterator(FixtureFolder(""))) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

std::unique_ptr<kernels::Kernels> Fused(int threads = 1) {
  return Must(kernels::MakeCpuKernels({.threads = threads}));
}

// A fixture with what Transformers got. Weights that it lacks are random.
struct Loaded {
  explicit Loaded(std::string_view name, std::string_view patch = "{}",
                  const Variant& variant = {}, bool trainable = false)
      : Loaded(name,
               Must(ReadArchitecture(FixtureConfig(name, patch), variant)),
               trainable) {}

  Loaded(std::string_view name, const Architecture& architecture,
         bool trainable) {
    const auto files = Must(io::TensorFiles::Open(FixtureFolder(name)));
    std::vector<Module> modules = architecture.extra_modules;
    std::ranges::copy(architecture.tree.modules, std::back_inserter(modules));
    const auto stored_as = [&](const std::string& key) {
      for (const auto& [ours, theirs] : architecture.files.renamed) {
        if (!key.starts_with(ours)) continue;
        if (const auto* found = files.Find(theirs + key.substr(ours.size())))
          return found;
      }
      return files.Find(key);
    };
    const auto find = [&](const Module& module, size_t i) {
      const ParameterSpec& spec = module.parameters[i];
      const std::string& key = spec.tied_to.empty() ? spec.name : spec.tied_to;
      if (Parameter* known = table.Find(key)) return known;
      Source source =
          NormalSource(RandomKey(1).Fold(key), spec.shape.size() > 1 ? 0.2 : 1);
      if (const io::StoredTensor* stored = stored_as(key)) {
        source = Must(StoredSource(*stored, spec));
      } else if (const io::StoredTensor* stack = stored_as(module.path)) {
        const size_t size = stack->bytes.size() / module.parameters.size();
        source = Must(
            StoredSource({stack->dtype, spec.shape,
                          stack->bytes.substr(i * size, size), stack->file},
                         spec));
      }
      names[key] = module.kind == ModuleKind::kExperts ? module.path : key;
      return table.Add(
          {key, spec.shape}, source,
          trainable && std::ranges::count(architecture.fixed, key) == 0);
    };
    model = architecture.build([&](const std::string& path)
                                   -> std::unique_ptr<Layer> {
      const Module& module = *std::ranges::find(modules, path, &Module::path);
      std::vector<Parameter*> own(module.parameters.size());
      for (size_t i = 0; i < own.size(); ++i) own[i] = find(module, i);
      if (module.kind == ModuleKind::kExperts)
        return std::make_unique<ExpertsLayer>(module.stack, own);
      return MakePlainLayer(module, own[0], own.size() > 1 ? own[1] : nullptr);
    });
    Materialize(table);

    expected = Must(io::ReadJsonFile(FixtureFolder(name) / "expected.json"));
    for (const io::Json& document : expected["documents"]) {
      documents.push_back(
          Must(io::Get<std::vector<int>>(document, "input_ids")));
      for (const io::Json& value : document["logprobs"]) {
        log_probs.push_back(value.get<float>());
      }
    }
  }

  // Returns the hidden states that predict the next tokens.
  at::Tensor Hidden(const Pass& pass, const std::vector<int32_t>& tokens) {
    return Infer(model.stages, pass, {{TokensName(), ToTensor(tokens)}});
  }

  ParameterTable table;
  // The name that Transformers has for each parameter, or for its stack.
  std::map<std::string, std::string> names;
  Model model;
  io::Json expected;
  Documents documents;
  std::vector<float> log_probs;
};

// The parameters are the fixture, and whether the kernels are the fused ones.
class FixtureTest
    : public testing::TestWithParam<std::tuple<std::string, bool>> {
 protected:
  const std::string name_ = std::get<0>(GetParam());
  const std::unique_ptr<kernels::Kernels> kernels_ =
      std::get<1>(GetParam()) ? Fused() : kernels::MakeReferenceKernels();
  const Pass pass_{.kernels = kernels_.get()};
};

INSTANTIATE_TEST_SUITE_P(All, FixtureTest,
                         testing::Combine(testing::ValuesIn(Fixtures()),
                                          testing::Bool()),
                         [](const auto& info) {
                           return std::get<0>(info.param) +
                                  (std::get<1>(info.param) ? "_fused"
                                                           : "_reference");
                         });

TEST_P(FixtureTest, PackedDocumentsGetTransformersLogProbs) {
  Loaded m(name_);
  EXPECT_LT(MaxGap(LogProbs(m.model, pass_, m.documents), m.log_probs),
            kTolerance);
}

TEST_P(FixtureTest, GradientsHaveTransformersNorms) {
  Loaded m(name_, "{}", {}, /*trainable=*/true);
  LogProbs(m.model, pass_, m.documents, /*backward=*/true);
  const io::Json& norms = m.expected["gradient_norms"];
  std::map<std::string, double> squares;
  for (const Parameter& p : m.table.all()) {
    if (!p.trainable) continue;
    squares[m.names.at(p.spec.name)] +=
        p.gradient.square().sum().item<double>();
  }
  ASSERT_EQ(squares.size(), norms.size());
  for (const auto& [name, square] : squares) {
    const auto norm = norms.at(name).get<double>();
    EXPECT_NEAR(std::sqrt(square), norm, 2e-4 * norm + 1e-6) << name;
  }
}

TEST_P(FixtureTest, TheTreeListsParametersInTransformersOrder) {
  const Architecture architecture =
      Must(ReadArchitecture(FixtureConfig(name_)));
  std::vector<std::string> ours;
  for (const Module& module : architecture.tree.modules) {
    if (module.kind == ModuleKind::kExperts) {
      ours.push_back(module.path);
      continue;
    }
    for (const ParameterSpec& spec : module.parameters) {
      if (spec.tied_to.empty() && module.kind != ModuleKind::kScaledLayer) {
        ours.push_back(spec.name);
      }
    }
  }
  const Loaded m(name_);
  std::vector<std::string> theirs;
  for (const auto& entry : m.expected["gradient_norms"].items()) {
    theirs.push_back(entry.key());
  }
  if (name_.starts_with("gemma4") || m.model.num_experts > 0) {
    // Shared keys come before their own layer, and routers before experts.
    EXPECT_THAT(ours, testing::UnorderedElementsAreArray(theirs));
  } else {
    EXPECT_EQ(ours, theirs);
  }
}

TEST_P(FixtureTest, ACacheGivesTheSameInAnyChunks) {
  Loaded m(name_);
  Documents documents = {m.documents[0], m.documents[2]};
  if (m.model.short_context > 0) documents[0].resize(m.model.short_context);
  DecodeCache cache;
  Pass pass = pass_;
  std::vector<std::vector<float>> got(2);
  Random random(RandomKey(2));
  while (got[0].size() + 1 < documents[0].size() ||
         got[1].size() + 1 < documents[1].size()) {
    std::vector<DecodeCache::Chunk> chunks;
    std::vector<int32_t> tokens;
    std::vector<int> owners;
    Readout readout;
    for (const int sequence : {1, 0}) {
      const int64_t done = std::ssize(got[sequence]);
      const int64_t count = std::min(
          1 + random.Below(9), std::ssize(documents[sequence]) - 1 - done);
      if (count > 0) chunks.push_back({sequence, count});
      for (int64_t i = done; i < done + count; ++i) {
        readout.positions.push_back(static_cast<int32_t>(tokens.size()));
        readout.targets.push_back(documents[sequence][i + 1]);
        tokens.push_back(documents[sequence][i]);
        owners.push_back(sequence);
      }
    }
    cache.Advance(chunks, pass);
    const at::Tensor read =
        ReadHead(pass, *m.model.head, m.Hidden(pass, tokens), readout);
    for (int64_t i = 0; i < read.numel(); ++i) {
      got[owners[i]].push_back(Elements<float>(read)[i]);
    }
  }
  for (const int i : {0, 1}) {
    EXPECT_LT(MaxGap(got[i], LogProbs(m.model, pass_, {documents[i]})),
              kTolerance);
  }
}

TEST(DecoderTest, SwitchingAFeatureOffIsNoticed) {
  constexpr const char* kPlainRope =
      R"({"rope_parameters": {"rope_type": "default"}})";
  const std::pair<const char*, const char*> cases[] = {
      {"llama", kPlainRope},
      {"llama_tied", kPlainRope},
      {"llama_tied", R"({"rms_norm_eps": 1e-6})"},
      {"llama_tied", R"({"attention_bias": false})"},
      {"llama_tied", R"({"mlp_bias": false})"},
      {"llama_yarn", kPlainRope},
      {"llama_yarn", R"({"rope_parameters": {"attention_factor": 1}})"},
      {"mistral", R"({"sliding_window": 8})"},
      {"qwen2", R"({"use_sliding_window": false})"},
      {"qwen2", R"({"layer_types": null, "max_window_layers": 0})"},
      {"qwen2", R"({"rope_parameters": {"rope_theta": 10000}})"},
      {"qwen3", R"({"model_type": "llama"})"},
      {"qwen3", R"({"tie_word_embeddings": true})"},
      {"smollm3", R"({"no_rope_layers": [1, 1]})"},
      {"smollm3", R"({"no_rope_layers": null, "no_rope_layer_interval": 1})"},
      {"smollm3", R"({"layer_types": null, "use_sliding_window": false})"},
      {"smollm3", R"({"rope_parameters": {"rope_theta": 10000}})"},
      {"smollm3", R"({"attention_bias": false})"},
      {"smollm3", R"({"mlp_bias": false})"},
      {"granite", R"({"embedding_multiplier": 1})"},
      {"granite", R"({"attention_multiplier": 0.25})"},
      {"granite", R"({"residual_multiplier": 1})"},
      {"granite", R"({"logits_scaling": 1})"},
      {"granite", R"({"attention_bias": false})"},
      {"granite", R"({"mlp_bias": false})"},
      {"olmo2", R"({"attention_bias": false})"},
      {"olmo3", R"({"sliding_window": 10})"},
      {"olmo3",
       R"({"rope_parameters": {"full_attention": {"rope_type": "default"}}})"},
      {"phi3", R"({"sliding_window": 31})"},
      {"phi3", R"({"original_max_position_embeddings": 71})"},
      {"ministral3", R"({"rope_parameters": {"llama_4_scaling_beta": 0}})"},
      {"qwen3_moe", R"({"norm_topk_prob": true})"},
      {"qwen3_moe", R"({"use_sliding_window": false})"},
      {"mixtral", R"({"num_experts_per_tok": 1})"},
      {"gpt_oss", R"({"swiglu_limit": 7})"},
      {"gpt_oss", R"({"swiglu_alpha": 1})"},
      {"gemma4_moe", R"({"enable_moe_block": false})"},
      {"lfm2", R"({"conv_bias": false})"},
      {"lfm2", R"({"norm_eps": 1e-5})"},
      {"gemma3_text", R"({"query_pre_attn_scalar": 12})"},
      {"gemma3_text", R"({"final_logit_softcapping": null})"},
      {"gemma4_text", R"({"attention_k_eq_v": false})"},
      {"gemma4", R"({"text_config": {"hidden_size_per_layer_input": 0}})"},
      {"gemma4_unified", R"({"text_config": {"num_kv_shared_layers": 0}})"},
      {"qwen3_5_text", R"({"partial_rotary_factor": null,
          "rope_parameters": {"partial_rotary_factor": 1}})"},
  };
  const auto kernels = Fused();
  for (const auto& [name, patch] : cases) {
    Loaded m(name, patch);
    EXPECT_GT(
        MaxGap(LogProbs(m.model, {kernels.get()}, m.documents), m.log_probs),
        100 * kTolerance)
        << name << " with " << patch;
  }
}

TEST(DecoderTest, SmolLm3DerivesWhatItsConfigLeavesOut) {
  const auto kernels = Fused();
  Loaded m("smollm3", R"({"no_rope_layers": null, "layer_types": null,
      "rope_parameters": null, "tie_word_embeddings": null})");
  EXPECT_LT(
      MaxGap(LogProbs(m.model, {kernels.get()}, m.documents), m.log_probs),
      kTolerance);
}

TEST(DecoderTest, GraniteHasNoScoreHead) {
  EXPECT_TRUE(Refused(
      ReadArchitecture(FixtureConfig("granite"), {.head = HeadKind::kScore}),
      {"GraniteForCausalLM cannot score"}));
}

TEST(DecoderTest, ADocumentGetsTheSameBitsInAnyCompanyOnAnyThreads) {
  const auto one = Fused(1);
  const auto three = Fused(3);
  for (const std::string& name : Fixtures()) {
    SCOPED_TRACE(name);
    Loaded m(name);
    const std::vector<int32_t>& last = m.documents.back();
    const std::vector<float> alone = LogProbs(m.model, {one.get()}, {last});
    for (const auto& first : m.documents) {
      const auto packed = LogProbs(m.model, {three.get()}, {first, last});
      EXPECT_EQ(std::vector(packed.end() - std::ssize(alone), packed.end()),
                alone);
    }
  }
}

TEST(DecoderTest, GradientsFitDifferencesAlsoOfFurtherPredictions) {
  const auto kernels = Fused();
  for (const auto& [name, depths] : {std::pair("llama_tied", 2),
                                     {"mistral", 0},
                                     {"qwen3", 1},
                                     {"qwen3_5", 1},
                                     {"lfm2", 0},
                                     {"gemma4", 0}}) {
    SCOPED_TRACE(name);
    Loaded m(name, "{}", {.prediction_depths = depths}, /*trainable=*/true);
    const Documents documents = {m.documents[3], m.documents[1], {5, 6, 5, 7}};
    LogProbs(m.model, {kernels.get()}, documents, /*backward=*/true);
    ExpectGradientsFitDifferences(m.table, m.model, {kernels.get()}, documents);
  }
}

// A router of zeros ties everywhere, so the first two experts get every token.
// The mixture is then a sum of two MLPs, and the others must never be read.
TEST(ExpertsTest, TiesGoToTheFirstExpertsAndTheOthersAreNotRead) {
  const auto kernels = Fused(3);
  ModelSpec spec = Must(ReadModelSpec(FixtureConfig("mixtral")));
  spec.layers = {
      {.branches = {{.component = spec.layers[0].Get<ExpertsSpec>()}}}};
  Loaded m("mixtral", Must(MakeArchitecture(spec)), /*trainable=*/true);
  const auto matrix = [&](int expert, const char* name) {
    return m.table.Find(absl::StrCat("model.layers.0.mlp.experts.", expert, ".",
                                     name, ".weight"));
  };
  m.table.Find("model.layers.0.mlp.gate.weight")->value.zero_();
  for (int expert = 2; expert < 6; ++expert) {
    for (const char* name : {"w1", "w2", "w3"})
      matrix(expert, name)->value.fill_(std::nan(""));
  }
  const at::Tensor x = NormalTensor("x", {70, spec.hidden_size});
  at::Tensor want = x;
  for (const int expert : {0, 1}) {
    const at::Tensor gate = x.mm(matrix(expert, "w1")->value.t());
    want = want.add(gate.mul(gate.sigmoid())
                        .mul(x.mm(matrix(expert, "w3")->value.t()))
                        .mm(matrix(expert, "w2")->value.t()),
                    0.5);
  }
  Stage& block = *m.model.stages[1];
  const NamedTensors values = {{block.inputs()[0], x}};
  Tape tape;
  EXPECT_TRUE(
      block.Forward({kernels.get()}, values, &tape).allclose(want, 1e-4, 1e-4));
  NamedTensors gradients;
  block.Backward({kernels.get()}, values, x.clone(), tape, gradients);
  EXPECT_TRUE(gradients.at(block.inputs()[0]).isfinite().all().item<bool>());
  EXPECT_GT(matrix(1, "w2")->gradient.norm().item<float>(), 0);
  EXPECT_EQ(matrix(2, "w2")->gradient.norm().item<float>(), 0);
}

TEST(ExpertsTest, AReplayRepeatsTheChoicesOfItsLog) {
  const auto kernels = Fused();
  Loaded m("mixtral");
  RouterLog log;
  const Pass pass{.kernels = kernels.get(), .router_log = &log};
  const std::vector<float> first = LogProbs(m.model, pass, m.documents);
  log.replay = true;
  EXPECT_EQ(LogProbs(m.model, pass, m.documents), first);
  for (int32_t& expert : log.layers[1].choices) expert = (expert + 1) % 6;
  EXPECT_GT(MaxGap(LogProbs(m.model, pass, m.documents), first), 0.1);
}

TEST(DecoderTest, ThePaddingEntryGetsNoGradientFromLookups) {
  const auto kernels = Fused();
  Loaded m("llama", R"({"pad_token_id": 5})", {}, /*trainable=*/true);
  LogProbs(m.model, {kernels.get()}, {{5, 6, 7}}, /*backward=*/true);
  const at::Tensor& d = m.table.Find("model.embed_tokens.weight")->gradient;
  EXPECT_EQ(d[5].norm().item<float>(), 0);
  EXPECT_GT(d[6].norm().item<float>(), 0);
}

// The llama fixture with a norm after each branch, and perhaps none before it.
ModelSpec WithPostNorms(bool pre_norms) {
  ModelSpec spec = Must(ReadModelSpec(FixtureConfig("llama")));
  for (LayerSpec& layer : spec.layers) {
    for (BranchSpec& branch : layer.branches) {
      branch.post_norm =
          branch.pre_norm->Named(branch.pre_norm->name + "_post");
      if (!pre_norms) branch.pre_norm.reset();
      branch.scale = 0.7F;
    }
  }
  return spec;
}

TEST(BlockTest, ABranchIsItsFormula) {
  const auto kernels = Fused();
  for (const bool pre_norm : {false, true}) {
    ModelSpec spec = WithPostNorms(pre_norm);
    spec.layers = {{.branches = {spec.layers[0].branches[1]}}};
    Loaded m("llama", Must(MakeArchitecture(spec)), /*trainable=*/true);
    const auto weight = [&](const std::string& name) {
      return m.table.Find("model.layers.0." + name + ".weight")->value;
    };
    const auto norm = [&](const at::Tensor& x, const std::string& name) {
      return x.mul(x.square().mean(1, true).add(1e-5).rsqrt())
          .mul(weight(name));
    };
    const at::Tensor x = NormalTensor("x", {5, spec.hidden_size});
    const at::Tensor in = pre_norm ? norm(x, "post_attention_layernorm") : x;
    const at::Tensor gate = in.mm(weight("mlp.gate_proj").t());
    const at::Tensor out = gate.mul(gate.sigmoid())
                               .mul(in.mm(weight("mlp.up_proj").t()))
                               .mm(weight("mlp.down_proj").t());
    Stage& block = *m.model.stages[1];
    EXPECT_TRUE(
        block.Forward({kernels.get()}, {{block.inputs()[0], x}}, nullptr)
            .allclose(x.add(norm(out, "post_attention_layernorm_post"), 0.7),
                      1e-4, 1e-4));
  }
}

TEST(BlockTest, GradientsFitDifferencesWithPostNormsAndScales) {
  const auto kernels = Fused();
  for (const bool pre_norms : {false, true}) {
    ModelSpec spec = WithPostNorms(pre_norms);
    spec.embedding_scale = 3;
    spec.logit_scale = 0.5;
    spec.layers[0].Get<AttentionSpec>().scale = 0.1;
    Loaded m("llama", Must(MakeArchitecture(spec)), /*trainable=*/true);
    LogProbs(m.model, {kernels.get()}, {m.documents[3]}, /*backward=*/true);
    ExpectGradientsFitDifferences(m.table, m.model, {kernels.get()},
                                  {m.documents[3]});
  }
}

TEST(BlockTest, TheFootprintIsWhatForwardSaves) {
  kernels::InstallCpuAllocator();
  constexpr int64_t kTokens = 16;
  for (const bool bf16 : {false, true}) {
    const auto fused = Must(kernels::MakeCpuKernels(
        {.isa = kernels::CpuIsa::kAvx2, .bf16 = bf16, .emulate_bf16 = true}));
    for (const std::string& name : Fixtures()) {
      Loaded m(name, "{}", {}, /*trainable=*/true);
      DocumentAttention attention(std::vector{kTokens});
      std::vector<int32_t> numbers(kTokens);
      std::iota(numbers.begin(), numbers.end(), 0);
      const Pass pass{
          .kernels = fused.get(),
          .attention = &attention,
          .positions = ToTensor(numbers),
          .document_lengths = std::vector<int32_t>(kTokens, kTokens)};
      NamedTensors values = {{TokensName(), pass.positions}};
      for (const auto& stage : m.model.stages) {
        values[stage->output()] = stage->Forward(pass, values, nullptr);
        Tape tape;
        const int64_t before = kernels::CpuMemoryStats().allocated_bytes;
        stage->Forward(pass, values, &tape);
        EXPECT_EQ(kernels::CpuMemoryStats().allocated_bytes - before,
                  kTokens * stage->footprint(bf16 ? 2 : 4).token.saved)
            << name << (bf16 ? " in bf16, " : ", ") << stage->output();
      }
    }
  }
}

// One output gives a score; a large vocabulary is taken in several chunks.
TEST(HeadTest, AgreesWithAutograd) {
  const auto kernels = Fused();
  constexpr int kRows = 200;
  for (const int64_t outputs : {1, 90'000}) {
    const bool scores = outputs == 1;
    ASSERT_EQ(HeadChunkRows(kRows, outputs, /*on_gpu=*/false),
              scores ? kRows : kRows / 2);
    Parameter weight{.spec = {"w", {outputs, 2}}, .trainable = true};
    weight.value = NormalTensor("w", weight.spec.shape);
    weight.gradient = weight.value.new_zeros(weight.spec.shape);
    const auto head =
        MakePlainLayer({.kind = ModuleKind::kLinear}, &weight, nullptr);
    const at::Tensor hidden = NormalTensor("hidden", {kRows + 3, 2});
    const at::Tensor weights = NormalTensor("weights", {kRows});
    Readout readout;
    for (int i = 0; i < kRows; ++i) {
      readout.positions.push_back(i + 2);
      if (!scores) readout.targets.push_back(i * 37);
    }
    const at::Tensor d_hidden = hidden.new_zeros(hidden.sizes());
    const at::Tensor got = TrainHead({kernels.get()}, *head, hidden, readout,
                                     Elements<float>(weights), d_hidden);

    const at::Tensor h = hidden.clone().requires_grad_();
    const at::Tensor w = weight.value.clone().requires_grad_();
    at::Tensor want = h.slice(0, 2, kRows + 2).mm(w.t());
    if (!scores) {
      want = want.log_softmax(1).gather(
          1, ToTensor(readout.targets).to(at::kLong).unsqueeze(1));
    }
    want.squeeze(1).mul(weights).sum().neg().backward();
    EXPECT_TRUE(got.allclose(want.squeeze(1), 1e-4, 1e-4));
    EXPECT_TRUE(d_hidden.allclose(h.grad(), 1e-3, 1e-3));
    EXPECT_TRUE(weight.gradient.allclose(w.grad(), 1e-3, 1e-4));
  }
}

}  // namespace
}  // namespace temper::models
