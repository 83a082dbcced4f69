#include "checkpoint/gguf/weights.h"

#include <algorithm>

#include "base/math.h"
#include "base/thread_pool.h"
#include "checkpoint/tensor_files.h"
#include "io/progress.h"

namespace temper::checkpoint {
namespace {

at::Tensor Select(const at::Tensor& matrix, int64_t dimension,
                  const std::vector<int64_t>& indices) {
  if (indices.empty()) return matrix;
  const at::Tensor index = matrix.new_empty({std::ssize(indices)}, at::kLong);
  std::ranges::copy(indices, index.data_ptr<int64_t>());
  return matrix.index_select(dimension, index);
}

bool IsUnchanged(const PlannedTensor& tensor) {
  const models::GgufTarget& target = *tensor.target;
  return target.rows.empty() && target.columns.empty() && target.scale == 1 &&
         !target.negative_exp && !tensor.module->stack.transposed &&
         tensor.module->gain_offset == 0;
}

// Returns the elements that `part` adds to `tensor`.
absl::StatusOr<at::Tensor> Arrange(const PlannedTensor& tensor,
                                   const models::ParameterSpec& part,
                                   const models::Source& source) {
  const models::GgufTarget& target = *tensor.target;
  ABSL_ASSIGN_OR_RETURN(at::Tensor x, source.read(0, part.elements()));
  x = x.to(at::kFloat).reshape({part.shape[0], -1});
  if (tensor.module->stack.transposed) x = x.t();
  x = Select(Select(x, 0, target.rows), 1, target.columns);
  x = x.add(tensor.module->gain_offset).mul_(target.scale).reshape(-1);
  if (target.negative_exp) {
    for (float& value : absl::MakeSpan(x.data_ptr<float>(), x.numel())) {
      value = -static_cast<float>(math::Exp(value));
    }
  }
  return x;
}

absl::Status WritePart(const PlannedTensor& tensor, models::ParameterSpec part,
                       models::Source source, WeightRounder& rounder,
                       ThreadPool& pool, io::GgufWriter& writer) {
  if (!IsUnchanged(tensor)) {
    ABSL_ASSIGN_OR_RETURN(const at::Tensor x, Arrange(tensor, part, source));
    part.shape = {x.numel()};
    source = {.read = [x](int64_t begin, int64_t end) {
      return x.slice(0, begin, end);
    }};
  }
  const io::GgufType type = tensor.spec.type;
  return rounder.Convert(part, source, [&](int64_t, const at::Tensor& chunk) {
    if (!chunk.isfinite().all().item<bool>()) {
      return Refuse("%s holds a value that is not finite.", part.name);
    }
    if (io::BlockSize(type) == 1) return writer.Append(BytesOf(chunk));
    return writer.Append(io::Quantize(
        type, absl::MakeSpan(chunk.const_data_ptr<float>(), chunk.numel()),
        pool));
  });
}

}  // namespace

absl::Status WriteGgufWeights(const std::vector<PlannedTensor>& tensors,
                              const models::Sources& weights, Rounding rounding,
                              int64_t seed, int threads,
                              io::GgufWriter& writer) {
  WeightRounder to_float(at::kFloat, rounding, seed, /*threads=*/1);
  WeightRounder to_half(at::kHalf, rounding, seed, threads);
  WeightRounder to_bfloat(at::kBFloat16, rounding, seed, threads);
  ThreadPool pool(threads);
  io::Progress progress({.label = "Exporting", .total = std::ssize(tensors)});
  int64_t done = 0;
  for (const PlannedTensor& tensor : tensors) {
    const io::GgufType type = tensor.spec.type;
    WeightRounder& rounder = type == io::GgufType::kF16    ? to_half
                             : type == io::GgufType::kBf16 ? to_bfloat
                                                           : to_float;
    for (const models::ParameterSpec* part : tensor.parts) {
      ABSL_RETURN_IF_ERROR(WritePart(
          tensor, *part, weights.at(models::SourceName(weights, *part)),
          rounder, pool, writer));
    }
    progress.Update(++done);
  }
  return absl::OkStatus();
}

}  // namespace temper::checkpoint
