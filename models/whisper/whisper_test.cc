// Whisper against what Transformers gets from the same weights and audio.

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "base/testing.h"
#include "data/speech/audio.h"
#include "data/speech/corpus.h"
#include "data/speech/testing.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/kernels.h"
#include "models/architecture.h"
#include "models/head.h"
#include "models/test_model.h"
#include "models/whisper/features.h"
#include "models/whisper/model.h"
#include "models/whisper/vocabulary.h"
#include "nlohmann/json.hpp"

namespace temper::models::whisper {
namespace {

namespace speech = data::speech;
using Clips = std::vector<std::vector<float>>;

std::filesystem::path Tiny() { return "models/whisper/testdata/tiny"; }

io::Json ReadFixture(const char* name) {
  return Must(io::ReadJsonFile(Tiny() / name));
}

Clips ReadClips(const std::string& manifest = Tiny() / "../clips.jsonl") {
  const auto corpus = Must(speech::LoadCorpus(
      {.source = {.manifest_filepath = registry::Value::Text(manifest)}}, {}));
  Clips clips;
  for (int i = 0; i < corpus->utterances.size(); ++i) {
    clips.push_back(Must(speech::AudioReader(kSampleRate)
                             .Read(Must(corpus->utterances.Get(i)))));
  }
  return clips;
}

Vocabulary TinyVocabulary(
    const io::Json& generation = ReadFixture("generation_config.json")) {
  return Must(Vocabulary::Create(Must(tokenizer::Tokenizer::Load(Tiny())),
                                 generation, 300));
}

// The parameter is the audio context.
class WhisperTest : public testing::TestWithParam<std::string> {
 protected:
  WhisperTest() {
    const auto files = Must(io::TensorFiles::Open(Tiny()));
    const Architecture architecture =
        Must(ReadArchitecture(ReadFixture("config.json")));
    model_ = architecture.build([&](const std::string& path) {
      const Module& module =
          *std::ranges::find(architecture.tree.modules, path, &Module::path);
      std::vector<Parameter*> own;
      own.reserve(2);
      for (const ParameterSpec& spec : module.parameters) {
        own.push_back(
            spec.tied_to.empty()
                ? table_.Add(spec,
                             Must(StoredSource(*files.Find(spec.name), spec)),
                             spec.name != architecture.fixed.at(0))
                : table_.Find(spec.tied_to));
      }
      own.resize(2);
      return MakePlainLayer(module, own[0], own[1]);
    });
    const FeatureExtractor extractor(
        80, 100,
        GetParam() == "full" ? AudioContext::kFull : AudioContext::kClip);
    for (const auto& samples : ReadClips())
      features_.push_back(extractor.Extract(samples));
  }

  // Takes clips [first, first + count).
  std::vector<float> Run(kernels::Kernels& kernels, int first, int count,
                         bool backward) {
    Materialize(table_);
    const Documents some(documents_.begin() + first,
                         documents_.begin() + first + count);
    std::vector<int64_t> lengths;
    for (const auto& document : some) lengths.push_back(std::ssize(document));
    return LogProbs(model_, {.kernels = &kernels}, some, backward,
                    AudioInputs(absl::MakeSpan(features_).subspan(first, count),
                                lengths, 80));
  }

