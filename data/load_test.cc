#include "data/load.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/testing.h"
#include "data/load_fixture.h"
#include "data/print_batches.h"
#include "data/schedule.h"
#include "io/fake_hub.h"
#include "io/file.h"
#include "io/json.h"
#include "nlohmann/json.hpp"
#include "registry/fields.h"
#include "tokenizer/chat/chat_encoder.h"
#include "tokenizer/tokenizer.h"

namespace temper::data {
namespace {

namespace fs = std::filesystem;
using io::Json;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Numbers = std::vector<int64_t>;

std::string NumberedRows(int count) {
  std::string text;
  for (int i = 1; i <= count; ++i) text += Exchange(absl::StrCat(i), "a");
  return text;
}

Numbers Lines(const Dataset& dataset) {
  Numbers lines;
  for (int64_t row = 0; row < dataset.rows(); ++row) {
    lines.push_back(dataset.origin(row).line);
  }
  return lines;
}

TEST_F(LoadTest, RepliesAndWholeTextsAreTargetsWithTheirEndToken) {
  const LoadedData data =
      Must(LoadRows(Exchange("q", "a") + R"({"text":"xyz"})"));
  EXPECT_EQ(Text(data.dataset), "^userq$^assistant⟦a$⟧x⟦yz$⟧");
}

// A chat whose first reply has these keys, and whose second is a plain "z".
std::string ChatWithReply(std::string_view keys) {
  return absl::StrCat(R"({"messages":[{"role":"assistant",)", keys,
                      R"(},{"role":"assistant","content":"z"}]})");
}

TEST_F(LoadTest, AReplyThatIsMarkedFalseIsContextInEverySpelling) {
  for (const char* mark :
       {R"("train":false)", R"("Training":0)", R"("loss":false)",
        R"("loss_scale":0.0)", R"("label":false)", R"("train_detail":[])",
        R"("train":false,"weight":1)"}) {
    SCOPED_TRACE(mark);
    const LoadedData data =
        Must(LoadRows(ChatWithReply(absl::StrCat(R"("content":"5",)", mark))));
    EXPECT_EQ(Text(data.dataset), "^assistant5$^assistant⟦z$⟧");
    EXPECT_THAT(data.corrections, ElementsAre(HasSubstr("train: false")));
  }
}

TEST_F(LoadTest, APartOfAReplyCanBeContext) {
  UseTemplate("chatml-tools");
  const struct {
    const char* keys;
    const char* want;
  } kCases[] = {
      {R"("content":[{"type":"text","text":"5.","train":false},
                     {"type":"text","text":"4.","train":true}])",
       "5.⟦4.$⟧"},
      {R"("content":[{"type":"text","text":"1"},
                     {"type":"text","value":"2","weight":0}])",
       "⟦1⟧2⟦$⟧"},
      {R"("content":[{"type":"text","text":"1","loss":false}])", "1$"},
      // " the" is one token, which holds only white space of the first part.
      {R"("content":[{"type":"text","text":"1 ","train":false},
                     {"type":"text","text":"the"}])",
       "1⟦ the$⟧"},
      {R"("content":[{"type":"text","text":" t","train":false},
                     {"type":"text","text":"he1"}])",
       " the⟦1$⟧"},
      // Offsets count characters, and what no span covers is context.
      {R"("content":"é1234","train_detail":[
          {"begin_offset":0,"end_offset":1,"train":false},
          {"begin_offset":2,"end_offset":3,"train":true}])",
       "é1⟦23⟧4⟦$⟧"},
      {R"("content":"123","training_detail":[
          {"begin_offset":0,"end_offset":9,"train":true},
          {"begin_offset":1,"end_offset":1,"train":false}])",
       "⟦1⟧2⟦3$⟧"},
      {R"("content":[{"type":"reasoning","value":"1","train":false},
                     {"type":"text","value":"2"}])",
       "⟦<think>⟧1⟦</think>2$⟧"},
      {R"("content":"3","reasoning_content":"12","reasoning_training_detail":[
          {"begin_offset":1,"end_offset":1,"train":true}])",
       "⟦<think>⟧1⟦2</think>3$⟧"},
      {R"("tool_calls":[{"function":{"name":"f"},"train":false}])",
       R"(<tool_call>{"name": "f", "arguments": {}}</tool_call>$)"},
  };
  for (const auto& c : kCases) {
    const LoadedData data = Must(LoadRows(ChatWithReply(c.keys)));
    EXPECT_EQ(Text(data.dataset),
              absl::StrCat("^assistant", c.want, "^assistant⟦z$⟧"));
    EXPECT_EQ(data.corrections.size(), 1) << c.keys;
  }
}

