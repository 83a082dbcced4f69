#include "cli/line_reader.h"

#include <unistd.h>

#include <clocale>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <memory>

#include "editline/readline.h"

namespace temper::cli {

std::optional<std::string> ReadLine(const char* prompt) {
  if (isatty(STDIN_FILENO) == 0 || isatty(STDERR_FILENO) == 0) {
    std::cerr << prompt;
    std::string line;
    if (!std::getline(std::cin, line)) return std::nullopt;
    return line;
  }
  // Models take UTF-8, and libedit drops what its locale cannot decode.
  std::setlocale(LC_CTYPE, "C.UTF-8");
  rl_outstream = stderr;
  // A tab is text here, and must not complete a file's name.
  rl_inhibit_completion = 1;
  const std::unique_ptr<char, decltype(&std::free)> line(readline(prompt),
                                                         &std::free);
  if (line == nullptr) return std::nullopt;
  if (*line != '\0') add_history(line.get());
  return line.get();
}

}  // namespace temper::cli
