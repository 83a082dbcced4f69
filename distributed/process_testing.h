// Runs the ranks of a job as processes beside a test.

#ifndef TEMPER_DISTRIBUTED_PROCESS_TESTING_H_
#define TEMPER_DISTRIBUTED_PROCESS_TESTING_H_

#include <filesystem>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "distributed/placement.h"
#include "regression/child_process.h"

namespace temper::distributed {

// Starts `argv` with `variables` added, in the folder of `log`. Its output and
// its errors go to LOG.out and LOG.err.
regression::ChildProcess StartProcess(const Environment& variables,
                                      const std::vector<std::string>& argv,
                                      const std::filesystem::path& log);

// Returns the variables of node `node` of `nodes`, all on this machine.
Environment NodeVariables(int node, int nodes, int port);

// Returns whether `condition` comes true within a minute.
bool Eventually(absl::FunctionRef<bool()> condition);

}  // namespace temper::distributed

#endif  // TEMPER_DISTRIBUTED_PROCESS_TESTING_H_
