// Writes a GGUF file atomically, a piece of a tensor at a time. The header and
// the quantisers are ggml's.

#ifndef TEMPER_IO_GGUF_WRITER_H_
#define TEMPER_IO_GGUF_WRITER_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "base/status.h"
#include "base/thread_pool.h"
#include "io/file.h"
#include "io/gguf_metadata.h"

namespace temper::io {

enum class GgufType : uint8_t {
  kF32,
  kF16,
  kBf16,
  kQ80,
  kQ50,
  kQ4K,
  kQ5K,
  kQ6K
};

// The elements that are quantised together, or 1. It must divide a row.
int64_t BlockSize(GgufType type);

// Requires finite values that fill whole blocks. The result does not depend on
// the number of threads.
std::string Quantize(GgufType type, absl::Span<const float> values,
                     ThreadPool& pool);

struct GgufTensorSpec {
  std::string name;
  GgufType type = GgufType::kF32;
  // Row-major, so the reverse of the order in the file.
  std::vector<int64_t> shape;
};

class GgufWriter {
 public:
  // Writes the header. Refuses metadata that GGUF cannot hold, and a file that
  // would not fit on the disk.
  static absl::StatusOr<GgufWriter> Create(
      const std::filesystem::path& path, const GgufMetadata& metadata,
      absl::Span<const GgufTensorSpec> tensors);

  // Takes the tensors' bytes in order. No call may span two tensors.
  absl::Status Append(std::string_view bytes);

  // Requires that all tensors are complete. Returns the size of the file.
  absl::StatusOr<int64_t> Commit();

 private:
  explicit GgufWriter(AtomicFile file) : file_(std::move(file)) {}

  AtomicFile file_;
  int64_t file_bytes_ = 0;
  // The bytes of each tensor, without padding.
  std::vector<int64_t> sizes_;
  size_t current_ = 0;
  int64_t written_ = 0;
};

// Whether the file at `path` came from a GgufWriter.
bool IsOwnGguf(const std::filesystem::path& path);

}  // namespace temper::io

#endif  // TEMPER_IO_GGUF_WRITER_H_