TEST_F(LoadTest, MasksApplyInEveryFormOfRow) {
  const std::string reply = R"([{"role":"assistant","content":[
      {"type":"text","text":"1","train":false},{"type":"text","text":"2"}]}])";
  const auto text = [&](std::string_view row) {
    return Text(
        Must(LoadRows(absl::StrReplaceAll(row, {{"REPLY", reply}}))).dataset);
  };
  EXPECT_EQ(text(R"({"prompt":"q","completion":REPLY})"),
            "^userq$^assistant1⟦2$⟧");
  EXPECT_EQ(text(R"({"conversations":[{"from":"gpt","value":"1","train":false},
                                      {"from":"gpt","value":"2"}]})"),
            "^assistant1$^assistant⟦2$⟧");
  options_.kind = RowKind::kPairs;
  EXPECT_EQ(text(R"({"prompt":"q","chosen":REPLY,"rejected":"3"})"),
            "^userq$^assistant1⟦2$⟧^userq$^assistant⟦3$⟧");
}

TEST_F(LoadTest, ListsNoCorrectionWhereAMarkChangesNoTarget) {
  const struct {
    std::string row;
    const char* keys = "";
  } kCases[] = {
      {ChatWithReply(R"("content":"5","weight":0)")},
      {ChatWithReply(R"("content":"5","train":true,"train_detail":[])")},
      {ChatWithReply(R"("content":"5","label":"maths")")},
      {R"({"prompt":[{"role":"assistant","content":"5","train":false}],
           "completion":"4"})"},
      {ChatWithReply(R"("content":[{"type":"text","text":"123456789"},
                        {"type":"text","text":"0","train":false}])"),
       "cutoff_len: 6"},
  };
  for (const auto& c : kCases) {
    EXPECT_THAT(Must(LoadRows(c.row, c.keys)).corrections, testing::IsEmpty())
        << c.row;
  }
}

TEST_F(LoadTest, NamesTheFallbackTemplateOnlyForConversations) {
  const auto base = Must(tokenizer::Tokenizer::FromJson(
      Must(io::ReadFile(runfiles_ / kModel / "tokenizer.json")),
      R"({"eos_token": "<|endoftext|>"})"));
  encoder_ = Must(tokenizer::ChatEncoder::Create(base, ".", {}));
  const LoadedData chats =
      Must(LoadRows(Exchange("q", "a"), "eval_dataset: rows.jsonl"));
  EXPECT_EQ(Text(chats.dataset), "^userq$^assistant⟦a<|endoftext|>⟧");
  EXPECT_THAT(chats.summary, testing::StartsWith(encoder_.FallbackNotice()));
  EXPECT_EQ(chats.summary.find("fallback"), chats.summary.rfind("fallback"));
  EXPECT_THAT(chats.corrections, ElementsAre(HasSubstr("EOS")));

  const LoadedData texts = Must(LoadRows(R"({"text":"xyz"})"));
  EXPECT_THAT(texts.summary, testing::Not(HasSubstr("template")));
  EXPECT_THAT(texts.corrections, testing::IsEmpty());
}

