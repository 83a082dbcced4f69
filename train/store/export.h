// Writes what was trained as Transformers and PEFT read it.

#ifndef TEMPER_TRAIN_STORE_EXPORT_H_
#define TEMPER_TRAIN_STORE_EXPORT_H_

#include <cstdint>
#include <filesystem>

#include "sharding/runtime/shards.h"
#include "train/base_model.h"
#include "train/modality.h"
#include "train/tuning.h"

namespace temper::train {

// A model under training.
struct Trainee {
  const Rank& rank;
  const BaseModel& base;
  const Modality& modality;
  const Tuning& tuning;
  sharding::Shards& shards;
};

enum class ExportKind : uint8_t {
  kResult,
  // As a result, but names no absolute path.
  kPortable,
  // Also leaves scales unfolded, and has a file a unit so that all ranks write.
  kCheckpoint,
};

// Writes the adapter or the whole model in fp32, with its config, its tokenizer
// and any modules of multi-token prediction. All ranks call it together.
absl::Status Export(const Trainee& trainee, const std::filesystem::path& folder,
                    ExportKind kind);

// Returns the config.json of `base` for plain weights of `dtype`, such as
// "float32", whose embeddings are `tied` or not.
io::Json ExportedConfig(const BaseModel& base, std::string_view dtype,
                        bool tied);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_STORE_EXPORT_H_
