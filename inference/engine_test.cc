// The engine against training's forward pass, on every family.

#include "inference/engine.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/testing.h"
#include "kernels/cpu/cpu_kernels.h"
#include "models/test_model.h"
#include "nlohmann/json.hpp"
#include "peft/layers/base_weights.h"
#include "peft/layers/build_model.h"

namespace temper::inference {
namespace {

std::vector<std::string> Fixtures() {
  std::vector<std::string> names;
  for (const auto& entry :
       std::filesystem::directory_iterator(models::FixtureFolder(""))) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

// Without instructions for it, bf16 is emulated.
std::unique_ptr<kernels::Kernels> Kernels(bool bf16, int threads) {
  return Must(kernels::MakeCpuKernels(
      {.threads = threads, .bf16 = bf16, .emulate_bf16 = true}));
}

models::Source RandomSource(const std::string& name, double deviation,
                            at::ScalarType type) {
  const models::Source normal =
      models::NormalSource(RandomKey(0).Fold(name), deviation);
  return {kernels::StorageOf(type), false, [=](int64_t begin, int64_t end) {
            return Must(normal.read(begin, end)).to(type);
          }};
}

// A fixture's architecture with random weights, and two random adapters.
struct Weights {
  explicit Weights(const std::string& name, std::string_view patch = "{}")
      : architecture(Must(
            models::ReadArchitecture(models::FixtureConfig(name, patch)))) {
    const models::ModuleTree& tree = architecture.tree;
    for (const models::Module& module : tree.modules) {
      for (const models::ParameterSpec& spec : module.parameters) {
        if (!spec.tied_to.empty()) continue;
        base[spec.name] = RandomSource(
            spec.name, spec.shape.size() > 1 ? 0.2 : 1, at::kBFloat16);
      }
    }
    for (const char* targets :
         {R"("all-linear")", R"(".*o_proj|.*out_proj|lm_head")"}) {
      const auto config = Must(peft::ParseAdapterConfig(absl::StrFormat(
          R"({"peft_type": "LORA", "r": 3, "target_modules": %s})", targets)));
      peft::Adapter& adapter = adapters.emplace_back(
          peft::Adapter{Must(peft::PlanAdapter(tree, config))});
      for (const peft::AdapterTensor& tensor : adapter.plan.Tensors()) {
        adapter.weights[tensor.name] =
            RandomSource(tensor.name, 0.1, at::kFloat);
      }
    }
  }

  // As `serve` holds them. Adapters on experts cannot be mixed in a batch.
  std::unique_ptr<peft::BuiltModel> Served(kernels::Kernels& kernels) const {
    auto built = peft::BuildModel(
        architecture,
        {.base = base,
         .adapters = mixes() ? adapters : std::vector{adapters[0]},
         .routed = mixes()});
    CHECK_OK(built->parameters.LoadPacked(kernels));
    return built;
  }

  // Returns the log-probabilities of the answer in a training pass.
  std::vector<float> Trained(kernels::Kernels& kernels, const Request& request,
                             const Completion& completion) {
    std::unique_ptr<peft::BuiltModel>& built = trained[request.adapter];
    if (!built) {
      peft::BuildSpec spec{.base = base, .train_adapter = true};
      if (request.adapter >= 0) spec.adapters = {adapters[request.adapter]};
      built = peft::BuildModel(architecture, spec);
      models::Materialize(built->parameters);
    }
    std::vector<int32_t> tokens = request.prompt;
    tokens.insert(tokens.end(), completion.tokens.begin(),
                  completion.tokens.end());
    const std::vector<float> all = models::LogProbs(
        built->model, {&kernels}, {tokens, {1, 2, 3}}, /*backward=*/true);
    return {all.begin() + std::ssize(request.prompt) - 1, all.end() - 2};
  }

  bool mixes() const {
    return std::ranges::none_of(architecture.tree.modules, [](const auto& m) {
      return m.kind == models::ModuleKind::kExperts;
    });
  }

  const models::Architecture architecture;
  models::Sources base;
  std::vector<peft::Adapter> adapters;
  std::map<int, std::unique_ptr<peft::BuiltModel>> trained;
};

// The prompts start alike, and end on both sides of the edges of blocks.
Request Ask(int64_t length, uint64_t seed, int64_t new_tokens = 8) {
  Request request{.key = RandomKey(seed),
                  .max_new_tokens = new_tokens,
                  .sampling = {.temperature = 1}};
  for (int64_t i = 0; i < length; ++i) {
    const uint64_t stream = i < length - 5 ? 0 : length;
    request.prompt.push_back(
        static_cast<int32_t>(RandomKey(stream).Bits(i) % 300));
  }
  return request;
}

class FamilyTest : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(All, FamilyTest, testing::ValuesIn(Fixtures()),
                         [](const auto& one) { return one.param; });

TEST_P(FamilyTest, LogProbsHaveTheBitsOfATrainingPass) {
  Weights weights(GetParam());
  for (const bool bf16 : {false, true}) {
    const auto kernels = Kernels(bf16, 1);
    const auto served = weights.Served(*kernels);
    std::vector<Request> requests;
    int64_t prompt_tokens = 0;
    for (const int64_t length : {93, 93, 93, 1, 45, 120, 93, 70, 93}) {
      Request& request = requests.emplace_back(Ask(length, requests.size()));
      const int index = static_cast<int>(requests.size());
      request.adapter = weights.mixes() && index > 6 ? index % 3 - 1 : 0;
      prompt_tokens += length;
    }
    Engine engine(served->model, *kernels, {.chunk_tokens = 50});
    const auto completions = Must(GenerateAll(engine, requests));
    EXPECT_LT(engine.tokens_read(), prompt_tokens - 93);
    EXPECT_NE(completions[0].tokens, completions[1].tokens);
    for (size_t i = 0; i < requests.size(); ++i) {
      // Under LongRoPE, a whole document is either short or long.
      const int64_t limit = served->model.short_context;
      const int64_t length = std::ssize(requests[i].prompt);
      if (length <= limit && length + 8 > limit) continue;
      EXPECT_EQ(completions[i].logprobs,
                weights.Trained(*kernels, requests[i], completions[i]))
          << "request " << i << (bf16 ? " in bf16" : "");
    }
  }
}

// With attention alone, a recurrent state, a convolution, shared keys, experts
// and LongRoPE.
class SchedulingTest : public testing::TestWithParam<std::string> {
 protected:
  Completion Alone(const Request& request) const {
    Engine engine(served_->model, *kernels_, {.routing_indices = true});
    return Must(GenerateAll(engine, {request}))[0];
  }

  const Weights weights_{GetParam()};
  const std::unique_ptr<kernels::Kernels> kernels_ = Kernels(false, 1);
  const std::unique_ptr<peft::BuiltModel> served_ = weights_.Served(*kernels_);
};
INSTANTIATE_TEST_SUITE_P(Some, SchedulingTest,
                         testing::Values("llama", "qwen3_5_text", "lfm2",
                                         "gemma4_text", "mixtral", "phi3"),
                         [](const auto& one) { return one.param; });

TEST(ConversationTest, ARecurrentModelGoesOnFromATurnWhoseHeaderChanged) {
  const Weights weights("qwen3_5_text");
  const auto kernels = Kernels(false, 1);
  const auto served = weights.Served(*kernels);
  const auto tokenizer =
      Must(tokenizer::Tokenizer::Load(models::FixtureFolder("qwen3_5_text")));
  const int32_t turn = tokenizer.TokenToId("<|im_start|>").value();
  const Request first{.prompt = {turn, 50, 51, 52, turn, 60, 61, 62}};
  const Request second{
      .prompt = {turn, 50, 51, 52, turn, 60, 70, turn, 60, 61, 62}};
  Engine engine(served->model, *kernels,
                {.tokenizer = tokenizer, .conversations = true});
  Must(GenerateAll(engine, {first}));
  const Completion next = Must(GenerateAll(engine, {second}))[0];
  EXPECT_EQ(next.cached_tokens, 5);
  Engine fresh(served->model, *kernels, {});
  EXPECT_EQ(next.logprobs, Must(GenerateAll(fresh, {second}))[0].logprobs);
}

TEST_P(SchedulingTest, AnAnswerDoesNotDependOnTheOthersOrOnMemory) {
  const auto threaded = Kernels(false, 3);
  for (const int64_t cache_bytes :
       {int64_t{1} << 40, int64_t{150'000}, int64_t{1}}) {
    SCOPED_TRACE(cache_bytes);
    Random random{RandomKey(cache_bytes)};
    Engine engine(served_->model, *threaded,
                  {.routing_indices = true,
                   .chunk_tokens = 40,
                   .kept_prefixes = 3,
                   .cache_bytes = cache_bytes});
    std::map<int64_t, Request> open;
    for (int added = 0; added < 14 || !engine.idle();) {
      if (added < 14 && random.Below(2) == 0) {
        Request request =
            Ask(3 + 22 * random.Below(5), ++added, 1 + random.Below(20));
        request.adapter = weights_.mixes() ? added % 2 : 0;
        open[engine.Add(request)] = request;
      }
      if (!open.empty() && random.Below(30) == 0) {
        engine.Cancel(open.extract(open.begin()).key());
      }
      for (const auto& [id, completion] : engine.Step()) {
        const Completion alone = Alone(open.at(id));
        EXPECT_EQ(completion.tokens, alone.tokens);
        EXPECT_EQ(completion.logprobs, alone.logprobs);
        EXPECT_EQ(completion.routing_indices, alone.routing_indices);
        open.erase(id);
      }
    }
    EXPECT_THAT(open, testing::IsEmpty());
  }
}

TEST_P(SchedulingTest, APromptIsReadOnceForItsSamplesAndForTheNextTurn) {
  Engine engine(served_->model, *kernels_, {});
  const auto samples =
      Must(GenerateAll(engine, {Ask(100, 1), Ask(100, 2), Ask(100, 3)}));
  EXPECT_EQ(engine.tokens_read(), 99 + 3 * 8);
  EXPECT_EQ(samples[2].cached_tokens, 99);

  Request next = Ask(100, 4);
  std::ranges::copy(samples[2].tokens, std::back_inserter(next.prompt));
  next.prompt.insert(next.prompt.end(), {5, 6, 7});
  const Completion answer = Must(GenerateAll(engine, {next}))[0];
  EXPECT_EQ(answer.cached_tokens, 107);
  EXPECT_EQ(answer.logprobs, Alone(next).logprobs);
}

class EngineTest : public testing::Test {
 protected:
  const std::unique_ptr<kernels::Kernels> kernels_ = Kernels(false, 1);
  Weights weights_{"llama"};
};

TEST_F(EngineTest, TheCacheHoldsOnlyWhatWasGenerated) {
  const auto served = weights_.Served(*kernels_);
  Engine engine(served->model, *kernels_, {.kept_prefixes = 0});
  const int64_t id = engine.Add(Ask(1, 0, 1'000'000));
  engine.Step();
  const int64_t one_block = engine.cache_bytes();
  for (int64_t i = 0; i < kernels::kKeyBlock; ++i) engine.Step();
  EXPECT_EQ(engine.cache_bytes(), 2 * one_block);
  engine.Cancel(id);
  EXPECT_TRUE(engine.idle());
  EXPECT_EQ(engine.cache_bytes(), 0);
}

TEST_F(EngineTest, QuantisedWeightsHaveTheBitsOfTrainingToo) {
  const auto kernels = Kernels(true, 1);
  for (const bool int8 : {false, true}) {
    Weights weights("llama");
    peft::QuantizeWeights(
        weights.architecture.tree,
        int8 ? peft::Quantization(peft::Int8Settings()) : peft::Quantization(),
        1, weights.base);
    const auto served = weights.Served(*kernels);
    Engine engine(served->model, *kernels, {});
    std::vector<Request> requests = {Ask(20, 0), Ask(30, 1)};
    requests[0].adapter = 0;
    const auto completions = Must(GenerateAll(engine, requests));
    for (const int i : {0, 1}) {
      EXPECT_EQ(completions[i].logprobs,
                weights.Trained(*kernels, requests[i], completions[i]));
    }
  }
}

TEST_F(EngineTest, TopLogProbsStartWithTheGreedyToken) {
  const auto served = weights_.Served(*kernels_);
  Engine engine(served->model, *kernels_, {});
  Request request = Ask(9, 0, 1);
  request.sampling = {};
  request.top_logprobs = 3;
  const Completion first = Must(GenerateAll(engine, {request}))[0];
  const std::vector<TokenLogprob>& top = first.top_logprobs.at(0);
  ASSERT_EQ(top.size(), 3);
  EXPECT_EQ(top[0].token, first.tokens[0]);
  EXPECT_EQ(top[0].logprob, first.logprobs[0]);

  request.suppressed = first.tokens;
  const Completion second = Must(GenerateAll(engine, {request}))[0];
  EXPECT_EQ(top[1].token, second.tokens[0]);
  EXPECT_NEAR(top[1].logprob, second.logprobs[0], 1e-5);
}

}  // namespace
}  // namespace temper::inference
