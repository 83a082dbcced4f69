#include "tokenizer/probe_main.h"

#include <iostream>

#include "nlohmann/json.hpp"

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "Usage: " << argv[0] << " FOLDER REQUEST.json\n";
    return 2;
  }
  absl::StatusOr<temper::io::Json> result = temper::io::ReadJsonFile(argv[2]);
  if (result.ok()) result = temper::tokenizer::Probe(argv[1], *result);
  if (result.ok()) {
    std::cout << temper::io::DumpJson(*result) << '\n';
  } else {
    std::cerr << result.status().message() << '\n';
  }
  return temper::ExitCode(result.status());
}
