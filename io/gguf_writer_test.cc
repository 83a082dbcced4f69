#include "io/gguf_writer.h"

#include <cmath>

#include "base/testing.h"
#include "gguf.h"

namespace temper::io {
namespace {

TEST(GgufWriterTest, GgmlReadsWhatWasWritten) {
  const auto path = ScratchDir() / "new" / "a.gguf";
  GgufWriter writer = Must(GgufWriter::Create(
      path, {{"count", int64_t{7}}, {"flags", std::vector<bool>{false, true}}},
      {{"odd", GgufType::kF16, {3}}, {"matrix", GgufType::kF32, {1, 2}}}));
  ASSERT_OK(writer.Append("ab"));
  ASSERT_OK(writer.Append("cdef"));
  ASSERT_OK(writer.Append("12345678"));
  EXPECT_FALSE(IsFile(path));
  const int64_t size = Must(writer.Commit());
  const std::string bytes = Must(ReadFile(path));
  EXPECT_EQ(size, std::ssize(bytes));
  EXPECT_TRUE(IsOwnGguf(path));

  gguf_context* file = gguf_init_from_file(path.c_str(), {.no_alloc = true});
  ASSERT_NE(file, nullptr);
  EXPECT_EQ(gguf_get_val_u32(file, gguf_find_key(file, "count")), 7);
  EXPECT_EQ(gguf_get_arr_n(file, gguf_find_key(file, "flags")), 2);
  const size_t data = gguf_get_data_offset(file);
  EXPECT_EQ(bytes.substr(data, 6), "abcdef");
  EXPECT_EQ(bytes.substr(data + gguf_get_tensor_offset(file, 1), 8),
            "12345678");
  gguf_remove_key(file, "temper.format_version");
  ASSERT_TRUE(gguf_write_to_file(file, path.c_str(), /*only_meta=*/true));
  gguf_free(file);
  EXPECT_FALSE(IsOwnGguf(path));
}

TEST(GgufWriterTest, RefusesWhatItCannotWriteAndLeavesNothing) {
  const auto folder = ScratchDir();
  const auto path = folder / "a.gguf";
  EXPECT_TRUE(
      Refused(GgufWriter::Create(path, {{"text", std::string("a\0b", 3)}}, {}),
              {"text", "zero byte"}));
  EXPECT_TRUE(Refused(GgufWriter::Create(path, {{"id", int64_t{-1}}}, {}),
                      {"id", "-1"}));
  EXPECT_TRUE(
      Refused(GgufWriter::Create(
                  path, {}, {{"huge", GgufType::kF32, {1 << 26, 1 << 26}}}),
              {"a.gguf needs", "free"}));
  EXPECT_TRUE(Must(ListFolder(folder)).empty());
}

TEST(QuantizeTest, TasksGiveTheBytesOfSingleBlocks) {
  std::vector<float> values(size_t{256} * 150);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = std::sin(static_cast<float>(i));
  ThreadPool pool(3);
  for (const GgufType type : {GgufType::kQ80, GgufType::kQ4K, GgufType::kQ6K}) {
    std::string blocks;
    for (size_t i = 0; i < values.size(); i += 256) {
      blocks += Quantize(type, {&values[i], 256}, pool);
    }
    EXPECT_EQ(Quantize(type, values, pool), blocks);
  }
}

}  // namespace
}  // namespace temper::io
