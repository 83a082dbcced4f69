// The libraries' headers that most sources include, parsed once for clang-tidy.
// The build does not use this file.

#ifndef TEMPER_TOOLS_CLANG_PRECOMPILED_H_
#define TEMPER_TOOLS_CLANG_PRECOMPILED_H_

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "nlohmann/json.hpp"

#ifdef WITH_GTEST
#include "gmock/gmock.h"
#endif

#ifdef WITH_TORCH
#include "ATen/core/Tensor.h"
#endif

#endif  // TEMPER_TOOLS_CLANG_PRECOMPILED_H_
