// Reads what the user types.

#ifndef TEMPER_CLI_LINE_READER_H_
#define TEMPER_CLI_LINE_READER_H_

#include <optional>
#include <string>

namespace temper::cli {

// Shows `prompt` on standard error, and returns a line of standard input, or
// nothing at its end. On a terminal, the line can be edited and earlier ones
// recalled.
std::optional<std::string> ReadLine(const char* prompt);

}  // namespace temper::cli

#endif  // TEMPER_CLI_LINE_READER_H_
