// Runs the examples and the README's commands, on a tiny model.

#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/testing.h"
#include "cli/tests/trainer_testing.h"
#include "io/file.h"

namespace temper {
namespace {

namespace fs = std::filesystem;

// Splits at spaces outside double quotes, up to a redirection or a comment.
Words SplitCommand(std::string_view line) {
  Words words(1);
  bool quoted = false;
  for (const char c : line) {
    if (!quoted && (c == '>' || c == '#')) break;
    if (c == '"') {
      quoted = !quoted;
    } else if (c == ' ' && !quoted) {
      words.emplace_back();
    } else {
      words.back() += c;
    }
  }
  std::erase(words, "");
  return words;
}

// Runs each line of `file` that starts with `prefix`, and returns how many.
int RunCommands(const fs::path& file, std::string_view prefix) {
  const Workbench bench;
  fs::create_directory_symlink(fs::absolute("examples"),
                               bench.Path("examples"));
  int count = 0;
  const std::string text = Must(io::ReadFile(file));
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    if (!absl::ConsumePrefix(&line, prefix)) continue;
    Words words = SplitCommand(line);
    if (words[0] != "report") words.push_back("model=" + Fixture("qwen3"));
    if (words[0] == "distill")
      words.push_back("teacher_model=" + Fixture("llama"));
    const Outcome outcome = bench.RunBare(words);
    EXPECT_TRUE(Exited(outcome, 0)) << file << ": " << line;
    if (const size_t at = line.find("> "); at != std::string_view::npos) {
      bench.Write(line.substr(at + 2), outcome.out);
    }
    ++count;
  }
  return count;
}

TEST(ExamplesTest, EachTextExampleRunsAsItsFirstLineSays) {
  int count = 0;
  for (const auto& entry : fs::directory_iterator("examples")) {
    const fs::path& path = entry.path();
    if (path.extension() != ".yaml" ||
        absl::StrContains(path.string(), "whisper"))
      continue;
    EXPECT_EQ(RunCommands(path, "# temper "), 1) << path;
    ++count;
  }
  EXPECT_GE(count, 5);
}

TEST(ExamplesTest, TheReadmesCommandsRunInOrder) {
  EXPECT_GE(RunCommands("README.md", "temper "), 5);
}

}  // namespace
}  // namespace temper