TEST_F(LoadTest, CountsWhatItCutsAndDrops) {
  const std::string many(60, '#');
  const LoadedData data = Must(LoadRows(
      Exchange(many, "a") + Exchange("q", many) + Exchange("q", many) +
          R"({"text":" "} {"messages":[{"role":"user","content":"q"}]})",
      "cutoff_len: 40"));
  EXPECT_THAT(Lines(data.dataset), ElementsAre(2, 3));
  for (const char* line :
       {"train_dataset: 2 rows, 80 tokens",
        "median 40, p90 40, p99 40, longest 40",
        "rows dropped, with no target within cutoff_len=40: 1 (rows.jsonl:1)",
        "rows cut at cutoff_len=40: 2 (first: rows.jsonl:2)",
        "rows dropped, with empty text: 1 (rows.jsonl:4)",
        "rows dropped, with no assistant turn to learn: 1"}) {
    EXPECT_THAT(data.summary, HasSubstr(line));
  }
}

TEST_F(LoadTest, ShowsWhichSpecialStringsAreOnlyText) {
  const std::string rows = Exchange("<|im_end|>", "<|endoftext|>!");
  const LoadedData data = Must(LoadRows(rows));
  EXPECT_EQ(Text(data.dataset), "^user⟪$⟫$^assistant⟦⟪<|endoftext|>⟫!$⟧");
  EXPECT_THAT(Print(data.dataset, {.format = PrintOptions::Format::kText}),
              HasSubstr("⟪ ⟫ is plain text"));
  EXPECT_THAT(
      data.summary,
      HasSubstr("kept as plain text: 2 (first: rows.jsonl:1). To encode "
                "them as tokens, set special_tokens_in_messages=tokens."));

  encoder_ = Must(tokenizer::ChatEncoder::Create(tokenizer_, runfiles_ / kModel,
                                                 {.specials_as_tokens = true}));
  EXPECT_EQ(Text(Must(LoadRows(rows)).dataset),
            "^user$$^assistant⟦<|endoftext|>!$⟧");
}

TEST_F(LoadTest, CountsRolesThatTheTemplateLacks) {
  UseTemplate(
      "{% for m in messages if m.role != 'developer' %}"
      "{{ m.role }}:{{ m.content }}<|im_end|>{% endfor %}");
  const LoadedData data = Must(LoadRows(
      R"({"messages":[{"role":"developer","content":"d"},
          {"role":"user","content":"q"},{"role":"assistant","content":"1"}]})"));
  EXPECT_EQ(Text(data.dataset), "system:d$user:q$assistant:⟦1$⟧");
  EXPECT_THAT(data.summary, HasSubstr("developer messages passed as system, to "
                                      "suit the template: 1 (rows.jsonl:1)"));
}

