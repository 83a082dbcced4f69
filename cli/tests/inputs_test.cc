// Inputs that tend to train a wrong model in silence, and model folders that
// mean harm.

#include <filesystem>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/testing.h"
#include "cli/tests/trainer_testing.h"
#include "io/fake_hub.h"
#include "io/safetensors.h"

namespace temper {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

std::string Exchange(const std::string& question, const std::string& answer) {
  return json{{"messages",
               {{{"role", "user"}, {"content", question}},
                {{"role", "assistant"}, {"content", answer}}}}}
             .dump() +
         "\n";
}

// Its model is "m", a copy of the fixture "llama". A digit is one token.
class InputsTest : public ::testing::Test {
 protected:
  InputsTest() {
    bench_.Copy(Fixture("llama"), "m");
    bench_.Write("config.yaml", absl::StrReplaceAll(bench_.Read("config.yaml"),
                                                    {{Fixture("llama"), "m"}}));
    bench_.set_prelude("unset TEMPER_FOLLOW_LINKS");
  }

  double Loss(const std::string& rows, const Words& more = {}) {
    bench_.Write("rows.jsonl", rows);
    return bench_.Loss(more + Words{"eval_dataset=rows.jsonl"});
  }

  json ReadJson(const std::string& name) {
    return json::parse(bench_.Read(name));
  }

  io::TensorFiles Weights(const std::string& folder) {
    return Must(io::TensorFiles::Open(bench_.Path(folder)));
  }

