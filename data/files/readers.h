// The reader of each format. Other packages use records.h.

#ifndef TEMPER_DATA_FILES_READERS_H_
#define TEMPER_DATA_FILES_READERS_H_

#include <filesystem>

#include "base/status.h"
#include "data/files/records.h"

namespace temper::data {

// One list of objects, or objects one after another as in JSON Lines.
absl::Status ReadJsonRecords(const std::filesystem::path& path,
                             const RecordSink& sink);

// A table with a header. Its separator is detected; `usual_separator` wins a
// tie.
absl::Status ReadCsvRecords(const std::filesystem::path& path,
                            char usual_separator, const RecordSink& sink);

}  // namespace temper::data

#endif  // TEMPER_DATA_FILES_READERS_H_
