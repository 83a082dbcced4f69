// Writes scalars as a TensorBoard event file.

#ifndef TEMPER_IO_TENSORBOARD_H_
#define TEMPER_IO_TENSORBOARD_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "io/file.h"

namespace temper::io {

class TensorBoardWriter {
 public:
  struct Scalar {
    std::string tag;
    double value = 0;  // Stored as a float.
  };

  // Starts a new file in `folder`, which is made if need be. TensorBoard hides
  // what earlier files there hold for `first_step` and later, so a resumed run
  // shows as one curve.
  static absl::StatusOr<TensorBoardWriter> Create(
      const std::filesystem::path& folder, int64_t first_step = 1);

  // Readers see the values at once.
  absl::Status Write(int64_t step, const std::vector<Scalar>& scalars);

 private:
  explicit TensorBoardWriter(Appender file) : file_(std::move(file)) {}

  Appender file_;
};

}  // namespace temper::io

#endif  // TEMPER_IO_TENSORBOARD_H_
