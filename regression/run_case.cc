// The program behind each test in regression/cases.

#include <filesystem>
#include <string>
#include <system_error>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "io/environment.h"
#include "regression/case.h"
#include "regression/command_line.h"
#include "regression/harness.h"
#include "regression/on_gpus.h"

namespace temper::regression {
namespace {

constexpr char kUsage[] =
    "Usage, under `bazel test`: run_case TRAINER CASE_DIR "
    "[--allow-nondeterministic-algo] [--gpus COUNT]\n";
constexpr char kGpus[] = "--gpus";

absl::StatusOr<bool> RunCase(const Arguments& arguments) {
  const std::string scratch = io::FirstVariable({"TEST_TMPDIR"});
  if (arguments.words.size() != 2 || scratch.empty()) return Refuse(kUsage);
  std::error_code error;
  const std::filesystem::path root = std::filesystem::current_path(error);
  const std::filesystem::path outputs =
      io::FirstVariable({"TEST_UNDECLARED_OUTPUTS_DIR", "TEST_TMPDIR"});
  ABSL_ASSIGN_OR_RETURN(Case test, ReadCase(arguments.words[1]));
  int gpus = 0;
  if (const auto given = arguments.options.find(kGpus);
      given != arguments.options.end()) {
    if (!absl::SimpleAtoi(given->second, &gpus) || gpus < 1)
      return Refuse(kUsage);
    absl::PrintF("Runs left out for want of GPUs: %d\n",
                 MoveToGpus(gpus, test));
  }
  ABSL_ASSIGN_OR_RETURN(
      const Report report,
      TestCase(
          test, {root / arguments.words[0], root, root / scratch},
          {.exact =
               gpus == 0 && !arguments.options.contains(kAllowNondeterministic),
           .enforce_time = io::FirstVariable({"TEMPER_ENFORCE_TIME"}) == "1",
           .actual_file = outputs / kGoldenFile}));
  absl::PrintF("%s", report.ToText());
  return report.passed();
}

}  // namespace
}  // namespace temper::regression

int main(int argc, char** argv) {
  namespace regression = temper::regression;
  return regression::RunProgram(
      argc, argv,
      {.usage = regression::kUsage,
       .switches = {regression::kAllowNondeterministic},
       .valued = {regression::kGpus}},
      regression::RunCase);
}