  Workbench bench_;
};

TEST_F(InputsTest, RowsOfOneAndNineTargetsWeighOneAndNine) {
  const std::string one = Exchange("q", "");
  const std::string nine = Exchange("q", "12345678");
  const double loss = (Loss(one) + 9 * Loss(nine)) / 10;
  bench_.Write("two.jsonl", one + nine);
  // With so large an epsilon, the update is in proportion to the gradient.
  const Words job = {
      "train_dataset=two.jsonl", "global_batch_size=2", "max_steps=1",
      "optim_config={eps: 1}",   "learning_rate=1",     "max_grad_norm=0"};
  const Words kSplits[] = {
      {}, {"micro_batch_size=1"}, {"micro_batch_size=1", "nproc_per_node=2"}};
  for (const Words& split : kSplits) {
    const std::string folder = absl::StrCat(split.size());
    const json step = bench_.Train(folder, job + split).at(0);
    EXPECT_EQ(step["targets"], 10);
    EXPECT_NEAR(step["lm loss"], loss, 1e-6);
    const io::TensorFiles found = Weights(folder);
    const io::TensorFiles expected = Weights("0");
    for (const auto& [name, tensor] : expected.tensors()) {
      EXPECT_THAT(Floats(found.Find(name)->bytes),
                  ::testing::Pointwise(::testing::FloatNear(1e-5),
                                       Floats(tensor.bytes)))
          << name;
    }
  }
}

TEST_F(InputsTest, ARowCutToNoTargetsIsCountedAndChangesNothing) {
  const std::string cut = Exchange(std::string(40, '7'), "12");
  const std::string good = R"({"text": "1234"})";
  bench_.Write("cut.jsonl", cut);
  bench_.Write("good.jsonl", good);
  bench_.Write("both.jsonl", cut + good);
  const auto train = [&](const std::string& name) {
    return bench_.Run(
        "train", {"cutoff_len=16", "micro_batch_size=1", "output_dir=" + name,
                  "train_dataset=" + name + ".jsonl"});
  };
  EXPECT_TRUE(Exited(train("cut"), 2, {"cut.jsonl:1", "cutoff_len=16"}));
  EXPECT_TRUE(Exited(train("both"), 0, {"dropped", "1 (both.jsonl:1)"}));
  EXPECT_TRUE(Exited(train("good"), 0));
  ExpectSameRun(bench_, "good", "both");
}

TEST_F(InputsTest, PackedDocumentsStayApartOnEveryAttentionPath) {
  const std::string b = R"({"text": "123"})";
  const double b_alone = Loss(b);
  for (const std::string a : {R"({"text": "4567"})", R"({"text": "9090"})"}) {
    const double expected = (4 * Loss(a) + 3 * b_alone) / 7;
    for (const Words& path : {Words{}, Words{"kernel_config=reference"},
                              Words{"nproc_per_node=2", "cp_size=2"}}) {
      EXPECT_NEAR(
          Loss(a + b, path + Words{"batching_strategy=dynamic_padding_free"}),
          expected, 1e-5);
    }
  }
}

TEST_F(InputsTest, TheEndTokenIsATargetEvenIfItIsThePadToken) {
  bench_.Patch("m/tokenizer_config.json", {{"pad_token", "<|im_end|>"}});
  bench_.Patch("m/config.json", {{"pad_token_id", 2}});
  bench_.Write("chats.jsonl", Exchange("q", "1") + Exchange("q", "12345") +
                                  R"({"text": "123"})");
  const Words job = {"micro_batch_size=3", "max_steps=1", "shuffle=false"};
  const json batch = bench_.Run("batches", job).lines().at(0);
  std::vector<std::vector<int>> targets;
  for (const json& row : batch["rows"]) {
    std::erase(targets.emplace_back(row["labels"].get<std::vector<int>>()),
               -100);
  }
  EXPECT_THAT(targets, ElementsAre(ElementsAre(19, 2),
                                   ElementsAre(19, 20, 21, 22, 23, 2),
                                   ElementsAre(20, 21, 2)));
  EXPECT_EQ(bench_.Train("a", job).at(0)["targets"], 11);
}

TEST_F(InputsTest, MergesInEitherSpellingTrainAlikeAndAreExportedAsRead) {
  bench_.Copy("m", "strings");
  json merges;
  const json tokenizer = ReadJson("m/tokenizer.json");
  for (const json& pair : tokenizer["model"]["merges"]) {
    merges.push_back(pair.at(0).get<std::string>() + " " +
                     pair.at(1).get<std::string>());
  }
  bench_.Patch("strings/tokenizer.json", {{"model", {{"merges", merges}}}});
  for (const std::string model : {"m", "strings"}) {
    bench_.Train("from-" + model, {"model=" + model});
    for (const char* file : {"/tokenizer.json", "/tokenizer_config.json"}) {
      EXPECT_TRUE(bench_.Read(model + file) ==
                  bench_.Read("from-" + model + file));
    }
  }
  ExpectSameRun(bench_, "from-m", "from-strings");
}

TEST_F(InputsTest, ARunAfterAChangeEqualsOneThatHasNoPast) {
  const std::tuple<std::string, std::string, std::string> kChanges[] = {
      {"m/tokenizer.json", R"("1":19,"2":20)", R"("1":20,"2":19)"},
      {"m/tokenizer_config.json", "<|im_start|>", "<|im_start|>#"},
      {"chats.jsonl", "Count to", "Go to"}};
  const Words job = {"overwrite_output_dir=true", "max_steps=1"};
  double before = bench_.Train("a", job).at(0)["lm loss"];
  for (const auto& [file, from, to] : kChanges) {
    bench_.Write(file, absl::StrReplaceAll(bench_.Read(file), {{from, to}}));
    const double loss = bench_.Train("a", job).at(0)["lm loss"];
    EXPECT_NE(loss, std::exchange(before, loss)) << file;

    Workbench clean;
    clean.set_prelude("export HOME=$PWD XDG_CACHE_HOME=$PWD TMPDIR=$PWD");
    clean.Copy(bench_.Path("m"), "other");
    clean.Write("other.jsonl", bench_.Read("chats.jsonl"));
    clean.Train("b", job + Words{"model=other", "train_dataset=other.jsonl"});
    ExpectSameRun(bench_, "a", clean.Path("b"));
  }
}

TEST_F(InputsTest, EverySpellingOfRopeComputesAlikeAndIsExportedAsRead) {
  const double loss = bench_.Loss({});
  for (const std::string key : {"type", "rope_type"}) {
    json scaling = ReadJson("m/config.json")["rope_parameters"];
    const json theta = scaling["rope_theta"];
    scaling.erase("rope_theta");
    scaling.erase("rope_type");
    scaling[key] = "llama3";
    bench_.Copy("m", key);
    bench_.Patch(key + "/config.json", {{"rope_parameters", nullptr},
                                        {"rope_scaling", scaling},
                                        {"rope_theta", theta}});
    EXPECT_EQ(bench_.Loss({"model=" + key}), loss);
  }
  for (const std::string model : {"m", "type", "rope_type"}) {
    bench_.Train("from-" + model, {"model=" + model, "max_steps=1"});
    json expected = ReadJson(model + "/config.json");
    expected.update({{"dtype", "float32"}, {"temper_format_version", 1}});
    EXPECT_EQ(ReadJson("from-" + model + "/config.json"), expected);
  }
  bench_.Patch("type/config.json", {{"rope_theta", 10000}});
  EXPECT_NE(bench_.Loss({"model=type"}), loss);
}

TEST_F(InputsTest, HeadDimIsExportedAsGivenOrElseDerived) {
  constexpr char kQuery[] = "model.layers.0.self_attn.q_proj.weight";
  bench_.Train("given", {"max_steps=1"});
  EXPECT_EQ(ReadJson("given/config.json")["head_dim"], 16);
  EXPECT_THAT(Weights("given").Find(kQuery)->shape, ElementsAre(64, 48));
  bench_.Patch("m/config.json", {{"head_dim", nullptr}});
  bench_.Train("derived", {"max_steps=1", "init_config=random"});
  EXPECT_THAT(Weights("derived").Find(kQuery)->shape, ElementsAre(48, 48));
}

TEST_F(InputsTest, ATiedModelMayStoreItsMatrixAsTheHead) {
  bench_.Copy(Fixture("llama_tied"), "tied");
  const double loss = bench_.Loss({"model=tied"});
  // Spaces keep the length of the header.
  bench_.Write("tied/model.safetensors",
               absl::StrReplaceAll(bench_.Read("tied/model.safetensors"),
                                   {{R"("model.embed_tokens.weight")",
                                     R"("lm_head.weight"           )"}}));
  ASSERT_NE(Weights("tied").Find("lm_head.weight"), nullptr);
  EXPECT_EQ(bench_.Loss({"model=tied"}), loss);
}

using StrangersModelTest = InputsTest;

TEST_F(StrangersModelTest, NoCodeRunsAndOnlyKnownFilesAreExported) {
  bench_.Write("secret", "key");
  bench_.Write("m/code.py", "open('ran', 'w')");
  fs::create_symlink("../secret", bench_.Path("m/README.md"));
  bench_.Patch("m/config.json", {{"auto_map", {{"AutoModel", "code.Model"}}}});
  bench_.Patch("m/tokenizer_config.json",
               {{"tokenizer_file", "../secret"}, {"vocab_file", "../secret"}});
  bench_.Train("a", {"trust_remote_code=true"});
  EXPECT_FALSE(fs::exists(bench_.Path("ran")));
  EXPECT_TRUE(bench_.Read("a/README.md").starts_with("---\nlibrary_name"));
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(bench_.Path("a"))) {
    names.push_back(entry.path().filename());
  }
  EXPECT_THAT(names, ::testing::UnorderedElementsAre(
                         ".lock", "README.md", "config.json", "finished.json",
                         "generation_config.json", "metrics.jsonl",
                         "model.safetensors", "run.yaml", "tensorboard",
                         "tokenizer.json", "tokenizer_config.json"));

