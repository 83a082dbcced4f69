#include "checkpoint/rounding.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace temper::checkpoint {
namespace {

constexpr int64_t kChunkElements = int64_t{1} << 20;
constexpr int64_t kTaskElements = int64_t{1} << 14;

// Rounds `x` to one of its two neighbours in T, each with a probability that
// grows linearly as `x` nears it. `uniform` is in [0, 1).
template <typename T>
T RoundStochastically(float x, T nearest, double uniform) {
  const float error = std::abs(x) - std::abs(static_cast<float>(nearest));
  // Infinities and NaN have an error of NaN.
  if (error == 0 || std::isnan(error)) return nearest;
  // Adjacent floats of one sign have consecutive bit patterns.
  const T other(static_cast<uint16_t>(nearest.x + (error > 0 ? 1 : -1)),
                T::from_bits());
  const float gap =
      std::abs(static_cast<float>(other) - static_cast<float>(nearest));
  return uniform * gap < std::abs(error) ? other : nearest;
}

template <typename T>
absl::Status RoundTo(const at::Tensor& values, Rounding rounding, RandomKey key,
                     int64_t first, ThreadPool& pool, const at::Tensor& out) {
  const float* from = values.const_data_ptr<float>();
  T* to = out.data_ptr<T>();
  const int64_t count = values.numel();
  const float largest = std::numeric_limits<T>::max();
  const float* large = std::find_if(from, from + count, [&](float x) {
    return std::abs(x) > largest && std::isfinite(x);
  });
  if (large != from + count) {
    return Refuse(
        "it holds %g, but the largest number of the type asked for is %g. Set "
        "peft_config.infer_dtype to %s.",
        *large, largest,
        std::is_same_v<T, at::Half>
            ? "bfloat16 or float32, or gguf_type to bf16"
            : "float32");
  }
  pool.Run((count + kTaskElements - 1) / kTaskElements, [&](int64_t task, int) {
    const int64_t end = std::min(count, (task + 1) * kTaskElements);
    for (int64_t i = task * kTaskElements; i < end; ++i) {
      const T nearest(from[i]);
      to[i] =
          rounding == Rounding::kNearest
              ? nearest
              : RoundStochastically(from[i], nearest, key.Uniform(first + i));
    }
  });
  return absl::OkStatus();
}

}  // namespace

WeightRounder::WeightRounder(at::ScalarType dtype, Rounding rounding,
                             int64_t seed, int threads)
    : dtype_(dtype),
      rounding_(rounding),
      key_(RandomKey(seed).Fold("rounding")),
      pool_(threads) {}

absl::Status WeightRounder::Convert(const models::ParameterSpec& spec,
                                    const models::Source& source,
                                    ChunkVisitor visit) {
  const int64_t count = spec.elements();
  // Only a mapped source reads a range cheaply, so others are read once.
  at::Tensor whole;
  if (!source.mapped) {
    ABSL_ASSIGN_OR_RETURN(whole, source.read(0, count));
  }
  for (int64_t first = 0; first < count; first += kChunkElements) {
    const int64_t end = std::min(count, first + kChunkElements);
    ABSL_ASSIGN_OR_RETURN(
        const at::Tensor chunk,
        source.mapped ? source.read(first, end) : whole.slice(0, first, end));
    ABSL_ASSIGN_OR_RETURN(const at::Tensor converted,
                          ConvertChunk(spec.name, first, chunk.contiguous()));
    ABSL_RETURN_IF_ERROR(visit(first, converted));
  }
  return absl::OkStatus();
}

absl::StatusOr<at::Tensor> WeightRounder::ConvertChunk(
    std::string_view name, int64_t first, const at::Tensor& chunk) {
  if (chunk.scalar_type() == dtype_ || dtype_ == at::kFloat) {
    return chunk.to(dtype_);
  }
  at::Tensor out = chunk.new_empty(chunk.sizes(), dtype_);
  const at::Tensor values = chunk.to(at::kFloat);
  const RandomKey key = key_.Fold(name);
  ABSL_RETURN_IF_ERROR(At(
      name,
      dtype_ == at::kHalf
          ? RoundTo<at::Half>(values, rounding_, key, first, pool_, out)
          : RoundTo<at::BFloat16>(values, rounding_, key, first, pool_, out)));
  return out;
}

}  // namespace temper::checkpoint