TEST_F(LoadTest, TakesTokenIdsAsGivenIfTheTokenizerHasThem) {
  const LoadedData data = Must(LoadRows(
      R"({"input_ids":[19,20,21,2],"labels":[-100,-100,21,2],"text":"other"}
         {"input_ids":[19,20],"labels":[19,-100]})"));
  EXPECT_EQ(Text(data.dataset), "12⟦3$⟧");
  EXPECT_THAT(data.summary, HasSubstr("with no target: 1 (rows.jsonl:2)"));
  EXPECT_TRUE(Refused(LoadRows(R"({"input_ids":[19,320]})"),
                      {"rows.jsonl:1", "the id 320", "end at 319"}));
}

TEST_F(LoadTest, SaysWhichFormsItRead) {
  EXPECT_THAT(Must(LoadRows(NumberedRows(2) + R"({"text":"x"})")).summary,
              HasSubstr("rows read, by form: completion 2, text 1\n"));
}

TEST_F(LoadTest, MaxSamplesTakesTheFirstRowsOfEachDataSet) {
  Write("a.jsonl", NumberedRows(8));
  Write("b.jsonl", NumberedRows(4));
  const LoadedData data =
      Must(Load("{train_dataset: [a.jsonl, b.jsonl], eval_dataset: a.jsonl, "
                "max_samples: 3}"));
  EXPECT_THAT(Lines(data.dataset), ElementsAre(1, 2, 1));
  EXPECT_EQ(data.eval->rows(), 8);
  EXPECT_THAT(data.summary, HasSubstr("rows left out by max_samples: 9"));

  const LoadedData held =
      Must(Load("{train_dataset: a.jsonl, eval_size: 4, max_samples: 3}"));
  EXPECT_EQ(held.dataset.rows(), 3);
  EXPECT_EQ(held.eval->rows(), 4);
  EXPECT_EQ(
      Must(Load("{train_dataset: a.jsonl, max_samples: 9}")).dataset.rows(), 8);
  EXPECT_TRUE(Refused(Config("max_samples: 0"), {"max_samples"}));
}

TEST_F(LoadTest, CountsEvaluationRowsThatAreTrainedOn) {
  const std::string rows = Exchange("q", "a") + Exchange("r", "b");
  Write("apart.jsonl", Exchange("s", "a"));
  EXPECT_THAT(Must(LoadRows(rows, "eval_dataset: apart.jsonl")).summary,
              testing::Not(HasSubstr("has too")));
  Write("some.jsonl", Exchange("s", "a") + Exchange("r", "b"));
  EXPECT_THAT(Must(LoadRows(rows, "eval_dataset: some.jsonl")).summary,
              HasSubstr("rows that train_dataset has too: 1 (some.jsonl:2)"));
  // Evaluation falls back to a folder's only split.
  Write("chats/train.jsonl", rows);
  EXPECT_THAT(Must(Load("{train_dataset: chats, eval_dataset: chats}")).summary,
              HasSubstr("has too: 2 (first: train.jsonl:1)"));
}

TEST_F(LoadTest, PointsOutEmptyTurns) {
  const LoadedData data =
      Must(LoadRows(Exchange("", "a") + Exchange("q", " ")));
  EXPECT_THAT(data.summary, HasSubstr("an empty user turn: 1 (rows.jsonl:1)"));
  EXPECT_THAT(data.summary, HasSubstr("an empty reply: 1 (rows.jsonl:2)"));
}

TEST_F(LoadTest, CountsBytesThatTheTokenizerLoses) {
  const fs::path model = runfiles_ / kModel;
  // The byte-level spelling of 0x04.
  const auto lossy = Must(tokenizer::Tokenizer::FromJson(
      absl::StrReplaceAll(Must(io::ReadFile(model / "tokenizer.json")),
                          {{"\"Ą\"", "\"ĄĄ\""}}),
      Must(io::ReadFile(model / "tokenizer_config.json"))));
  Write("rows.jsonl", Exchange("q", "a\x04"));
  const LoadedData data = Must(LoadForTraining(
      Must(Config("train_dataset: rows.jsonl")),
      Must(tokenizer::ChatEncoder::Create(lossy, model, {})), options_));
  EXPECT_THAT(data.summary, HasSubstr("no token for them: 1 (rows.jsonl:1)"));
}

TEST_F(LoadTest, RefusesDataWithNoTarget) {
  EXPECT_TRUE(
      Refused(LoadRows(Exchange(std::string(40, '#'), "a"), "cutoff_len: 16"),
              {"no row with a target", "cutoff_len=16", "rows.jsonl:1"}));
  EXPECT_TRUE(Refused(LoadRows(""), {"files with no rows", "rows.jsonl"}));
}

TEST_F(LoadTest, EachRowKeepsItsOwnTools) {
  UseTemplate("chatml-tools");
  const auto row = [](const char* parameters) {
    return absl::StrCat(R"({"prompt":"q","completion":"a","tools":[)",
                        R"({"name":"f","parameters":)", parameters, "}]}\n");
  };
  const std::string first = row(R"({"city":1})");
  const std::string second = row(R"({"y":1,"x":2})");
  const std::string together = Text(Must(LoadRows(first + second)).dataset);
  EXPECT_THAT(together, HasSubstr(R"({"y": 1, "x": 2})"));
  EXPECT_EQ(together, Text(Must(LoadRows(first)).dataset) +
                          Text(Must(LoadRows(second)).dataset));
}

TEST_F(LoadTest, ToolCallsAreTargetsAndTheirResultsAreNot) {
  const std::string rows = Exchange("q", "a") + R"({"messages":[
      {"role":"user","content":"q"},
      {"role":"assistant","tool_calls":[{"name":"one"},{"name":"two"}]},
      {"role":"tool","content":"R1"}, {"role":"tool","content":"R2"},
      {"role":"assistant","content":"done"}]})";
  EXPECT_TRUE(
      Refused(LoadRows(rows), {"rows.jsonl:2", "custom_chat_template"}));
  UseTemplate("chatml-tools");
  EXPECT_THAT(Text(Must(LoadRows(rows)).dataset),
              testing::ContainsRegex("⟦.*one.*two.*⟧.*R1.*R2.*⟦done\\$⟧$"));
  UseTemplate(
      "{% for m in messages %}{% if m.tool_calls %}"
      "{{ raise_exception('No tools here') }}{% endif %}"
      "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
      "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}");
  EXPECT_TRUE(Refused(LoadRows(rows), {"rows.jsonl:2", "No tools here"}));
}

