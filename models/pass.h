// What one run of a model over some tokens carries from layer to layer.

#ifndef TEMPER_MODELS_PASS_H_
#define TEMPER_MODELS_PASS_H_

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/types/span.h"
#include "kernels/kernels.h"

namespace temper::models {

class Attention;

struct Pass {
  kernels::Kernels* kernels = nullptr;
  Attention* attention = nullptr;
  // These two stay on the CPU.
  // int32 [tokens]: each token's place in its document.
  at::Tensor positions;
  // int64 [tokens]: what keys each token's dropout. Undefined turns it off.
  at::Tensor dropout_keys;
  // When several adapters are served: each token's, or -1 for the bare model.
  std::vector<int> adapters;
  // Set while decoding. See kernels::ProductOptions.
  bool few_rows = false;

  // Returns the pass of tokens `rows` alone, for layers that do not attend.
  Pass Select(absl::Span<const int32_t> rows) const;

  kernels::Device& device() const { return kernels->device(); }

  // Returns the sum of `terms` as a new activation, or in fp32 if asked.
  at::Tensor Product(absl::Span<const kernels::Term> terms,
                     kernels::ProductOptions options = {}) const;

  // Adds the sum of `terms` to `sum`, or makes it `sum` if that is undefined.
  void AddProduct(absl::Span<const kernels::Term> terms, at::Tensor& sum) const;

  // Adds `term` to `sum`, or makes it `sum` if that is undefined.
  void Add(at::Tensor term, at::Tensor& sum) const;
};

// What the parts of a stage keep between forward and backward.
class Tape {
 public:
  void Save(const void* owner, std::vector<at::Tensor> tensors) {
    saved_[owner] = std::move(tensors);
  }

  // Returns what `owner` saved, and forgets it.
  std::vector<at::Tensor> Take(const void* owner) {
    return std::move(saved_.extract(owner).mapped());
  }

 private:
  std::map<const void*, std::vector<at::Tensor>> saved_;
};

// Return copies as 1-D tensors on the CPU.
at::Tensor ToTensor(absl::Span<const int32_t> values);
at::Tensor ToTensor(absl::Span<const int64_t> values);
at::Tensor ToTensor(absl::Span<const float> values);

// Returns the elements of a contiguous tensor on the CPU.
template <typename T>
absl::Span<T> Elements(const at::Tensor& tensor) {
  CHECK(tensor.is_cpu());
  return {tensor.data_ptr<T>(), static_cast<size_t>(tensor.numel())};
}

}  // namespace temper::models

#endif  // TEMPER_MODELS_PASS_H_
