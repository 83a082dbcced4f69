#include "kernels/samples.h"

#include "ATen/EmptyTensor.h"
#include "absl/log/check.h"

namespace temper::kernels {

at::Tensor Samples::Values(at::IntArrayRef sizes, float bound) {
  at::Tensor values = at::detail::empty_cpu(sizes, at::kFloat);
  for (float& value :
       absl::MakeSpan(values.data_ptr<float>(), values.numel())) {
    value = static_cast<float>(2 * random_.Uniform() - 1) * bound;
  }
  return values;
}

at::Tensor Samples::Indices(int64_t count, int64_t bound) {
  at::Tensor indices = at::detail::empty_cpu({count}, at::kInt);
  for (int32_t& index : absl::MakeSpan(indices.data_ptr<int32_t>(), count)) {
    index = static_cast<int32_t>(random_.Below(bound));
  }
  return indices;
}

Matrix Samples::FourBit(const FourBitFormat& format) {
  const at::Tensor bytes = at::detail::empty_cpu({format.bytes()}, at::kByte);
  ThreadPool pool(1);
  CHECK_OK(Quantize(format, FourBitSource::kFloat32,
                    Values({format.rows, format.columns}).const_data_ptr(),
                    pool, bytes.data_ptr<uint8_t>()));
  return {bytes, format};
}

Qkv Samples::Heads(int64_t queries, int64_t keys, int64_t heads,
                   int64_t key_heads, int64_t head_dim) {
  // Wide enough that a few keys take most of a softmax.
  return {Values({queries, heads * head_dim}, 3),
          Values({keys, key_heads * head_dim}, 3),
          Values({keys, key_heads * head_dim})};
}

std::vector<AttentionSpan> DocumentSpans(const std::vector<int64_t>& lengths) {
  std::vector<AttentionSpan> spans;
  int64_t begin = 0;
  for (const int64_t length : lengths) {
    spans.push_back({begin, length, begin, length});
    begin += length;
  }
  return spans;
}

}  // namespace temper::kernels