  const io::Json expected_ = ReadFixture("../expected.json")[GetParam()];
  const Documents documents_ = expected_["tokens"];
  const std::unique_ptr<kernels::Kernels> fused_ =
      Must(kernels::MakeCpuKernels({.threads = 2}));
  ParameterTable table_;
  Model model_;
  Clips features_;
};

INSTANTIATE_TEST_SUITE_P(Contexts, WhisperTest,
                         testing::Values("full", "clip"));

TEST_P(WhisperTest, LogProbsAndGradientsMatch) {
  const auto reference = kernels::MakeReferenceKernels();
  for (kernels::Kernels* kernels : {fused_.get(), reference.get()}) {
    EXPECT_LT(MaxGap(Run(*kernels, 0, 6, true), expected_["logprobs"]), 1e-4);
    for (const auto& [name, norm] : expected_["gradient_norms"].items()) {
      EXPECT_NEAR(table_.Find(name)->gradient.norm().item<double>() /
                      norm.get<double>(),
                  1, 1e-4)
          << name;
    }
  }
}

TEST_P(WhisperTest, AClipDoesNotDependOnItsBatch) {
  std::vector<float> alone;
  for (int i = 0; i < 6; ++i)
    std::ranges::copy(Run(*fused_, i, 1, false), std::back_inserter(alone));
  EXPECT_EQ(Run(*fused_, 0, 6, false), alone);
  // What an idle rank runs.
  EXPECT_TRUE(Run(*fused_, 0, 0, true).empty());
}

TEST_P(WhisperTest, DecodingInChunksGivesTheSameLogProbs) {
  const std::vector<float> expected = Run(*fused_, 1, 1, false);
  const absl::Span<const int32_t> tokens = documents_[1];
  const Decoding decoding(model_, *fused_, features_, 80, {});
  DecodeCache cache;
  Pass pass{.kernels = fused_.get()};
  std::vector<float> found;
  for (size_t i = 0; i + 1 < tokens.size(); ++i) {
    const std::vector<DecodeCache::Chunk> chunks = {
        {.sequence = 1, .count = 1}};
    cache.Advance(chunks, pass);
    const at::Tensor hidden =
        decoding.HiddenStates(pass, tokens.subspan(i, 1), chunks);
    found.push_back(ReadHead(pass, *model_.head, hidden, {{0}, {tokens[i + 1]}})
                        .item<float>());
  }
  EXPECT_EQ(found, expected);
}

TEST(FeaturesTest, MatchTransformers) {
  const io::Json expected = ReadFixture("../expected.json");
  for (const int bins : {80, 128}) {
    const auto all = FeatureExtractor(bins, 100, AudioContext::kFull)
                         .Extract(ReadClips()[1]);
    std::vector<float> some;
    for (size_t i = 0; i < all.size();
         i += expected["feature_stride"].get<int>()) {
      some.push_back(all[i]);
    }
    EXPECT_LT(MaxGap(some, expected["features"][std::to_string(bins)]), 1e-4);
  }
}

TEST(FeaturesTest, ATonePeaksInOneBinAtAnyRate) {
  const std::filesystem::path folder = ScratchDir();
  std::string manifest;
  for (const int rate : {8000, 16000, 44100}) {
    const std::string name = std::to_string(rate) + ".wav";
    speech::WriteAudio(folder / name, {speech::Tone(1000, 1, rate)}, rate);
    manifest += R"({"duration": 1, "audio_filepath": ")" + name + "\"}\n";
  }
  for (const auto& samples :
       ReadClips(WriteTestFile(folder / "m.json", manifest))) {
    EXPECT_EQ(samples.size(), 16000);
    const auto features =
        FeatureExtractor(80, 100, AudioContext::kClip).Extract(samples);
    // 1 kHz is 15 of 45.2 mels, which is the peak of triangle 26 of 80.
    const auto frame = features.begin() + 50L * 80;
    EXPECT_EQ(std::max_element(frame, frame + 80) - frame, 26);
  }
}

TEST(VocabularyTest, ReadsLanguagesHoweverTheyAreSpelled) {
  const Vocabulary vocabulary = TinyVocabulary();
  for (const char* french : {"fr", "fr-CA", "FR_fr", "French", "<|fr|>"}) {
    EXPECT_EQ(vocabulary.tokenizer().Decode(
                  Must(vocabulary.Prefix(french, "translate"))),
              "<|startoftranscript|><|fr|><|translate|><|notimestamps|>");
  }
  EXPECT_TRUE(Refused(vocabulary.Prefix("", "transcribe"),
                      {"multilingual", "`language`"}));
  EXPECT_TRUE(Refused(vocabulary.Prefix("Klingon", "transcribe"), {"Klingon"}));
  EXPECT_EQ(Must(vocabulary.Encode("<|endoftext|>")).size(), 13);
}

// The tiny tokenizer with timestamps and some tokens that a user might add.
Vocabulary ExtendedVocabulary() {
  io::Json json =
      Must(io::ReadJsonFile("models/whisper/testdata/tiny/tokenizer.json"));
  int id = 268;
  for (const auto& [content, special] : {std::pair{"<|0.00|>", false},
                                         {"<|1.00|>", true},
                                         {"<|29.00|>", false},
                                         {"<|laugh|>", false},
                                         {"[noise]", true}}) {
    json["added_tokens"].push_back(
        {{"id", id++}, {"content", content}, {"special", special}});
  }
  return Must(
      Vocabulary::Create(Must(tokenizer::Tokenizer::FromJson(json.dump())),
                         io::Json::object(), id));
}

TEST(VocabularyTest, TellsTimestampsFromOtherTokensAndFromText) {
  const Vocabulary vocabulary = ExtendedVocabulary();
  const struct {
    const char* text;
    size_t tokens;
    bool timestamps;
    bool control_as_text;
  } kCases[] = {
      {"a <| b", 6, false, false},
      {"<|>", 3, false, false},
      {"<|0.00|>a<|1.00|><|1.00|>", 4, true, false},
      {"<|a<|0.00|>", 4, true, false},
      {"<|laugh|>", 1, false, false},
      {"<|0.01|>", 8, false, true},
      {"<|0.00|><|en|>", 7, true, true},
      {"a [noise]", 9, false, true},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.text);
    const std::vector<int32_t> tokens = Must(vocabulary.Encode(c.text));
    EXPECT_EQ(tokens.size(), c.tokens);
    EXPECT_EQ(std::ranges::any_of(
                  tokens, [&](int id) { return vocabulary.IsTimestamp(id); }),
              c.timestamps);
    EXPECT_EQ(vocabulary.HasTimestamps(c.text), c.timestamps);
    EXPECT_EQ(vocabulary.HasControlTokensAsText(c.text), c.control_as_text);
  }
}

TEST(VocabularyTest, RemovesAndRescalesTimestamps) {
  const Vocabulary vocabulary = ExtendedVocabulary();
  const std::string text = "<|0.00|> a<|1.00|><|1.00|> <|0.01|><|29.00|>";
  EXPECT_EQ(vocabulary.RemoveTimestamps(text), " a <|0.01|>");
  EXPECT_EQ(vocabulary.RescaleTimestamps(text, 1), text);
  EXPECT_EQ(vocabulary.RescaleTimestamps(text, 1.1),
            "<|0.00|> a<|0.90|><|0.90|> <|0.01|><|26.36|>");
  EXPECT_EQ(vocabulary.RescaleTimestamps(text, 0.9),
            "<|0.00|> a<|1.12|><|1.12|> <|0.01|><|30.00|>");
}

TEST(VocabularyTest, AnEnglishOnlyModelHasAShortPrefix) {
  const Vocabulary vocabulary = TinyVocabulary({{"is_multilingual", false}});
  EXPECT_EQ(
      vocabulary.tokenizer().Decode(Must(vocabulary.Prefix("", "transcribe"))),
      "<|startoftranscript|><|notimestamps|>");
  EXPECT_TRUE(Refused(vocabulary.Prefix("fr", "transcribe"), {"only English"}));
  EXPECT_TRUE(
      Refused(vocabulary.Prefix("en", "translate"), {"only transcribe"}));
}

}  // namespace
}  // namespace temper::models::whisper
