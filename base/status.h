// How failures are reported. Bad input is a refusal: a status that names the
// file, the line or key, what was found and what to do. CHECK is for our bugs.

#ifndef TEMPER_BASE_STATUS_H_
#define TEMPER_BASE_STATUS_H_

#include <string_view>

#include "absl/status/status.h"         // IWYU pragma: export
#include "absl/status/status_macros.h"  // IWYU pragma: export
#include "absl/status/statusor.h"       // IWYU pragma: export
#include "absl/strings/str_format.h"

namespace temper {

// Returns a refusal with a printf-style message.
template <typename... Args>
absl::Status Refuse(const absl::FormatSpec<Args...>& format,
                    const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

// Returns `status` with "WHERE: " before its message, or OK unchanged.
absl::Status At(std::string_view where, const absl::Status& status);

// Returns the process exit status for `status`: 0 for OK; 2 for refused input
// (invalid argument, not found, already exists, failed precondition, out of
// range, permission denied, unauthenticated, unimplemented); 75 for a run that
// was stopped and saved (cancelled); otherwise 1.
int ExitCode(const absl::Status& status);

}  // namespace temper

#endif  // TEMPER_BASE_STATUS_H_
