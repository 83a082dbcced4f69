// What every test needs: status assertions and scratch files.

#ifndef TEMPER_BASE_TESTING_H_
#define TEMPER_BASE_TESTING_H_

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "absl/log/check.h"
#include "base/status.h"
#include "gmock/gmock.h"  // IWYU pragma: export
#include "gtest/gtest.h"  // IWYU pragma: export

#define EXPECT_OK(result) \
  EXPECT_EQ(::temper::StatusOf(result), absl::OkStatus())
#define ASSERT_OK(result) \
  ASSERT_EQ(::temper::StatusOf(result), absl::OkStatus())

namespace temper {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Returns the value, or ends the test program with the error.
template <typename T>
T Must(absl::StatusOr<T> result) {
  CHECK_OK(result.status());
  return *std::move(result);
}

// Succeeds if `result` is refused input whose message has all of `parts`:
//
//   EXPECT_TRUE(Refused(ReadRows(path), {"rows.jsonl:3", "unknown role"}));
::testing::AssertionResult Refused(
    const absl::Status& result, std::initializer_list<std::string_view> parts);

template <typename T>
::testing::AssertionResult Refused(
    const absl::StatusOr<T>& result,
    std::initializer_list<std::string_view> parts) {
  return Refused(result.status(), parts);
}

// Returns a new, empty folder.
std::filesystem::path ScratchDir();

// Writes `content` to `path`, making its folders, and returns `path`.
std::filesystem::path WriteTestFile(const std::filesystem::path& path,
                                    std::string_view content);

}  // namespace temper

#endif  // TEMPER_BASE_TESTING_H_
