// `report`: writes a page of plots.

#include "cli/report/report.h"

#include <filesystem>

#include "cli/commands/commands.h"

namespace temper::cli {

absl::StatusOr<std::string> ReportCommand(absl::Span<const std::string> words) {
  std::vector<std::filesystem::path> folders;
  XAxis axis = XAxis::kSteps;
  for (const std::string& word : words) {
    if (word == "x_axis=tokens" || word == "x_axis=time") {
      axis = word == "x_axis=time" ? XAxis::kTime : XAxis::kTokens;
    } else if (!word.starts_with("x_axis=")) {
      folders.emplace_back(word);
    } else if (word != "x_axis=steps") {
      return Refuse("x_axis: expected steps, tokens or time, but found '%s'.",
                    word);
    }
  }
  if (folders.empty())
    return Refuse("report needs the folder of a run, or several.");
  return RenderReport(folders, axis);
}

}  // namespace temper::cli