TEST_F(LoadTest, TheFingerprintFollowsContentAndNotNames) {
  const auto fingerprint = [&](std::string_view rows) {
    return Must(LoadRows(rows)).dataset.fingerprint();
  };
  const std::string first = fingerprint(Exchange("q", "a"));
  Write("other.csv", "completion,prompt\na,q\n");
  EXPECT_EQ(Must(Load("train_dataset: other.csv")).dataset.fingerprint(),
            first);
  EXPECT_NE(fingerprint(Exchange("q", "b")), first);
  UseTemplate(
      "{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content "
      "}}<|im_end|>"
      "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant:{% "
      "endif %}");
  EXPECT_NE(fingerprint(Exchange("q", "a")), first);
}

TEST_F(LoadTest, ThreadsChangeNeitherTheRowsNorTheFirstError) {
  const std::string rows = NumberedRows(2000);
  const LoadedData alone = Must(LoadRows(rows));
  options_.threads = 3;
  const LoadedData shared = Must(LoadRows(rows));
  EXPECT_EQ(shared.dataset.fingerprint(), alone.dataset.fingerprint());
  EXPECT_EQ(Lines(shared.dataset), Lines(alone.dataset));
  EXPECT_EQ(shared.summary, alone.summary);
  EXPECT_TRUE(
      Refused(LoadRows(rows + "{}\n" + rows + "{}\n7"), {"rows.jsonl:2001:"}));
}

TEST_F(LoadTest, NamesTheRowWhereAFileIsOneLine) {
  EXPECT_TRUE(Refused(LoadRows(R"([{"text":"a"},{"text":"b"},{"text":[]}])"),
                      {"rows.jsonl:1", "row 3 of the file"}));
}

TEST_F(LoadTest, APairIsDroppedIfEitherSideLosesItsTargets) {
  options_.kind = RowKind::kPairs;
  const auto side = [](const std::string& request) {
    return Json::array({{{"role", "user"}, {"content", request}},
                        {{"role", "assistant"}, {"content", "a"}}});
  };
  const Json lopsided = {{"chosen", side("q")},
                         {"rejected", side(std::string(60, '#'))}};
  const LoadedData data = Must(LoadRows(
      lopsided.dump() + R"({"prompt":"q","chosen":"a","rejected":"b"})",
      "cutoff_len: 40"));
  EXPECT_EQ(Text(data.dataset), "^userq$^assistant⟦a$⟧^userq$^assistant⟦b$⟧");
  EXPECT_THAT(data.summary, HasSubstr("1 pair,"));
  EXPECT_THAT(data.summary, HasSubstr("no target within cutoff_len=40: 1"));
  EXPECT_THAT(Print(data.dataset, {}), HasSubstr(R"("id":"2:rejected")"));
}

