#include "cli/help.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "cli/program.h"
#include "cli/settings.h"
#include "registry/reference.h"

namespace temper::cli {

std::string Overview() {
  std::string text = absl::StrCat(
      "Temper fine-tunes Hugging Face models.\n\nUsage: ", ProgramName(),
      " COMMAND [CONFIG.yaml] [key=value ...]\n\n");
  for (const Command& command : Commands()) {
    absl::StrAppendFormat(&text, "  %-10s%s\n", command.name, command.summary);
  }
  return text +
         "\nWith no command, it fine-tunes a small model on a bundled "
         "example.\n"
         "COMMAND --help shows an example, and --version the version.\n";
}

std::string Help(const Command& command) {
  std::string text = absl::StrCat(command.summary, "\n\n", command.details,
                                  "\n\nExample:\n  ", ProgramName(), " ",
                                  command.name, " ", command.example, "\n");
  const std::vector<registry::FieldInfo> all = ConfigKeys();
  std::vector<registry::FieldInfo> keys;
  for (const std::string_view key : absl::StrSplit(command.keys, ' ')) {
    std::ranges::copy_if(
        all, std::back_inserter(keys),
        [&](const registry::FieldInfo& info) { return info.name == key; });
  }
  if (keys.empty()) return text;
  return absl::StrCat(text, "\nMain keys (`plugins` lists all):\n",
                      registry::KeysText(keys));
}

}  // namespace temper::cli
