#include "base/fuzz/fuzz.h"

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <string>

#include "absl/strings/str_split.h"

namespace temper {

std::pair<std::string_view, std::string_view> SplitInput(
    std::string_view input) {
  return absl::StrSplit(input, absl::MaxSplits("\n----\n", 1));
}

const std::filesystem::path& FuzzFolder() {
  static const std::filesystem::path* const folder = [] {
    std::string name = std::filesystem::temp_directory_path() / "fuzz-XXXXXX";
    CHECK(mkdtemp(name.data()) != nullptr) << name;
    std::atexit([] { std::filesystem::remove_all(FuzzFolder()); });
    return new std::filesystem::path(name);
  }();
  return *folder;
}

std::filesystem::path WriteFuzzFile(std::string_view name,
                                    std::string_view content) {
  std::filesystem::path path = FuzzFolder() / name;
  CHECK(std::ofstream(path) << content << std::flush) << path;
  return path;
}

}  // namespace temper

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  temper::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
