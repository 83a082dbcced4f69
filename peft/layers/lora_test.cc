// Adapted layers against PEFT's formulas under autograd, and adapted models.

#include "peft/layers/lora.h"

#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/testing.h"
#include "kernels/cpu/cpu_kernels.h"
#include "models/test_model.h"
#include "nlohmann/json.hpp"
#include "peft/layers/base_weights.h"
#include "peft/layers/build_model.h"
#include "peft/test_tree.h"

namespace temper::peft {
namespace {

using models::Documents;
using models::LogProbs;
using models::MaxGap;
using models::ModuleKind;
using models::NormalTensor;
using models::Parameter;
using models::Pass;
using models::Sources;

constexpr double kTolerance = 1e-4;

kernels::Kernels& Fused() {
  static auto* const kKernels = Must(kernels::MakeCpuKernels({})).release();
  return *kKernels;
}

kernels::Kernels& Bf16() {
  static auto* const kKernels =
      Must(kernels::MakeCpuKernels({.isa = kernels::CpuIsa::kAvx2,
                                    .bf16 = true,
                                    .emulate_bf16 = true}))
          .release();
  return *kKernels;
}

io::TensorFiles FixtureWeights(const std::string& name) {
  return Must(io::TensorFiles::Open(models::FixtureFolder(name)));
}

at::Tensor TokenKeys(int64_t count) {
  std::vector<int64_t> keys;
  keys.reserve(count);
  for (int64_t i = 0; i < count; ++i) {
    keys.push_back(static_cast<int64_t>(RandomKey(3).Bits(i)));
  }
  return models::ToTensor(keys);
}

// The parameters say whether the layer is an embedding, is DoRA, and drops.
class LayerTest : public testing::TestWithParam<std::tuple<bool, bool, bool>> {
 protected:
  static constexpr int64_t kRows = 9, kIn = 7, kOut = 5, kRank = 3;
  static constexpr int kPadding = 2;
  static constexpr double kScale = 1.5;

  Parameter* Add(const std::string& name, const std::vector<int64_t>& shape,
                 bool trainable) {
    return table_.Add({name, shape},
                      models::NormalSource(RandomKey(1).Fold(name), 1),
                      trainable);
  }

  // Returns what dropout multiplies the input by, as a layer with an identity
  // for an update shows it.
  at::Tensor Mask() {
    const at::Tensor zeros = NormalTensor("", {kIn, kIn}, 0);
    Parameter weight{.value = zeros};
    Parameter identity{.value = zeros.clone().fill_diagonal_(1)};
    AdaptedModule adapted = adapted_;
    adapted.scale = 1;
    return (*MakeLoraLayer(
        {}, adapted, {.weight = &weight, .a = &identity, .b = &identity}))(
        pass_, zeros.new_ones({kRows, kIn}), nullptr);
  }

