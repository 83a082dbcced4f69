#include "models/parameter.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "ATen/ops/empty.h"
#include "ATen/ops/from_blob.h"
#include "absl/log/check.h"
#include "absl/strings/str_join.h"

namespace temper::models {
namespace {

std::optional<at::ScalarType> ScalarType(io::Dtype dtype) {
  if (dtype == io::Dtype::kF32) return at::kFloat;
  if (dtype == io::Dtype::kBF16) return at::kBFloat16;
  if (dtype == io::Dtype::kF16) return at::kHalf;
  return std::nullopt;
}

Source SourceOver(const io::StoredTensor& tensor,
                  const kernels::Storage& storage) {
  const at::ScalarType dtype = kernels::DtypeOf(storage);
  const size_t size = c10::elementSize(dtype);
  const bool aligned =
      reinterpret_cast<uintptr_t>(tensor.bytes.data()) % size == 0;
  const auto read = [tensor, dtype, size, aligned](int64_t begin, int64_t end) {
    const std::string_view bytes =
        tensor.bytes.substr(begin * size, (end - begin) * size);
    if (aligned) {
      return at::from_blob(
          const_cast<char*>(bytes.data()), {end - begin},
          [file = tensor.file, bytes](void*) { file->ReleasePages(bytes); },
          dtype);
    }
    at::Tensor copy = at::empty({end - begin}, dtype);
    std::memcpy(copy.data_ptr(), bytes.data(), bytes.size());
    tensor.file->ReleasePages(bytes);
    return copy;
  };
  return Source{.storage = storage, .mapped = aligned, .read = read};
}

// Returns a copy of `matrix` for products by it or by its transpose, or nothing
// if `kernels` gain nothing by one.
kernels::Matrix Packed(kernels::Kernels& kernels, const kernels::Matrix& matrix,
                       bool transposed) {
  const kernels::Matrix right =
      kernels.Pack(transposed ? matrix.Transposed() : matrix);
  if (!right.storage.is_packed()) return {};
  return transposed ? right.Transposed() : right;
}

}  // namespace

absl::StatusOr<kernels::Matrix> Source::ReadWhole(
    const ParameterSpec& spec) const {
  const bool quantized = storage.quantized();
  ABSL_ASSIGN_OR_RETURN(const at::Tensor flat,
                        read(0, quantized ? storage.bytes() : spec.elements()));
  return kernels::Matrix(quantized ? flat : flat.view(spec.shape), storage);
}

bool AnyQuantized(const Sources& sources) {
  return std::ranges::any_of(sources, [](const auto& entry) {
    const kernels::Storage& storage = entry.second.storage;
    return storage.quantized() && !storage.is_block_scaled();
  });
}

const std::string& SourceName(const Sources& sources,
                              const ParameterSpec& spec) {
  return sources.contains(spec.name) ? spec.name : spec.tied_to;
}

absl::StatusOr<Source> StoredSource(const io::StoredTensor& tensor,
                                    const ParameterSpec& spec) {
  const std::string file = tensor.file->path().string();
  const std::optional<at::ScalarType> dtype = ScalarType(tensor.dtype);
  if (!dtype) {
    return Refuse("%s: %s is stored as %s. Weights must be F32, BF16 or F16.",
                  file, spec.name, io::DtypeName(tensor.dtype));
  }
  if (tensor.shape != spec.shape) {
    return Refuse("%s: %s has the shape [%s], but the config calls for [%s].",
                  file, spec.name, absl::StrJoin(tensor.shape, ", "),
                  absl::StrJoin(spec.shape, ", "));
  }
  return SourceOver(tensor, kernels::StorageOf(*dtype));
}

Source StoredSource(const io::StoredTensor& tensor,
                    const kernels::BlockScaledFormat& format) {
  CHECK_EQ(std::ssize(tensor.bytes), format.bytes());
  return SourceOver(tensor, kernels::StorageOf(format));
}

Source Decoded(Source source, at::ScalarType dtype) {
  auto read = [source = std::move(source), dtype](
                  int64_t begin, int64_t end) -> absl::StatusOr<at::Tensor> {
    ABSL_ASSIGN_OR_RETURN(const kernels::Matrix codes, source.ReadWhole({}));
    return kernels::MakeReferenceKernels()
        ->Upcast(codes)
        .view(-1)
        .slice(0, begin, end)
        .to(dtype);
  };
  return {.storage = kernels::StorageOf(dtype), .read = std::move(read)};
}

Source AsFloat(Source source) {
  if (source.dtype() == at::kFloat) return source;
  if (source.storage.is_block_scaled())
    return Decoded(std::move(source), at::kFloat);
  return {
      .read = [read = std::move(source.read)](
                  int64_t begin, int64_t end) -> absl::StatusOr<at::Tensor> {
        ABSL_ASSIGN_OR_RETURN(const at::Tensor values, read(begin, end));
        return values.to(at::kFloat);
      }};
}

Source WithRows(Source source, int64_t width, std::map<int64_t, Source> rows) {
  const kernels::Storage storage = source.storage;
  auto read = [source = std::move(source), width, rows = std::move(rows)](
                  int64_t begin, int64_t end) -> absl::StatusOr<at::Tensor> {
    at::Tensor values = at::empty({end - begin}, source.dtype());
    for (int64_t first = begin, last = 0; first < end; first = last) {
      // Each round reads either one replaced row, or the stretch before it.
      const auto next = rows.lower_bound(first / width);
      const int64_t start = next == rows.end() ? end : next->first * width;
      const bool replaced = start <= first;
      last = std::min(end, replaced ? start + width : start);
      ABSL_ASSIGN_OR_RETURN(const at::Tensor part,
                            replaced
                                ? next->second.read(first - start, last - start)
                                : source.read(first, last));
      values.slice(0, first - begin, last - begin).copy_(part);
    }
    return values;
  };
  return {.storage = storage, .read = std::move(read)};
}

Source ComputedSource(std::function<double(int64_t)> element) {
  return {.read = [element = std::move(element)](int64_t begin, int64_t end) {
    at::Tensor values = at::empty({end - begin}, at::kFloat);
    float* out = values.data_ptr<float>();
    for (int64_t i = begin; i < end; ++i) {
      out[i - begin] = static_cast<float>(element(i));
    }
    return values;
  }};
}

Source ConstantSource(float value) {
  return ComputedSource([value](int64_t) { return value; });
}

Source NormalSource(RandomKey key, double deviation) {
  return ComputedSource([=](int64_t i) { return key.Normal(i) * deviation; });
}

Source UniformSource(RandomKey key, double bound) {
  return ComputedSource(
      [=](int64_t i) { return (2 * key.Uniform(i) - 1) * bound; });
}

std::vector<int64_t> Parameter::held_shape() const {
  return source.storage.quantized() ? std::vector{held_elements()} : spec.shape;
}

int64_t Parameter::held_elements() const {
  return source.storage.quantized() ? source.storage.bytes() : spec.elements();
}

int64_t Parameter::held_bytes() const {
  return held_elements() * static_cast<int64_t>(c10::elementSize(held_dtype()));
}

absl::Status Parameter::LoadWhole(at::Device device) {
  ABSL_ASSIGN_OR_RETURN(const kernels::Matrix whole, source.ReadWhole(spec));
  value = whole.data.to(device).to(held_dtype());
  return absl::OkStatus();
}

void Parameter::Pack(kernels::Kernels& kernels) {
  if (product == Product::kNone) return;
  packed = Packed(kernels, stored(), product == Product::kTransposed);
}

bool Parameter::packs_for_backward() const {
  return spec.shape[product == Product::kTransposed ? 0 : 1] <=
         kernels::kLongestSum;
}

int64_t Parameter::bytes_packed_for_training() const {
  if (product == Product::kNone || held_dtype() != at::kBFloat16) return 0;
  const auto bytes = [&](bool transposed) {
    return kernels::PackedFormat{.rows = spec.shape[transposed ? 1 : 0],
                                 .columns = spec.shape[transposed ? 0 : 1],
                                 .bits = 16}
        .bytes();
  };
  const bool transposed = product == Product::kTransposed;
  return bytes(transposed) + (packs_for_backward() ? bytes(!transposed) : 0);
}

absl::Status Parameter::PackForTraining(kernels::Kernels& kernels) {
  if (bytes_packed_for_training() == 0) return absl::OkStatus();
  Pack(kernels);
  if (packs_for_backward()) {
    packed_for_backward = Packed(kernels, stored(), product == Product::kPlain);
  }
  // A new view of the file gives up the pages that packing has touched.
  return source.mapped ? LoadWhole(at::kCPU) : absl::OkStatus();
}

absl::Status ParameterTable::LoadPacked(kernels::Kernels& kernels) {
  const at::Device device = kernels.device().id();
  for (Parameter& parameter : parameters_) {
    ABSL_RETURN_IF_ERROR(parameter.LoadWhole(device));
    parameter.Pack(kernels);
    if (!parameter.packed.data.defined()) continue;
    if (!parameter.reads_value) {
      parameter.value.reset();
    } else if (parameter.source.mapped) {
      // A new view of the file gives up the pages that packing has touched.
      ABSL_RETURN_IF_ERROR(parameter.LoadWhole(device));
    }
  }
  return absl::OkStatus();
}

absl::Status ParameterTable::LoadWhole(at::Device device) {
  for (Parameter& parameter : parameters_) {
    ABSL_RETURN_IF_ERROR(parameter.LoadWhole(device));
  }
  return absl::OkStatus();
}

Parameter* ParameterTable::Add(ParameterSpec spec, Source source,
                               bool trainable) {
  Parameter& added = parameters_.emplace_back(
      Parameter{std::move(spec), std::move(source), trainable});
  CHECK(by_name_.emplace(added.spec.name, &added).second) << added.spec.name;
  return &added;
}

Parameter* ParameterTable::Find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

}  // namespace temper::models
