// `export`. tools/peer/check_gguf.py runs its files in llama.cpp.

#include <filesystem>

#include "base/testing.h"
#include "cli/tests/trainer_testing.h"

namespace temper {
namespace {

using ::testing::HasSubstr;

TEST(ExportTest, ARunGivesTheFileOfItsMerge) {
  const Workbench bench;
  bench.Train("run", {"peft_config=lora", "default_system=Be brief."});
  ASSERT_TRUE(Exited(
      bench.RunBare({"merge", "run/run.yaml", "peft_config.export_dir=merged",
                     "peft_config.infer_dtype=float32"}),
      0));
  const Outcome direct =
      bench.RunBare({"export", "run/run.yaml", "gguf=a/m.gguf"});
  ASSERT_TRUE(Exited(direct, 0, {"ollama create NAME -f a/Modelfile"}));
  EXPECT_EQ(direct.lines().at(0)["gguf_type"], "q8_0");
  EXPECT_THAT(bench.Read("a/Modelfile"), HasSubstr("Be brief."));
  ASSERT_TRUE(Exited(
      bench.RunBare({"export", "model=merged", "gguf=b/m.gguf", "threads=2"}),
      0));
  EXPECT_TRUE(bench.Read("a/m.gguf") == bench.Read("b/m.gguf"));
  ASSERT_TRUE(Exited(bench.RunBare({"export", "run/run.yaml", "adapter=none",
                                    "gguf=b/m.gguf"}),
                     0));
  EXPECT_FALSE(bench.Read("a/m.gguf") == bench.Read("b/m.gguf"));
}

TEST(ExportTest, KeepsTheUsersFiles) {
  const Workbench bench;
  bench.Write("theirs.gguf", "GGUF of another program");
  bench.Write("Modelfile", "FROM theirs.gguf");
  EXPECT_TRUE(Exited(bench.Run("export", {"gguf=theirs.gguf"}), 2,
                     {"Temper did not write it", "overwrite_output_dir"}));
  EXPECT_TRUE(
      Exited(bench.Run("export", {"gguf=m.gguf"}), 0, {"m.gguf.Modelfile"}));
  EXPECT_TRUE(Exited(bench.Run("export", {"gguf=m.gguf", "gguf_type=f16"}), 0));
  EXPECT_TRUE(
      Exited(bench.Run("export", {"gguf=m.gguf", "default_system=Other"}), 2,
             {"hold other text"}));
  EXPECT_EQ(bench.Read("theirs.gguf"), "GGUF of another program");
  EXPECT_EQ(bench.Read("Modelfile"), "FROM theirs.gguf");
  EXPECT_TRUE(Exited(
      bench.Run("export", {"gguf=theirs.gguf", "overwrite_output_dir=true"}),
      0));
  EXPECT_THAT(bench.Read("Modelfile"), HasSubstr("FROM ./theirs.gguf\n"));
}

TEST(ExportTest, WarnsIfOllamaCannotFollowTheTemplate) {
  const Workbench bench;
  const std::string numbered =
      "{% for m in messages %}{{ loop.index }}{{ m.role }}{{ m.content }}"
      "<|im_end|>{% endfor %}{% if add_generation_prompt %}"
      "{{ messages | length + 1 }}assistant{% endif %}";
  bench.Write("numbered.jinja", numbered);
  EXPECT_TRUE(
      Exited(bench.Run("export",
                       {"gguf=m.gguf", "custom_chat_template=numbered.jinja"}),
             0, {"in Ollama only a chat's first prompt"}));
}

TEST(ExportTest, RefusesByNameAndWritesNothing) {
  const Workbench bench;
  bench.Train("reward", {"train_dataset=pairs.jsonl", "max_steps=1"}, "rm");
  const auto run = [&](const Words& keys) {
    return bench.Run("export", Words{"gguf=out/m.gguf"} + keys);
  };
  EXPECT_TRUE(Exited(bench.Run("export"), 2, {"gguf=FILE"}));
  EXPECT_TRUE(Exited(bench.Run("export", {"gguf=reward"}), 2, {"Name a file"}));
  EXPECT_TRUE(Exited(run({"gguf_type=q4_0"}), 2, {"q4_k_m"}));
  EXPECT_TRUE(Exited(run({"model=reward"}), 2, {"reward model"}));
  EXPECT_TRUE(
      Exited(run({"model=" + Fixture("mistral")}), 2, {"sliding_window is 7"}));
  EXPECT_TRUE(Exited(run({"model=" + Fixture("lfm2")}), 2,
                     {"no place for model.layers.0.conv.conv.bias"}));
  EXPECT_FALSE(std::filesystem::exists(bench.Path("out")));
}

}  // namespace
}  // namespace temper
