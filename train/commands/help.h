// What the trainer says about itself.

#ifndef TEMPER_TRAIN_COMMANDS_HELP_H_
#define TEMPER_TRAIN_COMMANDS_HELP_H_

#include <string>
#include <string_view>
#include <vector>

namespace temper::train {

// Returns the commands' names, aliases too.
std::vector<std::string> CommandNames();

// Returns the help for one of them, or the overview for "".
std::string Help(std::string_view command);

// Returns the families, plugins and keys as "text", as the manual's "markdown"
// page, or as a JSON "schema" of config files.
std::string Reference(std::string_view format);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_COMMANDS_HELP_H_