TEST_F(LoadTest, RefusesRowsOfTheOtherKind) {
  const std::string pair = R"({"prompt":"q","chosen":"a","rejected":"b"})";
  EXPECT_TRUE(Refused(LoadRows(pair), {"rows.jsonl:1", "`dpo` or"}));
  options_.kind = RowKind::kAsFirstRow;
  EXPECT_TRUE(Refused(LoadRows(pair + "\n" + Exchange("q", "a")),
                      {"rows.jsonl:2", "not a pair"}));
}

TEST_F(LoadTest, SizeAndWeightRepeatNoRowBeforeAllWereUsed) {
  Write("rows.jsonl", NumberedRows(10));
  const struct {
    const char* keys;
    int64_t rows;
  } kCases[] = {{"weight: 1.0", 10}, {"size: 4", 4},
                {"weight: 0.35", 3}, {"size: 25", 25},
                {"weight: 2", 20},   {"size: 4, weight: 3", 12}};
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.keys);
    Write("mix.yaml", absl::StrCat("a: {path: rows.jsonl, ", c.keys, "}"));
    const Dataset dataset = Must(Load("train_dataset: mix.yaml")).dataset;
    ASSERT_EQ(dataset.rows(), c.rows);
    std::set<int64_t> seen;
    for (const int64_t row : dataset.ShuffledRows(RandomKey(1))) {
      EXPECT_TRUE(seen.insert(dataset.origin(row).line).second);
      if (seen.size() == 10) seen.clear();
    }
  }
}

TEST_F(LoadTest, JoinsListsAndYamlEntriesInOrder) {
  Write("sets/a.csv", "q,a\n1,2\n");
  Write("sets/mix.yaml",
        "a: {path: a.csv, columns: {prompt: q, completion: a}}");
  Write("b.txt", "xy");
  EXPECT_EQ(Text(Must(Load("train_dataset: [b.txt, sets/mix.yaml]")).dataset),
            "x⟦y$⟧^user1$^assistant⟦2$⟧");
}

TEST_F(LoadTest, ATildeIsTheHomeFolder) {
  Write("home/a.txt", "xy");
  Write("home/mix.yaml", "a: {path: ~/a.txt}");
  setenv("HOME", (fs::current_path() / "home").c_str(), 1);
  EXPECT_EQ(Text(Must(Load("train_dataset: ~/mix.yaml")).dataset), "x⟦y$⟧");
}

TEST_F(LoadTest, RefusesBadSourcesByName) {
  Write("rows.jsonl", Exchange("q", "a"));
  const struct {
    const char* entry;
    const char* cause;
  } kCases[] = {
      {"{path: row.jsonl}", "Did you mean 'rows.jsonl'"},
      {"{path: no/such}", "no/such is not a local file or folder"},
      {"{path: rows.jsonl, wieght: 2}", "wieght"},
      {"{path: rows.jsonl, streaming: true}", "streaming"},
      {"{path: rows.jsonl, converter: alpacca}", "'alpaca'"},
      {"{path: rows.jsonl, size: 0}", "leave no row"},
      {"{path: rows.jsonl, weight: 1e12}", "more than"},
      {"{path: rows.jsonl, columns: {system: sys}}", "'sys'"},
  };
  for (const auto& c : kCases) {
    Write("mix.yaml", absl::StrCat("a: ", c.entry));
    EXPECT_TRUE(Refused(Load("train_dataset: mix.yaml"), {c.cause}));
  }
  EXPECT_TRUE(Refused(Load("{}"), {"train_dataset is not set"}));
}

