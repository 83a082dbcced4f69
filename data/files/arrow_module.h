// The one function of the shared object that holds all use of Apache Arrow.
// Arrow brings 130 libraries and 40 ms of start-up, so that object is loaded
// only when a Parquet or Arrow file is met.

#ifndef TEMPER_DATA_FILES_ARROW_MODULE_H_
#define TEMPER_DATA_FILES_ARROW_MODULE_H_

#include <functional>
#include <string>

namespace temper::data {

// Looked for among the program's runfiles, and then where its other shared
// libraries are.
inline constexpr char kArrowModuleFile[] = "libtemper_arrow.so";
inline constexpr char kArrowModuleEntry[] = "TemperReadArrow";

// Hands each row to `add` as a JSON object, until `add` returns false. Null
// fields are left out at every depth, because Arrow fills in those that only
// other rows have. Sets `error` if the file cannot be read.
extern "C" void TemperReadArrow(const std::string& path, bool parquet,
                                const std::function<bool(std::string)>& add,
                                std::string& error);

}  // namespace temper::data

#endif  // TEMPER_DATA_FILES_ARROW_MODULE_H_
