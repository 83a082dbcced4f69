// The input is the manifest of a checkpoint whose one file logs two steps.

#include "base/fuzz/fuzz.h"
#include "nlohmann/json.hpp"
#include "train/store/manifest.h"

namespace temper {

bool Fuzz(std::string_view input) {
  WriteFuzzFile("metrics.jsonl", "{}\n{}\n");
  WriteFuzzFile(train::kManifestFile, input);
  const auto record =
      train::VerifyCheckpoint(FuzzFolder(), *distributed::MakeSoloGroup());
  if (!record.ok()) return false;
  CHECK_OK(train::RunRecord::FromJson(record->ToJson())
               .value()
               .CheckContinues(*record));
  train::RunRecord().CheckContinues(*record).IgnoreError();
  return true;
}

}  // namespace temper
