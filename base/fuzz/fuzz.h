// What every NAME_fuzz.cc needs. See CONTRIBUTING.md for how to run them.

#ifndef TEMPER_BASE_FUZZ_FUZZ_H_
#define TEMPER_BASE_FUZZ_FUZZ_H_

#include <filesystem>
#include <string_view>
#include <utility>

#include "absl/log/check.h"  // IWYU pragma: export

namespace temper {

// Each fuzz target defines this. It must survive any input, and CHECKs what the
// parser promises of those that it accepts. Returns whether it accepted this
// one, as it must every seed.
bool Fuzz(std::string_view input);

// Splits an input of several parts at its first line "----".
std::pair<std::string_view, std::string_view> SplitInput(
    std::string_view input);

// Returns a folder that lasts as long as the process.
const std::filesystem::path& FuzzFolder();

// Writes a file there, and returns its path.
std::filesystem::path WriteFuzzFile(std::string_view name,
                                    std::string_view content);

}  // namespace temper

#endif  // TEMPER_BASE_FUZZ_FUZZ_H_
