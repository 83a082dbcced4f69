// Runs the ranks of a job as threads of a test.

#ifndef TEMPER_DISTRIBUTED_TESTING_H_
#define TEMPER_DISTRIBUTED_TESTING_H_

#include "absl/functional/function_ref.h"
#include "distributed/job.h"  // IWYU pragma: export

namespace temper::distributed {

// Calls `body` on `ranks` threads at once, each with its own rank of a real job
// on loopback, and finishes the job. If the job fails, the test program ends.
void RunRanks(int ranks, absl::FunctionRef<void(Job&)> body);

}  // namespace temper::distributed

#endif  // TEMPER_DISTRIBUTED_TESTING_H_
