#include "train/modalities.h"

#include "train/text/text_modality.h"

namespace temper::train {

absl::StatusOr<std::unique_ptr<Modality>> OpenModality(
    const BaseModel& base, const std::filesystem::path& folder,
    const Config& config) {
  return OpenTextModality(base, folder, config);
}

}  // namespace temper::train
