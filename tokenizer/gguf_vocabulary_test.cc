// tools/peer/check_gguf.py compares the ids with llama.cpp's.

#include "tokenizer/gguf_vocabulary.h"

#include "base/testing.h"
#include "nlohmann/json.hpp"

namespace temper::tokenizer {
namespace {

using ::testing::ElementsAre;

absl::StatusOr<GgufVocabulary> Make(const char* patch,
                                    const std::string& chat = "<s> a") {
  io::Json json = io::Json::parse(R"({
      "added_tokens": [{"id": 3, "content": "<s>", "special": true},
                       {"id": 4, "content": "<think>", "special": false}],
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
      "post_processor": {"type": "TemplateProcessing",
          "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
          "special_tokens": {"<s>": {"ids": [3]}}},
      "decoder": {"type": "ByteLevel"},
      "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2},
                "merges": [["a", "b"]]}})");
  json.merge_patch(io::Json::parse(patch));
  const Tokenizer tokenizer =
      Must(Tokenizer::FromJson(json.dump(), R"({"bos_token": "<s>"})"));
  return MakeGgufVocabulary(
      tokenizer, json.dump(),
      {.size = 6, .stop_tokens = {1, 4}, .sample_chat = chat});
}

TEST(GgufVocabularyTest, ListsATokenForEachRow) {
  const io::GgufMetadata keys = Must(Make("{}")).keys;
  EXPECT_THAT(
      std::get<std::vector<std::string>>(keys.at("tokenizer.ggml.tokens")),
      ElementsAre("a", "b", "ab", "<s>", "<think>", "[PAD5]"));
  EXPECT_THAT(
      std::get<std::vector<int32_t>>(keys.at("tokenizer.ggml.token_type")),
      ElementsAre(1, 1, 1, 3, 4, 5));
  EXPECT_EQ(std::get<int64_t>(keys.at("tokenizer.ggml.eos_token_id")), 1);
  EXPECT_EQ(std::get<int64_t>(keys.at("tokenizer.ggml.eot_token_id")), 4);
}

TEST(GgufVocabularyTest, AddsBosOnlyIfChatsHaveIt) {
  EXPECT_TRUE(Must(Make("{}", "<s>a")).adds_bos);
  EXPECT_FALSE(Must(Make("{}", "a")).adds_bos);
  EXPECT_FALSE(Must(Make(R"({"post_processor": null})", "<s>a")).adds_bos);
}

TEST(GgufVocabularyTest, RefusesWhatLlamaCppWouldEncodeDifferently) {
  struct Case {
    const char* patch;
    const char* named;
  };
  constexpr Case kCases[] = {
      {R"({"pre_tokenizer": {"add_prefix_space": true}})", "add_prefix_space"},
      {R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
           {"type": "Split", "pattern": {"Regex": "a+"}, "behavior": "Isolated"},
           {"type": "ByteLevel", "add_prefix_space": false}]}})",
       "by a+"},
      {R"({"model": {"ignore_merges": true}})", "ignore_merges"},
      {R"({"pre_tokenizer": null})", "byte_fallback"},
      {R"({"added_tokens": [{"id": 3, "content": "<s>", "special": true,
                             "rstrip": true}]})",
       "<s> has rstrip"},
  };
  for (const Case& c : kCases) {
    EXPECT_TRUE(Refused(Make(c.patch), {c.named, "llama.cpp"}));
  }
}

}  // namespace
}  // namespace temper::tokenizer
