#include "base/testing.h"

#include <cstdlib>
#include <fstream>

#include "absl/strings/match.h"

namespace temper {

::testing::AssertionResult Refused(
    const absl::Status& result, std::initializer_list<std::string_view> parts) {
  if (ExitCode(result) != 2) {
    return ::testing::AssertionFailure() << "not a refusal: " << result;
  }
  for (const std::string_view part : parts) {
    if (!absl::StrContains(result.message(), part)) {
      return ::testing::AssertionFailure()
             << "\"" << part << "\" is missing from: " << result.message();
    }
  }
  return ::testing::AssertionSuccess();
}

std::filesystem::path ScratchDir() {
  std::string path = ::testing::TempDir() + "scratch-XXXXXX";
  CHECK(mkdtemp(path.data()) != nullptr) << path;
  return path;
}

std::filesystem::path WriteTestFile(const std::filesystem::path& path,
                                    std::string_view content) {
  std::filesystem::create_directories(path.parent_path());
  CHECK(std::ofstream(path, std::ios::binary) << content << std::flush) << path;
  return path;
}

}  // namespace temper
