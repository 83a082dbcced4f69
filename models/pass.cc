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
  Pass part{.kernels = kernels, .few_rows = few_rows};
  if (dropout_keys.defined()) {
    part.dropout_keys = dropout_keys.index_select(0, ToTensor(rows));
  }
  if (!adapters.empty()) {
    for (const int32_t row : rows) part.adapters.push_back(adapters[row]);
  }
  return part;
}

at::Tensor Pass::Product(absl::Span<const kernels::Term> terms,
                         kernels::ProductOptions options) const {
  const auto& [left, right] = terms.front();
  const int64_t columns =
      right.four_bit
          ? (right.transposed ? right.four_bit->rows : right.four_bit->columns)
          : right.data.size(right.transposed ? 0 : 1);
  at::Tensor out = left.new_empty(
      {left.size(0), columns},
      options.always_fp32 ? at::kFloat : kernels->activation_type());
  options.few_rows = few_rows;
  kernels->Product(terms, out, options);
  return out;
}

void Pass::AddProduct(absl::Span<const kernels::Term> terms,
                      at::Tensor& sum) const {
  if (sum.defined()) {
    kernels->Product(terms, sum, {.accumulate = true});
    return;
  }
  // In one chain over a whole vocabulary, the many small terms would be rounded
  // away against the target's large one. So a CPU makes it of short chains.
  constexpr int64_t kLongestChain = 8192;
  constexpr int64_t kShortChain = 1024;
  const auto& [left, right] = terms.front();
  const int64_t depth = left.size(1);
  if (depth <= kLongestChain || device().is_gpu() || right.four_bit ||
      right.transposed) {
    sum = Product(terms);
    return;
  }
  if (terms.size() > 1) sum = Product(terms.subspan(1));
  for (int64_t begin = 0; begin < depth; begin += kShortChain) {
    const int64_t end = begin + kShortChain;
    sum = Product(
        {{left.slice(1, begin, end), {right.data.slice(0, begin, end)}}},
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
