#include "io/safetensors.h"

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "base/random.h"
#include "base/testing.h"
#include "io/faults.h"

namespace temper::io {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::SizeIs;

std::string Framed(std::string_view header, std::string_view data) {
  const uint64_t size = header.size();
  return absl::StrCat(std::string_view(reinterpret_cast<const char*>(&size), 8),
                      header, data);
}

absl::StatusOr<TensorFiles> OpenBytes(std::string_view bytes) {
  return TensorFiles::Open(WriteTestFile(ScratchDir() / "w.st", bytes));
}

// What safetensors.numpy.save gives for these tensors and metadata.
std::string ReferenceFile() {
  return Framed(R"({"__metadata__":{"format":"pt"},)"
                R"("w":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]},)"
                R"("b":{"dtype":"U8","shape":[3],"data_offsets":[8,11]}}    )",
                "abcdefghxyz");
}

TEST(SafetensorsTest, WritesTheBytesThatTheReferenceDoes) {
  const fs::path path = ScratchDir() / "w.st";
  TensorWriter writer = Must(TensorWriter::Create(
      path, {{"b", Dtype::kU8, {3}}, {"w", Dtype::kF32, {1, 2}}}));
  ASSERT_OK(writer.Write("w", "abc"));
  ASSERT_OK(writer.Write("b", "xyz"));
  EXPECT_FALSE(writer.Write("b", "!").ok());
  EXPECT_FALSE(writer.Write("other", "").ok());
  EXPECT_FALSE(writer.Commit().ok());
  EXPECT_FALSE(IsFile(path));
  ASSERT_OK(writer.Write("w", "defgh"));
  ASSERT_OK(writer.Commit());
  EXPECT_EQ(Must(ReadFile(path)), ReferenceFile());
}

TEST(SafetensorsTest, ATensorOutlivesItsFiles) {
  const StoredTensor tensor = Must(Must(OpenBytes(ReferenceFile())).Get("w"));
  tensor.ReleasePages();
  EXPECT_EQ(tensor.bytes, "abcdefgh");
  EXPECT_TRUE(Refused(Must(OpenBytes(ReferenceFile())).Get("v"),
                      {"w.st", "no tensor 'v'"}));
}

struct Model {
  std::vector<TensorSpec> specs;
  std::map<std::string, std::string> bytes;
};

Model RandomModel(Random& random) {
  Model model;
  for (int64_t left = 1 + random.Below(8); left > 0; --left) {
    TensorSpec spec = {absl::StrCat("layer \"é\".", left),
                       static_cast<Dtype>(random.Below(22))};
    for (int64_t rank = random.Below(3); rank > 0; --rank) {
      spec.shape.push_back(random.Below(5));
    }
    if (DtypeBits(spec.dtype) < 8) spec.shape.push_back(4);
    std::string& bytes = model.bytes[spec.name];
    bytes.resize(Must(TensorBytes(spec.dtype, spec.shape)));
    for (char& byte : bytes) byte = static_cast<char>(random.Bits());
    model.specs.push_back(spec);
  }
  return model;
}

absl::Status Save(const Model& model, const fs::path& folder, int shard_bytes) {
  ABSL_ASSIGN_OR_RETURN(
      TensorWriter writer,
      TensorWriter::CreateSharded(folder, model.specs, shard_bytes));
  for (const auto& [name, bytes] : model.bytes) {
    ABSL_RETURN_IF_ERROR(writer.Write(name, bytes));
  }
  return writer.Commit();
}

TEST(SafetensorsTest, RandomModelsRoundTripAndReplaceEachOther) {
  Random random{RandomKey(1)};
  const fs::path folder = ScratchDir();
  for (int round = 0; round < 40; ++round) {
    const Model model = RandomModel(random);
    ASSERT_OK(Save(model, folder, round % 2 == 0 ? 40 : 10000));
    const TensorFiles files = Must(TensorFiles::Open(folder));
    ASSERT_THAT(files.tensors(), SizeIs(model.specs.size()));
    EXPECT_EQ(files.metadata().at("format"), "pt");
    for (const TensorSpec& spec : model.specs) {
      const StoredTensor tensor = Must(files.Get(spec.name));
      EXPECT_EQ(tensor.dtype, spec.dtype);
      EXPECT_EQ(tensor.shape, spec.shape);
      EXPECT_EQ(tensor.bytes, model.bytes.at(spec.name));
      const auto address = reinterpret_cast<uintptr_t>(tensor.bytes.data());
      EXPECT_EQ(address % ((DtypeBits(spec.dtype) + 7) / 8), 0);
    }
    const auto shards = ReadShardNames(folder / kWeightsIndexFile);
    EXPECT_THAT(Must(ListFolder(folder)),
                SizeIs(shards.ok() ? shards->size() + 1 : 1));
  }
}

TEST(SafetensorsTest, AFailedSaveNeverLoadsAsAMixOfOldAndNewShards) {
  const std::vector<TensorSpec> specs = {{"a", Dtype::kU8, {1}},
                                         {"b", Dtype::kU8, {1}}};
  const fs::path folder = ScratchDir();
  bool saved = false;
  for (int call = 0; !saved; ++call) {
    ASSERT_OK(Save({specs, {{"a", "0"}, {"b", "0"}}}, folder, 1));
    const Fault fault({.after_calls = call, .error = ENOSPC});
    saved = Save({specs, {{"a", "1"}, {"b", "1"}}}, folder, 1).ok();
    if (const auto files = TensorFiles::Open(folder); files.ok()) {
      EXPECT_EQ(files->Find("a")->bytes, files->Find("b")->bytes);
    }
  }
  EXPECT_EQ(Must(TensorFiles::Open(folder)).Find("a")->bytes, "1");
}

TEST(SafetensorsTest, RefusesWhatTheFormatForbids) {
  const auto tensor = [](const char* name, const char* dtype, const char* shape,
                         const char* offsets) {
    return absl::StrFormat(
        R"("%s":{"dtype":"%s","shape":[%s],"data_offsets":[%s]})", name, dtype,
        shape, offsets);
  };
  const std::string first = tensor("a", "U8", "2", "0,2") + ",";
  const std::pair<std::string, const char*> entries[] = {
      {tensor("a", "F33", "1", "0,4"), "tensor 'a': unknown dtype 'F33'"},
      {tensor("a", "F32", "2", "0,4"), "need 8 bytes"},
      {tensor("a", "F32", "-1,-1", "0,4"), "negative"},
      {tensor("a", "U8", "4294967296,4294967296", "0,0"), "too large"},
      {tensor("a", "F4", "7", "0,4"), "not whole bytes"},
      {tensor("a", "U8", "4", "4,0"), "in that order"},
      {tensor("a", "U8", "4", "0"), "a begin and an end"},
      {tensor("a", "U8", "8", "0,8"), "cut short"},
      {first + tensor("b", "U8", "3", "1,4"), "overlaps"},
      {first + tensor("b", "U8", "1", "3,4"), "gap"},
      {first + R"("__metadata__":{})", "2 bytes follow"},
      {R"("__metadata__":{"k":1})", "must be text"},
      {R"("a":7)", "'dtype' is missing"},
  };
  for (const auto& [entry, cause] : entries) {
    EXPECT_TRUE(
        Refused(OpenBytes(Framed("{" + entry + "}", "1234")), {"w.st", cause}));
  }
  EXPECT_TRUE(Refused(OpenBytes(Framed("[]", "")), {"JSON object"}));
  EXPECT_TRUE(Refused(OpenBytes("<!DOCTYPE html>"), {"not a safetensors"}));
  EXPECT_TRUE(Refused(OpenBytes("version https://git-lfs"), {"git lfs pull"}));
}

TEST(SafetensorsTest, ACutFileIsRefusedAndADamagedOneStaysInBounds) {
  const std::string sound = ReferenceFile();
  Random random{RandomKey(2)};
  for (size_t at = 0; at < sound.size(); ++at) {
    EXPECT_TRUE(Refused(OpenBytes(sound.substr(0, at)), {"cut short"}));
    std::string damaged = sound;
    damaged[at] = "0129-,\"\xff"[random.Below(8)];
    const absl::StatusOr<TensorFiles> files = OpenBytes(damaged);
    EXPECT_NE(ExitCode(files.status()), 1) << files.status();
    if (!files.ok()) continue;
    for (const auto& [name, tensor] : files->tensors()) {
      EXPECT_LE(tensor.bytes.end(), tensor.file->bytes().end());
      EXPECT_EQ(tensor.bytes.size(),
                Must(TensorBytes(tensor.dtype, tensor.shape)));
    }
  }
}

TEST(SafetensorsTest, AnIndexNamesOnlyMatchingFilesInItsFolder) {
  const fs::path outside = WriteTestFile(ScratchDir() / "s1", ReferenceFile());
  const fs::path folder = outside.parent_path() / "model";
  WriteTestFile(folder / "s1", ReferenceFile());
  WriteTestFile(folder / "s2", ReferenceFile());
  const auto open = [&](const std::string& map) {
    WriteTestFile(folder / kWeightsIndexFile,
                  R"({"weight_map":{)" + map + "}}");
    return TensorFiles::Open(folder);
  };
  EXPECT_OK(open(R"("w":"s1","b":"s1")"));
  EXPECT_THAT(Must(ReadShardNames(folder / kWeightsIndexFile)),
              ElementsAre("s1"));
  for (const std::string shard :
       {"../s1", outside.c_str(), "..", "", "s1\\u0000x"}) {
    EXPECT_TRUE(Refused(open(R"("w":")" + shard + '"'), {"same folder"}));
  }
  EXPECT_TRUE(Refused(open(R"("w":"s3")"), {"s3", "no such file"}));
  EXPECT_TRUE(Refused(open(R"("v":"s1")"), {"'v' in s1, which lacks it"}));
  EXPECT_TRUE(Refused(open(R"("w":"s1","b":"s2")"), {"another shard"}));
}

TEST(SafetensorsTest, ExplainsAFolderWithoutWeights) {
  const fs::path folder = ScratchDir();
  EXPECT_TRUE(absl::IsNotFound(TensorFiles::Open(folder).status()));
  WriteTestFile(folder / "pytorch_model.bin", "");
  EXPECT_TRUE(
      Refused(TensorFiles::Open(folder), {"pickle", "save_pretrained"}));
}

}  // namespace
}  // namespace temper::io
