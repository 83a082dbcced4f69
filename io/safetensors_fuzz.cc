// The input is a whole file; or a header, the data and perhaps an index.

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "base/fuzz/fuzz.h"
#include "io/safetensors.h"

namespace temper {
namespace {

std::filesystem::path WriteModel(std::string_view input) {
  constexpr std::string_view kShard = "1.safetensors";
  const auto [header, rest] = SplitInput(input);
  if (header.size() == input.size()) return WriteFuzzFile(kShard, input);
  const auto [data, index] = SplitInput(rest);
  const uint64_t size = header.size();
  const std::string_view prefix(reinterpret_cast<const char*>(&size), 8);
  auto shard = WriteFuzzFile(kShard, absl::StrCat(prefix, header, data));
  if (index.empty()) return shard;
  return WriteFuzzFile(io::kWeightsIndexFile, index).parent_path();
}

}  // namespace

bool Fuzz(std::string_view input) {
  const auto files = io::TensorFiles::Open(WriteModel(input));
  if (!files.ok()) return false;
  for (const auto& [name, tensor] : files->tensors()) {
    CHECK_EQ(io::TensorBytes(tensor.dtype, tensor.shape).value(),
             std::ssize(tensor.bytes));
    // The sanitizers do not watch mapped files.
    const std::string_view file = tensor.file->bytes();
    CHECK(tensor.bytes.begin() >= file.begin() &&
          tensor.bytes.end() <= file.end());
  }
  return true;
}

}  // namespace temper
