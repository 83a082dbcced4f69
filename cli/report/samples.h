// The report's tables of sample answers.

#ifndef TEMPER_CLI_REPORT_SAMPLES_H_
#define TEMPER_CLI_REPORT_SAMPLES_H_

#include <string>
#include <vector>

#include "cli/report/run.h"

namespace temper::cli {

// For each run that has them: answers to held-out prompts at the first
// evaluation and at the result's, and the first and the latest that it trained
// on.
std::string RenderSamples(const std::vector<Run>& runs);

}  // namespace temper::cli

#endif  // TEMPER_CLI_REPORT_SAMPLES_H_
