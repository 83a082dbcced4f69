// A model's parameters, and where their initial values come from.

#ifndef TEMPER_MODELS_PARAMETER_H_
#define TEMPER_MODELS_PARAMETER_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/random.h"
#include "io/safetensors.h"
#include "kernels/kernels.h"
#include "models/module_tree.h"

namespace temper::models {

// Reads a parameter's initial value on demand. So nothing is read until the
// whole run has been checked, and a rank reads only its own shard.
struct Source {
  // If it is quantised, the elements that `read` gives are bytes.
  kernels::Storage storage;
  // Whether `read` gives views of a mapped file, which cost no allocation.
  bool mapped = false;
  // Returns elements [begin, end), counted row-major, as a read-only 1-D
  // tensor. Its mapped pages are released when it is freed.
  std::function<absl::StatusOr<at::Tensor>(int64_t begin, int64_t end)> read;

  at::ScalarType dtype() const { return kernels::DtypeOf(storage); }

  // Reads all of the parameter that `spec` describes.
  absl::StatusOr<kernels::Matrix> ReadWhole(const ParameterSpec& spec) const;
};

// By parameter name. A tied name has no entry.
using Sources = std::map<std::string, Source>;

// Returns whether any of the weights is in 4 bits, as for QLoRA, or in int8.
bool AnyQuantized(const Sources& sources);

// Makes the initial value of a new parameter from its random key.
using Initializer = std::function<Source(RandomKey)>;
// By parameter name.
using Initializers = std::map<std::string, Initializer>;

// Returns the name in `sources` under which a parameter is found.
const std::string& SourceName(const Sources& sources,
                              const ParameterSpec& spec);

// Refuses a tensor that is not fp32, bf16 or fp16, or has another shape.
absl::StatusOr<Source> StoredSource(const io::StoredTensor& tensor,
                                    const ParameterSpec& spec);
// The codes of a matrix in FP8 or MXFP4, which `tensor` holds.
Source StoredSource(const io::StoredTensor& tensor,
                    const kernels::BlockScaledFormat& format);
// The values of such a source in `dtype`.
Source Decoded(Source source, at::ScalarType dtype);
// The same values in fp32. Requires a source that is not in 4 bits or int8.
Source AsFloat(Source source);
// The matrix `source`, whose rows have `width` elements, with the rows that are
// keys of `rows` read from those sources and cast to its type. Rows past the
// end of `source` must all be among them.
Source WithRows(Source source, int64_t width, std::map<int64_t, Source> rows);
// Element i is element(i), in fp32.
Source ComputedSource(std::function<double(int64_t)> element);
Source ConstantSource(float value);
Source NormalSource(RandomKey key, double deviation);
// In (-bound, bound).
Source UniformSource(RandomKey key, double bound);

struct Parameter {
  // Its name in the file that it is exported to.
  ParameterSpec spec;
  Source source;
  bool trainable = false;
  // If set, a frozen parameter is held in this type, and not in its source's.
  std::optional<at::ScalarType> frozen_dtype;

  // The caller sets these around the stages that use them. If the parameter is
  // trainable, `value` is fp32 or, for a matrix, an activation. `gradient` is
  // defined only during backward.
  at::Tensor value;
  at::Tensor gradient;

  // Layers set these three. The first says how forward multiplies by matrix().
  // The second is set if forward also reads `value` itself, and the third if a
  // CPU computes the gradient in fp32 even under bf16.
  enum class Product : uint8_t { kNone, kTransposed, kPlain };
  Product product = Product::kNone;
  bool reads_value = false;
  bool fp32_gradient = false;

  // While they are defined, these stand in for `value` in the products of
  // forward and of backward.
  kernels::Matrix packed;
  kernels::Matrix packed_for_backward;

  kernels::Matrix matrix() const {
    return packed.data.defined() ? packed : stored();
  }
  kernels::Matrix matrix_for_backward() const {
    return packed_for_backward.data.defined() ? packed_for_backward : stored();
  }
  kernels::Matrix stored() const {
    return source.storage.quantized() ? kernels::Matrix(value, source.storage)
                                      : kernels::Matrix(value);
  }

  // The shape and the type in which it is stored.
  std::vector<int64_t> held_shape() const;
  at::ScalarType held_dtype() const {
    return trainable ? at::kFloat : frozen_dtype.value_or(source.dtype());
  }
  int64_t held_elements() const;
  int64_t held_bytes() const;

  // Reads the whole of `source` into `value`.
  absl::Status LoadWhole(at::Device device);

  // Sets `packed` from `value`, if `kernels` multiply faster by a packed copy.
  void Pack(kernels::Kernels& kernels);

  // Sets both packed copies of a frozen bf16 matrix, for a CPU that multiplies
  // in bf16, and leaves any other parameter alone. The copies take
  // bytes_packed_for_training().
  absl::Status PackForTraining(kernels::Kernels& kernels);
  int64_t bytes_packed_for_training() const;
  // A CPU takes a long sum in slices, which a packed matrix does not have.
  bool packs_for_backward() const;
};

// Owns parameters at stable addresses, in the order in which they were added.
class ParameterTable {
 public:
  // Requires a new name.
  Parameter* Add(ParameterSpec spec, Source source, bool trainable);

  // Returns nullptr for an unknown name.
  Parameter* Find(std::string_view name) const;

  absl::Status LoadWhole(at::Device device);

  // The same for forward alone: holds each matrix packed where that is faster.
  absl::Status LoadPacked(kernels::Kernels& kernels);

  std::deque<Parameter>& all() { return parameters_; }
  const std::deque<Parameter>& all() const { return parameters_; }

 private:
  std::deque<Parameter> parameters_;
  absl::flat_hash_map<std::string, Parameter*> by_name_;
};

}  // namespace temper::models

#endif  // TEMPER_MODELS_PARAMETER_H_