  bench_.Write("m/chat_template.jinja", "{% include '../secret' %}");
  EXPECT_TRUE(Exited(bench_.Run("batches"), 2, {"include"}));
}

TEST_F(StrangersModelTest, NoWayOfNamingAFolderFollowsALinkOutOfIt) {
  bench_.Train("a", {"peft_config=lora", "save_steps=4"});
  bench_.Write("secret", "key");
  fs::create_symlink("../secret", bench_.Path("a/tokenizer.model"));
  fs::rename(bench_.Path("a/checkpoint-4/metrics.jsonl"), bench_.Path("moved"));
  fs::create_symlink("../../moved",
                     bench_.Path("a/checkpoint-4/metrics.jsonl"));
  const Words kUses[] = {
      {"eval", "model=a"},
      {"eval", "output_dir=a"},
      {"eval", "adapter=a/checkpoint-4"},
      {"generate", "lora_paths=a", "prompt=1"},
      {"merge", "adapter=a", "peft_config={name: lora, export_dir: b}"},
      {"train", "peft_config={name: lora, adapter_name_or_path: a}"},
      {"train", "resume_from_checkpoint=a/checkpoint-4"},
      {"train", "resume_from_checkpoint=auto", "output_dir=a"}};
  for (const Words& use : kUses) {
    EXPECT_TRUE(Exited(bench_.Run(use[0], Words(use.begin() + 1, use.end())), 2,
                       {"outside its folder", "TEMPER_FOLLOW_LINKS"}))
        << use[1];
  }
  fs::create_symlink("../secret", bench_.Path("m/vocab.json"));
  EXPECT_TRUE(Exited(bench_.Run("train"), 2, {"m/vocab.json: is a link"}));
}