  const bool embedding_ = std::get<0>(GetParam());
  const bool dora_ = std::get<1>(GetParam());
  const AdaptedModule adapted_{
      .path = "layer",
      .kind = embedding_ ? ModuleKind::kEmbedding : ModuleKind::kLinear,
      .in = kIn,
      .out = kOut,
      .rank = kRank,
      .scale = kScale,
      .dropout = std::get<2>(GetParam()) ? 0.5 : 0};
  const Pass pass_{.kernels = &Fused(), .dropout_keys = TokenKeys(kRows)};
  models::ParameterTable table_;
};

using testing::Bool;
using testing::Combine;
using testing::Values;
INSTANTIATE_TEST_SUITE_P(Linear, LayerTest,
                         Combine(Values(false), Bool(), Bool()));
INSTANTIATE_TEST_SUITE_P(Embedding, LayerTest,
                         Combine(Values(true), Bool(), Values(false)));

TEST_P(LayerTest, AgreesWithAutograd) {
  const LoraParameters p{
      .weight = embedding_ ? Add("w", {kIn, kOut}, false)
                           : Add("w", {kOut, kIn}, false),
      .bias = embedding_ ? nullptr : Add("bias", {kOut}, false),
      .a = Add("a", {kRank, kIn}, true),
      .b = Add("b", {kOut, kRank}, true),
      .magnitude = dora_ ? Add("magnitude", {kOut}, true) : nullptr};
  models::Materialize(table_);
  const auto layer = MakeLoraLayer({.padding_index = kPadding}, adapted_, p);
  const at::Tensor input =
      embedding_ ? models::ToTensor(std::vector{0, 6, 2, 3, 3, 1, 2, 6, 5})
                 : NormalTensor("x", {kRows, kIn});
  const at::Tensor addend =
      embedding_ ? at::Tensor() : NormalTensor("addend", {kRows, kOut});
  const at::Tensor d_y = NormalTensor("d_y", {kRows, kOut});
  const at::Tensor d_earlier = NormalTensor("d_x", {kRows, kIn});
  at::Tensor d_x = d_earlier.clone();
  at::Tensor y;
  // Twice, since gradients are added to.
  for (int round = 0; round < 2; ++round) {
    models::Tape tape;
    y = layer->Forward(pass_, input, &tape, addend);
    layer->Backward(pass_, input, d_y, tape, d_x);
  }

  // An embedding is a projection of one-hot rows.
  const at::Tensor x =
      embedding_ ? d_x.new_zeros({kRows, kIn})
                       .scatter_(1, input.to(at::kLong).unsqueeze(1), 1)
                 : input.clone().requires_grad_();
  const at::Tensor w = embedding_ ? p.weight->value.t() : p.weight->value;
  const at::Tensor a = p.a->value.clone().requires_grad_();
  const at::Tensor b = p.b->value.clone().requires_grad_();
  const at::Tensor norms = w.add(b.mm(a), kScale).norm(2, {1}).detach();
  const at::Tensor m =
      (dora_ ? p.magnitude->value : norms).clone().requires_grad_();
  const at::Tensor g = m.div(norms);
  const at::Tensor kept = adapted_.dropout > 0 ? x.mul(Mask()) : x;
  EXPECT_EQ(kept.equal(x), adapted_.dropout == 0);
  at::Tensor want = x.mm(w.t())
                        .add(kept.mm(w.t()).mul(g.sub(1)))
                        .add(kept.mm(a.t()).mm(b.t()).mul(g), kScale);
  if (!embedding_) want = want.add(p.bias->value).add(addend);
  want.backward(d_y.mul(2));
  if (embedding_) a.grad().select(1, kPadding).zero_();

  const auto near = [](const at::Tensor& ours, const at::Tensor& theirs) {
    return ours.allclose(theirs, kTolerance, kTolerance);
  };
  EXPECT_TRUE(near(y, want));
  // DoRA has a formula of its own for bf16. Products this thin stay in fp32.
  const Pass in_bf16{.kernels = &Bf16(), .dropout_keys = pass_.dropout_keys};
  EXPECT_TRUE(near(layer->Forward(in_bf16, input, nullptr, addend), want));
  EXPECT_TRUE(near(p.a->gradient, a.grad()));
  EXPECT_TRUE(near(p.b->gradient, b.grad()));
  EXPECT_TRUE(!dora_ || near(p.magnitude->gradient, m.grad()));
  EXPECT_TRUE(embedding_ || near(d_x.sub(d_earlier), x.grad()));
}

constexpr const char* kOptions[] = {
    R"("target_modules": "all-linear", "use_rslora": true)",
    R"("target_modules": ["embed_tokens", "lm_head", "q_proj"], "use_dora": true)",
    R"("target_modules": ["embed_tokens"])",
    R"("target_modules": ["lm_head"])",
    R"("target_modules": ["v_proj"], "modules_to_save": ["lm_head", "norm"])",
    R"("target_modules": ["up_proj"], "modules_to_save": ["embed_tokens", "o_proj"])",
};

// The parameters are the fixture, and whether it is put in 4 bits.
class AdaptedModelTest
    : public testing::TestWithParam<std::tuple<std::string, bool>> {
 protected:
  AdaptedModelTest() {
    if (std::get<1>(GetParam())) QuantizeWeights(tree_, {}, 1, base_);
  }

  Adapter New(std::string_view options) const {
    const AdapterConfig config = Must(ParseAdapterConfig(
        absl::StrCat(R"({"peft_type": "LORA", "r": 3, "lora_dropout": 0.25, )",
                     options, "}")));
    return NewAdapter(Must(PlanAdapter(tree_, config)), tree_, base_,
                      RandomKey(4), Fused());
  }

  // Returns an adapter in which every tensor has left its first value.
  Adapter Trained(std::string_view options) const {
    Adapter adapter = New(options);
    for (auto& [name, source] : adapter.weights) {
      source.read = [read = source.read, seed = name](int64_t begin,
                                                      int64_t end) {
        return Must(read(begin, end))
            .add(NormalTensor(seed, {end - begin}, 0.05));
      };
    }
    return adapter;
  }

  std::unique_ptr<BuiltModel> Build(const BuildSpec& build_spec) const {
    std::unique_ptr<BuiltModel> built = BuildModel(architecture_, build_spec);
    models::Materialize(built->parameters);
    return built;
  }

  std::vector<float> Run(const BuildSpec& build_spec) const {
    return LogProbs(Build(build_spec)->model, {&Fused()}, documents_);
  }

  const std::string name_ = std::get<0>(GetParam());
  const models::Architecture architecture_ =
      Must(models::ReadArchitecture(models::FixtureConfig(name_)));
  const models::ModuleTree& tree_ = architecture_.tree;
  Sources base_ = Must(StoredWeights(tree_.modules, FixtureWeights(name_)));
  const Documents documents_ = {{9, 300, 17, 9, 41, 250}, {3, 77, 5}};
};

INSTANTIATE_TEST_SUITE_P(All, AdaptedModelTest,
                         Combine(Values("llama_tied", "qwen3"), Bool()));

TEST_P(AdaptedModelTest, ANewAdapterChangesNothingInTrainingOrOutside) {
  for (kernels::Kernels* kernels : {&Fused(), &Bf16()}) {
    const auto bare = LogProbs(Build({base_})->model, {kernels}, documents_);
    for (const char* options : kOptions) {
      const auto built = Build({.base = base_, .adapters = {New(options)}});
      for (const at::Tensor& keys : {at::Tensor(), TokenKeys(9)}) {
        const Pass pass{.kernels = kernels, .dropout_keys = keys};
        EXPECT_LT(MaxGap(LogProbs(built->model, pass, documents_), bare),
                  kTolerance)
            << options;
      }
    }
  }
}

TEST_P(AdaptedModelTest, MergingKeepsTheFunction) {
  for (const char* options : kOptions) {
    SCOPED_TRACE(options);
    const Adapter adapter = Trained(options);
    const auto adapted = Run({.base = base_, .adapters = {adapter}});
    EXPECT_GT(MaxGap(adapted, Run({base_})), 100 * kTolerance);
    const Sources merged = MergeAdapter(adapter, tree_, base_, Fused());
    EXPECT_LT(MaxGap(adapted, Run({merged})), kTolerance);
  }
}

TEST_P(AdaptedModelTest, MergingUntiesOnlyWhereAnEndChanges) {
  const auto merge = [&](const char* options) {
    return MergeAdapter(Trained(options), tree_, base_, Fused());
  };
  EXPECT_EQ(merge(kOptions[0]).contains("lm_head.weight"), !tree_.tied);
  const Sources merged = merge(R"("target_modules": ["lm_head"])");
  EXPECT_TRUE(merged.contains("lm_head.weight"));
  const models::ParameterSpec& input = tree_.modules[2].parameters[0];
  EXPECT_TRUE(
      Must(merged.at(input.name).ReadWhole(input))
          .data.equal(Must(base_.at(input.name).ReadWhole(input)).data));
}

TEST_P(AdaptedModelTest, GradientsFitDifferencesUnderDropout) {
  const Pass pass{.kernels = &Fused(), .dropout_keys = TokenKeys(9)};
  for (const char* options : kOptions) {
    SCOPED_TRACE(options);
    const Adapter adapter = Trained(options);
    // DoRA's gradient leaves out that of its norms on purpose.
    if (adapter.plan.config.use_dora) continue;
    const auto built =
        Build({.base = base_, .adapters = {adapter}, .train_adapter = true});
    LogProbs(built->model, pass, documents_, /*backward=*/true);
    models::ExpectGradientsFitDifferences(built->parameters, built->model, pass,
                                          documents_);
  }
}

TEST_P(AdaptedModelTest, AMixedBatchGivesEachDocumentItsOwnAdapter) {
  BuildSpec build_spec{.base = base_, .routed = true};
  for (const char* options : kOptions)
    build_spec.adapters.push_back(Trained(options));
  Pass pass{.kernels = &Fused()};
  Documents documents;
  std::vector<float> alone;
  for (const int adapter : {3, -1, 0, 5, 1, 4, 2, 0}) {
    BuildSpec single{.base = base_};
    if (adapter >= 0) single.adapters = {build_spec.adapters[adapter]};
    std::ranges::copy(Run(single), std::back_inserter(alone));
    for (const auto& document : documents_) {
      documents.push_back(document);
      pass.adapters.insert(pass.adapters.end(), document.size(), adapter);
    }
  }
  EXPECT_EQ(LogProbs(Build(build_spec)->model, pass, documents), alone);
}

// The tests that run without LibTorch plan their adapters on TestTree.
TEST(TestTreeTest, IsTheTreeOfARealModel) {
  const auto describe = [](const models::ModuleTree& tree) {
    std::vector<std::string> lines = {tree.input_embedding, tree.output_head};
    for (const models::Module& module : tree.modules) {
      lines.push_back(absl::StrCat(
          module.path, " ", module.kind, " ",
          std::ranges::count(tree.layer_classes, module.class_name)));
      for (const models::ParameterSpec& spec : module.parameters) {
        lines.push_back(absl::StrCat(spec.name, " ", spec.tied_to, " ",
                                     absl::StrJoin(spec.shape, "x")));
      }
    }
    return lines;
  };
  for (const bool tied : {false, true}) {
    const io::Json config = {
        {"model_type", "qwen2"},      {"architectures", {"Qwen2ForCausalLM"}},
        {"vocab_size", 32},           {"hidden_size", 8},
        {"intermediate_size", 16},    {"num_hidden_layers", 3},
        {"num_attention_heads", 2},   {"num_key_value_heads", 1},
        {"tie_word_embeddings", tied}};
    EXPECT_EQ(describe(TestTree(tied)),
              describe(Must(models::ReadArchitecture(config)).tree));
  }
}

TEST(BaseWeightsTest, RefusesFilesThatTheConfigDoesNotDescribe) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"num_hidden_layers": 1})", "does not explain the tensor"},
      {R"({"num_hidden_layers": 3})", "model.layers.2"},
      {R"({"vocab_size": 321})",
       "[320, 48], but the config calls for [321, 48]"},
      {R"({"tie_word_embeddings": true})", "config.json ties them"},
  };
  for (const auto& [patch, message] : cases) {
    const auto architecture =
        Must(models::ReadArchitecture(models::FixtureConfig("llama", patch)));
    EXPECT_TRUE(Refused(
        StoredWeights(architecture.tree.modules, FixtureWeights("llama")),
        {message}));
  }
}

}  // namespace
}  // namespace temper::peft
