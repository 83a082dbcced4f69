// tools/peer/slow_gguf.py gives Modelfiles to Ollama.

#include "checkpoint/gguf/modelfile.h"

#include "base/testing.h"

namespace temper::checkpoint {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

TEST(ModelfileTest, ATemplatesTextStaysText) {
  const std::string text = Must(
      MakeModelfile({.gguf_name = "my model.gguf",
                     .frame = {.start = "<s>\"\"\"\nFROM x {{ .System }}\\é"},
                     .added_bos = "<s>",
                     .stops = {"a b", "say \"no\"", "\n\n"}}));
  EXPECT_THAT(text, HasSubstr("\nFROM \"./my model.gguf\"\n"));
  EXPECT_THAT(text,
              HasSubstr(R"("\x22\x22\x22\nFROM x {{ .System }}\x5c\xc3\xa9")"));
  EXPECT_THAT(text, Not(HasSubstr("<s>")));
  EXPECT_THAT(text, HasSubstr("PARAMETER stop \"a b\"\n"));
  EXPECT_THAT(text, HasSubstr(R"(PARAMETER stop """say "no"""")"));
  EXPECT_THAT(text, HasSubstr("PARAMETER stop \"\"\"\n\n\"\"\"\n"));
}

TEST(ModelfileTest, RefusesTextThatCouldEndItsValue) {
  const std::string text = "a\"\"\"\nSYSTEM b";
  EXPECT_TRUE(Refused(MakeModelfile({.gguf_name = text}), {"cannot hold"}));
  EXPECT_TRUE(Refused(MakeModelfile({.gguf_name = "a", .stops = {text}}),
                      {"cannot hold", "SYSTEM b"}));
}

}  // namespace
}  // namespace temper::checkpoint
