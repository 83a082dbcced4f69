#include "distributed/process_testing.h"

#include <chrono>
#include <thread>

#include "absl/strings/str_cat.h"
#include "base/testing.h"
#include "distributed/socket.h"

namespace temper::distributed {

regression::ChildProcess StartProcess(const Environment& variables,
                                      const std::vector<std::string>& argv,
                                      const std::filesystem::path& log) {
  std::vector<std::string> words = {"/usr/bin/env"};
  for (const auto& [name, value] : variables) {
    words.push_back(absl::StrCat(name, "=", value));
  }
  words.insert(words.end(), argv.begin(), argv.end());
  return Must(regression::ChildProcess::Start(
      {.argv = words,
       .working_dir = log.parent_path(),
       .output = WriteTestFile(log.string() + ".out", ""),
       .errors = WriteTestFile(log.string() + ".err", "")}));
}

Environment NodeVariables(int node, int nodes, int port) {
  return {{"NODE_RANK", absl::StrCat(node)},
          {"NNODES", absl::StrCat(nodes)},
          {"MASTER_ADDR", kLoopback},
          {"MASTER_PORT", absl::StrCat(port)}};
}

bool Eventually(absl::FunctionRef<bool()> condition) {
  for (int attempt = 0; attempt < 3000; ++attempt) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return false;
}

}  // namespace temper::distributed
