// The input is a table.

#include "base/fuzz/fuzz.h"
#include "data/files/records.h"
#include "io/json.h"
#include "nlohmann/json.hpp"

namespace temper {

bool Fuzz(std::string_view input) {
  int64_t last_line = 0;
  const data::RecordSink sink = {
      .add =
          [&](const data::Record& record) {
            CHECK_GT(record.line, std::exchange(last_line, record.line));
            CHECK(io::ParseJson(record.json, "row").value().is_object());
            return absl::OkStatus();
          },
      .is_known_column = [](std::string_view name) { return name == "text"; },
      .skipped = [](const std::string&, int64_t line) { CHECK_GT(line, 0); }};
  return data::ReadRecords(WriteFuzzFile("rows.csv", input), sink).ok();
}

}  // namespace temper
