// A child process that answers each line of its input with one line of output.

#ifndef TEMPER_INFERENCE_SCORERS_LINE_PROCESS_H_
#define TEMPER_INFERENCE_SCORERS_LINE_PROCESS_H_

#include <sys/types.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "base/status.h"

namespace temper::inference {

class LineProcess {
 public:
  // Looks for `argv[0]` on the PATH. No shell is involved. The child shares
  // this process's standard error.
  static absl::StatusOr<std::unique_ptr<LineProcess>> Start(
      std::vector<std::string> argv);

  LineProcess(pid_t pid, int input, int output)
      : pid_(pid), input_(input), output_(output) {}
  LineProcess(const LineProcess&) = delete;
  LineProcess& operator=(const LineProcess&) = delete;

  // Closes the child's input, gives it a second to end, and then kills it and
  // what it has started.
  ~LineProcess();

  // Neither line has a newline. Fails if the child ends, takes longer than
  // `timeout`, or writes more than one line. Requires that SIGPIPE is ignored.
  absl::StatusOr<std::string> Ask(std::string_view line,
                                  absl::Duration timeout);

 private:
  // Waits for up to a second, and says how the child ended if it has.
  std::string AwaitEnd() const;

  const pid_t pid_;
  const int input_;
  const int output_;
};

}  // namespace temper::inference

#endif  // TEMPER_INFERENCE_SCORERS_LINE_PROCESS_H_