TEST_F(StrangersModelTest, AnIndexNamesNoFileOutside) {
  fs::rename(bench_.Path("m/model.safetensors"), bench_.Path("outside"));
  for (const std::string& shard :
       {std::string("../outside"), bench_.Path("outside").string()}) {
    bench_.Write("m/model.safetensors.index.json",
                 json{{"weight_map", {{"lm_head.weight", shard}}}}.dump());
    EXPECT_TRUE(Exited(bench_.Run("train"), 2, {"in the same folder"}));
  }
}

TEST_F(InputsTest, TwoRunsShareACacheAndWriteTheTokenNowhere) {
  io::FakeHub hub;
  io::FakeHub::Files files;
  for (const auto& entry : fs::directory_iterator(bench_.Path("m"))) {
    files[entry.path().filename()] = bench_.Read(entry.path().native());
  }
  const std::string commit = hub.Publish("acme/tiny", files);
  bench_.set_prelude(
      "unset HF_HUB_OFFLINE; export HF_TOKEN=hf_secret HF_HUB_CACHE=cache "
      "HF_ENDPOINT=" +
      hub.settings().endpoint);
  const Words job = {"train", "config.yaml", "model=acme/tiny",
                     "peft_config=lora", "save_steps=4"};
  auto first = bench_.Start(job + Words{"output_dir=a"}, "first");
  EXPECT_TRUE(Exited(bench_.RunBare(job + Words{"output_dir=b"}), 0));
  EXPECT_TRUE(Exited(bench_.Wait(first, "first"), 0,
                     {"--model-path acme/tiny --revision " + commit}));
  ExpectSameRun(bench_, "a", "b");
  // The hub's hash of the weights stands for the same content in a folder.
  bench_.Train("c",
               {"peft_config=lora", "resume_from_checkpoint=a/checkpoint-4"});
  EXPECT_EQ(hub.TakeRequests().at(0).headers["authorization"],
            "Bearer hf_secret");
  for (const auto& entry : fs::recursive_directory_iterator(bench_.Path(""))) {
    if (entry.is_directory()) continue;
    EXPECT_THAT(bench_.Read(entry.path().native()), Not(HasSubstr("hf_secret")))
        << entry;
  }
}

}  // namespace
}  // namespace temper