TEST_F(LoadTest, EvalSizeHoldsOutASeededShareWithItsCopies) {
  const LoadedData data = Must(LoadRows(NumberedRows(20), "eval_size: 0.25"));
  const Numbers held = Lines(data.eval.value());
  std::set<int64_t> all(held.begin(), held.end());
  for (const int64_t line : Lines(data.dataset)) all.insert(line);
  EXPECT_EQ(held.size(), 5);
  EXPECT_EQ(data.dataset.rows(), 15);
  EXPECT_EQ(all.size(), 20);

  const DataConfig by_count =
      Must(Config("{train_dataset: rows.jsonl, eval_size: 5}"));
  EXPECT_EQ(
      Lines(Must(LoadForEvaluation(by_count, encoder_, options_)).dataset),
      held);

  const Numbers twice =
      Lines(Must(LoadRows(NumberedRows(20) + NumberedRows(20), "eval_size: 9"))
                .eval.value());
  ASSERT_EQ(twice.size(), 10);
  for (int i = 0; i < 5; ++i) EXPECT_EQ(twice[i] + 20, twice[i + 5]);

  options_.seed = 1;
  EXPECT_NE(
      Lines(Must(LoadRows(NumberedRows(20), "eval_size: 5")).eval.value()),
      held);
  EXPECT_TRUE(
      Refused(LoadRows(NumberedRows(3), "eval_size: 3"), {"none of the 3"}));
  EXPECT_TRUE(Refused(Config("eval_size: 1.5"), {"eval_size"}));
  EXPECT_TRUE(Refused(Config("{eval_size: 2, eval_dataset: a}"), {"both"}));
}

TEST_F(LoadTest, LoadsAHubDataSetByNameAndThenFromTheCache) {
  io::FakeHub hub;
  hub.Publish("datasets/acme/chats", {{"train.jsonl", NumberedRows(3)},
                                      {"test.jsonl", NumberedRows(2)}});
  options_.hub = hub.settings();
  EXPECT_TRUE(Refused(Load("train_dataset: acme/other"), {"acme/other"}));
  for (int run = 0; run < 2; ++run) {
    const LoadedData data =
        Must(Load("{train_dataset: acme/chats, eval_dataset: acme/chats}"));
    EXPECT_EQ(data.dataset.rows(), 3);
    EXPECT_EQ(data.eval.value().rows(), 2);
    if (run == 0) hub.Stop();
  }
}

TEST_F(LoadTest, PrintsLabelsAlignedWithIds) {
  const Json line =
      Json::parse(Print(Must(LoadRows(R"({"text":"xy"})")).dataset, {}));
  const int32_t x = tokenizer_.TokenToId("x").value();
  const int32_t y = tokenizer_.TokenToId("y").value();
  const int32_t end = tokenizer_.eos_id().value();
  EXPECT_EQ(line["step"], 1);
  EXPECT_EQ(line["rows"][0]["input_ids"], Json({x, y, end}));
  EXPECT_EQ(line["rows"][0]["labels"], Json({kNoTarget, y, end}));
}

TEST_F(LoadTest, RanksShareOutEachEpoch) {
  const Dataset dataset = Must(LoadRows(NumberedRows(12))).dataset;
  std::multiset<std::string> ids[2];
  for (int rank = 0; rank < 3; ++rank) {
    std::istringstream lines(
        Print(dataset, {.rank = rank, .world_size = 3},
              {.global_batch_size = 3, .num_train_epochs = 2}));
    for (std::string line; std::getline(lines, line);) {
      const Json batch = Json::parse(line);
      EXPECT_EQ(batch["rank"], rank);
      ids[batch["step"] > 4 ? 1 : 0].insert(
          batch["rows"][0]["id"].get<std::string>());
    }
  }
  for (const auto& epoch : ids) {
    EXPECT_EQ(epoch.size(), 12);
    EXPECT_EQ(std::ranges::adjacent_find(epoch), epoch.end());
  }
}

}  // namespace
}  // namespace temper::data
