// What `--help` prints.

#ifndef TEMPER_TRAIN_COMMANDS_HELP_H_
#define TEMPER_TRAIN_COMMANDS_HELP_H_

#include <string>

#include "train/commands/command_table.h"

namespace temper::train {

// Lists the commands.
std::string Overview();

// Gives a command's example and its main keys.
std::string Help(const Command& command);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_COMMANDS_HELP_H_
