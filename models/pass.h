// The context of one run of a model over some tokens, which every layer is
// given.

#ifndef TEMPER_MODELS_PASS_H_
#define TEMPER_MODELS_PASS_H_

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/log/check.h"
#include "absl/types/span.h"
#include "kernels/kernels.h"

namespace temper::models {

class AttentionBackend;
class DecodeCache;
struct EncoderOutput;
struct RouterLog;

// The rows that go to one expert.
struct ExpertRows {
  int64_t expert = 0;
  int64_t begin = 0;
  int64_t count = 0;

  at::Tensor Of(const at::Tensor& x) const { return x.narrow(0, begin, count); }
};

struct Pass {
  kernels::Kernels* kernels = nullptr;
  AttentionBackend* attention = nullptr;
  // int32 [tokens], on the CPU: each token's position in its document.
  at::Tensor positions;
  // int64 [tokens], on the CPU: each token's random key for dropout. If it is
  // undefined, dropout is off.
  at::Tensor dropout_keys;
  // When several adapters are served: each token's adapter, or -1 for none.
  std::vector<int> adapters;
  // Set during generation.
  DecodeCache* cache = nullptr;
  // Set in the decoder of a model that has an encoder.
  const EncoderOutput* encoder = nullptr;
  // For each token, the length of its document; during generation, so far.
  std::vector<int32_t> document_lengths;
  // If not empty, the head reads no other tokens than these, which are sorted.
  // The model's output may then be wrong at the others.
  std::vector<int32_t> read_rows;
  // If set, routers record their choices in it.
  RouterLog* router_log = nullptr;
  // Set for the projections of experts, whose rows are sorted by expert. An
  // expert without rows is left out.
  absl::Span<const ExpertRows> experts;

  // Returns a pass over the tokens `rows` alone, for layers that do not attend.
  Pass Select(absl::Span<const int32_t> rows) const;

  kernels::Device& device() const { return kernels->device(); }

  // Returns the result of Kernels::Matmul as a new activation, or in fp32 if
  // `options` ask for that.
  at::Tensor Matmul(absl::Span<const kernels::Operands> operands,
                    const kernels::MatmulOptions& options = {}) const;

  // Runs one product for each of `experts`.
  void GroupedMatmul(
      absl::FunctionRef<kernels::Product(const ExpertRows&)> product) const;

  // Add a matmul's result, or a tensor, to `sum`. An undefined `sum` counts as
  // zero and is replaced.
  void AddMatmul(absl::Span<const kernels::Operands> operands,
                 at::Tensor& sum) const;
  void Add(at::Tensor term, at::Tensor& sum) const;
};

// What cross-attention attends to.
struct EncoderOutput {
  // The pass over the rows of `states`.
  Pass pass;
  at::Tensor states;
  // Pairs the decoder's tokens with those rows.
  AttentionBackend* attention = nullptr;
  // Set in backward: the gradient of `states`, to be added to.
  at::Tensor* gradient = nullptr;
  // Set during generation: each layer's keys and values, once it has made them.
  std::map<const void*, kernels::Qkv>* cache = nullptr;
};

// The tensors that a stage saves for backward, by the address of whoever saved
// them.
class Tape {
 public:
  void Save(const void* owner, std::vector<at::Tensor> tensors) {
    saved_[owner] = std::move(tensors);
  }

  // Removes and returns what `owner` saved.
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
