#include "io/gguf_writer.h"

#include <algorithm>
#include <fstream>
#include <memory>

#include "absl/log/check.h"
#include "base/text.h"
#include "ggml.h"
#include "gguf.h"

namespace temper::io {
namespace {

// The first key of a file, so that it is found without parsing the header.
constexpr char kMark[] = "temper.format_version";

ggml_type ToGgml(GgufType type) {
  constexpr ggml_type kTypes[] = {
      GGML_TYPE_F32,  GGML_TYPE_F16,  GGML_TYPE_BF16, GGML_TYPE_Q8_0,
      GGML_TYPE_Q5_0, GGML_TYPE_Q4_K, GGML_TYPE_Q5_K, GGML_TYPE_Q6_K};
  return kTypes[static_cast<int>(type)];
}

int64_t BytesOf(ggml_type type, int64_t elements) {
  return static_cast<int64_t>(ggml_row_size(type, elements));
}

int64_t Padding(int64_t bytes) {
  return GGML_PAD(bytes, GGUF_DEFAULT_ALIGNMENT) - bytes;
}

absl::Status CheckText(const std::string& text) {
  if (text.find('\0') == std::string::npos) return absl::OkStatus();
  return Refuse("the text that starts with '%s' has a zero byte. Remove it.",
                Shortened(text.substr(0, text.find('\0')), 40));
}

struct KeySetter {
  gguf_context* header;
  const char* key;

  absl::Status operator()(bool value) const {
    gguf_set_val_bool(header, key, value);
    return absl::OkStatus();
  }
  absl::Status operator()(int64_t value) const {
    if (!std::in_range<uint32_t>(value)) {
      return Refuse("%d does not fit in 32 bits without a sign.", value);
    }
    gguf_set_val_u32(header, key, static_cast<uint32_t>(value));
    return absl::OkStatus();
  }
  absl::Status operator()(double value) const {
    gguf_set_val_f32(header, key, static_cast<float>(value));
    return absl::OkStatus();
  }
  absl::Status operator()(const std::string& text) const {
    gguf_set_val_str(header, key, text.c_str());
    return CheckText(text);
  }
  absl::Status operator()(const std::vector<bool>& values) const {
    return Array(GGUF_TYPE_BOOL,
                 std::vector<int8_t>(values.begin(), values.end()));
  }
  absl::Status operator()(const std::vector<int32_t>& values) const {
    return Array(GGUF_TYPE_INT32, values);
  }
  absl::Status operator()(const std::vector<float>& values) const {
    return Array(GGUF_TYPE_FLOAT32, values);
  }
  absl::Status operator()(const std::vector<std::string>& texts) const {
    std::vector<const char*> pointers;
    for (const std::string& text : texts) {
      ABSL_RETURN_IF_ERROR(CheckText(text));
      pointers.push_back(text.c_str());
    }
    gguf_set_arr_str(header, key, pointers.data(), pointers.size());
    return absl::OkStatus();
  }

  template <typename T>
  absl::Status Array(gguf_type type, const std::vector<T>& values) const {
    gguf_set_arr_data(header, key, type, values.data(), values.size());
    return absl::OkStatus();
  }
};

// Returns the tensor's size in bytes.
int64_t AddTensor(const GgufTensorSpec& spec, gguf_context* header) {
  const std::unique_ptr<ggml_context, decltype(&ggml_free)> context(
      ggml_init({.mem_size = ggml_tensor_overhead(), .no_alloc = true}),
      &ggml_free);
  const std::vector<int64_t> sizes(spec.shape.rbegin(), spec.shape.rend());
  ggml_tensor* tensor =
      ggml_new_tensor(context.get(), ToGgml(spec.type),
                      static_cast<int>(sizes.size()), sizes.data());
  ggml_set_name(tensor, spec.name.c_str());
  gguf_add_tensor(header, tensor);
  return static_cast<int64_t>(ggml_nbytes(tensor));
}

}  // namespace

int64_t BlockSize(GgufType type) { return ggml_blck_size(ToGgml(type)); }

std::string Quantize(GgufType type, absl::Span<const float> values,
                     ThreadPool& pool) {
  constexpr int64_t kTaskElements = 1 << 14;
  const ggml_type target = ToGgml(type);
  const int64_t count = std::ssize(values);
  const int64_t block = BlockSize(type);
  CHECK_EQ(count % block, 0);
  std::string bytes(BytesOf(target, count), '\0');
  pool.Run((count + kTaskElements - 1) / kTaskElements, [&](int64_t task, int) {
    const int64_t first = task * kTaskElements;
    // Without an importance matrix, each block is quantised on its own, so it
    // can stand for a row.
    ggml_quantize_chunk(target, values.data(), bytes.data(), first,
                        std::min(kTaskElements, count - first) / block, block,
                        /*imatrix=*/nullptr);
  });
  return bytes;
}

absl::StatusOr<GgufWriter> GgufWriter::Create(
    const std::filesystem::path& path, const GgufMetadata& metadata,
    absl::Span<const GgufTensorSpec> tensors) {
  const std::unique_ptr<gguf_context, decltype(&gguf_free)> header(
      gguf_init_empty(), &gguf_free);
  gguf_set_val_u32(header.get(), kMark, 1);
  for (const auto& [key, value] : metadata) {
    ABSL_RETURN_IF_ERROR(
        At(key, std::visit(KeySetter{header.get(), key.c_str()}, value)));
  }
  ABSL_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(path));
  GgufWriter writer(std::move(file));
  for (const GgufTensorSpec& spec : tensors) {
    const int64_t size = AddTensor(spec, header.get());
    writer.sizes_.push_back(size);
    writer.file_bytes_ += size + Padding(size);
  }
  std::string bytes(gguf_get_meta_size(header.get()), '\0');
  gguf_get_meta_data(header.get(), bytes.data());
  writer.file_bytes_ += std::ssize(bytes);
  if (const auto room = FreeBytes(path.parent_path() / ".");
      room && *room < writer.file_bytes_) {
    return Refuse("%s needs %s, but its disk has %s free.", path.string(),
                  HumanBytes(writer.file_bytes_), HumanBytes(*room));
  }
  ABSL_RETURN_IF_ERROR(writer.file_.Append(bytes));
  return writer;
}

absl::Status GgufWriter::Append(std::string_view bytes) {
  written_ += std::ssize(bytes);
  CHECK_LE(written_, sizes_.at(current_));
  ABSL_RETURN_IF_ERROR(file_.Append(bytes));
  if (written_ < sizes_[current_]) return absl::OkStatus();
  ++current_;
  return file_.Append(std::string(Padding(std::exchange(written_, 0)), '\0'));
}

absl::StatusOr<int64_t> GgufWriter::Commit() {
  CHECK_EQ(current_, sizes_.size());
  ABSL_RETURN_IF_ERROR(file_.Commit());
  return file_bytes_;
}

bool IsOwnGguf(const std::filesystem::path& path) {
  if (!IsFile(path)) return false;
  std::string start(64, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start.starts_with(GGUF_MAGIC) &&
         start.find(kMark) != std::string::npos;
}

}  // namespace temper::io
