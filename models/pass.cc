#include "models/pass.h"

#include <algorithm>

#include "ATen/ops/empty.h"

namespace temper::models {
namespace {

template <typename T>
at::Tensor Copy(absl::Span<const T> values) {
  at::Tensor tensor =
      at::empty({std::ssize(values)}, c10::CppTypeToScalarType<T>::value);
  std::ranges::copy(values, tensor.data_ptr<T>());
  return tensor;
}

}  // namespace

Pass Pass::Select(absl::Span<const int32_t> rows) const {
  Pass part{.kernels = kernels};
  if (dropout_keys.defined()) {
    part.dropout_keys = dropout_keys.index_select(0, ToTensor(rows));
  }
  if (!adapters.empty()) {
    for (const int32_t row : rows) part.adapters.push_back(adapters[row]);
  }
  return part;
}

at::Tensor Pass::Matmul(absl::Span<const kernels::Operands> operands,
                        const kernels::MatmulOptions& options) const {
  const auto& [left, right] = operands.front();
  at::Tensor out = left.new_empty(
      {left.size(0), right.columns()},
      options.always_fp32 ? at::kFloat : kernels->activation_type());
  kernels->Matmul(operands, out, options);
  return out;
}

void Pass::GroupedMatmul(
    absl::FunctionRef<kernels::Product(const ExpertRows&)> product) const {
  std::vector<kernels::Product> products;
  products.reserve(experts.size());
  for (const ExpertRows& rows : experts) products.push_back(product(rows));
  kernels->GroupedMatmul(products);
}

void Pass::AddMatmul(absl::Span<const kernels::Operands> operands,
                     at::Tensor& sum) const {
  if (sum.defined()) {
    kernels->Matmul(operands, sum, {.accumulate = true});
    return;
  }
  // In one running sum over a whole vocabulary, the many small terms would be
  // lost to rounding beside the target's large one. So a CPU sums in blocks.
  constexpr int64_t kBlock = 1024;
  const auto& [left, right] = operands.front();
  const int64_t depth = left.size(1);
  if (depth <= kernels::kLongestSum || device().is_gpu() ||
      right.storage.quantized() || right.transposed) {
    sum = Matmul(operands);
    return;
  }
  if (operands.size() > 1) sum = Matmul(operands.subspan(1));
  for (int64_t begin = 0; begin < depth; begin += kBlock) {
    const int64_t end = begin + kBlock;
    sum =
        Matmul({{left.slice(1, begin, end), {right.data.slice(0, begin, end)}}},
               {.addend = sum});
  }
}

void Pass::Add(at::Tensor term, at::Tensor& sum) const {
  if (sum.defined()) {
    kernels->Add(term, sum);
  } else {
    sum = std::move(term);
  }
}

at::Tensor ToTensor(absl::Span<const int32_t> values) { return Copy(values); }
at::Tensor ToTensor(absl::Span<const int64_t> values) { return Copy(values); }
at::Tensor ToTensor(absl::Span<const float> values) { return Copy(values); }

}  // namespace temper::models
