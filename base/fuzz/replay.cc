// The main of a fuzz target without libFuzzer: fails unless the target accepts
// each file named, so that seeds keep up with their format.

#include <fstream>
#include <iterator>
#include <string>

#include "base/fuzz/fuzz.h"

int main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    std::ifstream file(argv[i]);
    CHECK(file) << "cannot read " << argv[i];
    const std::string input(std::istreambuf_iterator<char>(file), {});
    CHECK(temper::Fuzz(input)) << argv[i] << " is refused";
  }
}
