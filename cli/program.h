// The program's name and version.

#ifndef TEMPER_CLI_PROGRAM_H_
#define TEMPER_CLI_PROGRAM_H_

#include <string>
#include <string_view>

namespace temper::cli {

inline constexpr std::string_view kVersion = "0.2.0";

// Returns what the user typed to start it, such as "temper".
std::string ProgramName();

// Returns `word` quoted for a shell, if it needs that.
std::string ShellWord(std::string_view word);

}  // namespace temper::cli

#endif  // TEMPER_CLI_PROGRAM_H_
