// One rank's part of a model: its shards of the weights and of the gradients.
// Whoever runs the model says when a unit is needed:
//
//   ABSL_RETURN_IF_ERROR(shards.Gather(unit));
//   shards.OpenGradients(unit, 0);
//   ...  // The backward of the unit's stages, for one micro-batch.
//   ABSL_RETURN_IF_ERROR(shards.ReduceGradients(unit, {}));
//   shards.Release(unit);
//
// Every rank must make the same calls in the same order. A single rank, or one
// that keeps whole weights, makes them too, and most of them then do nothing.
//
// Where activations are bf16, units are gathered in bf16 too, and a whole unit
// that is mostly frozen keeps a bf16 copy. Only matrices are rounded: the model
// sees gains, biases and other trained vectors in fp32.

#ifndef TEMPER_SHARDING_RUNTIME_SHARDS_H_
#define TEMPER_SHARDING_RUNTIME_SHARDS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "ATen/core/Tensor.h"
#include "absl/functional/function_ref.h"
#include "distributed/collectives.h"
#include "kernels/kernels.h"
#include "sharding/runtime/unit_layout.h"
#include "sharding/strategy.h"

namespace temper::sharding {

// The part of a trained parameter that this rank updates. It may be empty.
struct Slice {
  const models::Parameter* parameter = nullptr;
  size_t unit = 0;
  // Its index among the unit's trained parameters.
  size_t index = 0;
  // The parameter's elements that it covers, counted row-major.
  ShardRange range;
  // All are fp32 [range.size()]. `moments` belongs to the optimiser.
  at::Tensor weight;
  at::Tensor gradient;
  std::vector<at::Tensor> moments;
};

struct GradientTotals {
  // NaN if any element is not finite.
  double norm = 0;
  int64_t zeros = 0;
};

class Shards {
 public:
  using SourceOf = absl::FunctionRef<absl::StatusOr<models::Source>(
      const models::Parameter&)>;

  // `units` are laid out for `group`, whose ranks together hold one copy of the
  // model. The ranks of `replicas` hold the same part of different copies.
  // Unless `strategy` shards, only gradients and moments are divided. Units are
  // gathered for `kernels`; `host_kernels` are the CPU's.
  Shards(std::vector<UnitLayout> units, const Strategy& strategy,
         distributed::Group& group, distributed::Group& replicas,
         kernels::Kernels& kernels, kernels::Kernels& host_kernels);

  const std::vector<UnitLayout>& units() const { return layouts_; }
  distributed::Group& group() const { return group_; }
  // Whether every unit is always gathered.
  bool whole() const { return whole_; }

  // The kernels of the device that holds the slices: the CPU's if offloaded.
  kernels::Kernels& optimizer_kernels() const { return optimizer_kernels_; }

  // One for each trained parameter, unit by unit.
  std::vector<Slice>& slices() { return slices_; }

  // Both read only this rank's shards. LoadTrained may be called again.
  absl::Status LoadFrozen();
  absl::Status LoadTrained(SourceOf source_of);

  // Gather all-gathers the unit's parameters, which stay valid until Release.
  // Prefetch starts it early. All three are idempotent.
  void Prefetch(size_t unit);
  absl::Status Gather(size_t unit);
  void Release(size_t unit);

  // Points the unit's trained parameters at the gradients of this rank's
  // `index`th micro-batch since the last reduction. They start as zeros.
  void OpenGradients(size_t unit, size_t index);

  // Adds every rank's gradients of the unit to the step's sum, and frees them.
  // `owners` gives the rank of each micro-batch, in the order in which a CPU
  // adds them. Empty means one for each rank in turn, which a GPU requires. The
  // reduction may run in the background until the next call.
  absl::Status ReduceGradients(size_t unit, absl::Span<const int> owners);

  // Completes the step's sums in Slice::gradient. The next reduction starts
  // anew.
  absl::StatusOr<GradientTotals> FinishGradients();

  // Makes changes to Slice::weight visible to the model. Call it after each
  // optimiser step.
  absl::Status PublishWeights();

  // Joins every rank's `part`, which covers its slice's range, into a flat
  // tensor on rank `root` of group(). The others get an empty one.
  absl::StatusOr<at::Tensor> Collect(const Slice& slice, const at::Tensor& part,
                                     int root);

  // The reverse: returns this rank's part of root's `whole`.
  absl::StatusOr<at::Tensor> Distribute(const Slice& slice,
                                        const at::Tensor& whole, int root);

 private:
  struct Buffers {
    at::Tensor frozen_shard;
    at::Tensor trained_shard;
    at::Tensor gradient_shard;
    // Defined from Prefetch to Release.
    at::Tensor frozen;
    at::Tensor trained;
    std::vector<distributed::Pending> gathering;
    // A copy of `trained` in bf16, if the unit keeps one.
    at::Tensor rounded;
    // One for each micro-batch, from OpenGradients to ReduceGradients.
    std::vector<at::Tensor> gradients;
    // Whether `gradient_shard` holds anything of this step.
    bool summing = false;
  };

  struct Reduction {
    size_t unit = 0;
    // What is to be added to the unit's sum, in order, once `pending` ends.
    std::vector<at::Tensor> terms;
    std::vector<distributed::Pending> pending;
  };

  // Returns zeros on the device that holds the shards.
  at::Tensor NewShard(int64_t size, at::ScalarType type) const;
  at::Tensor OnDevice(at::IntArrayRef sizes, at::ScalarType type) const;
  void BindTrained(size_t unit);
  absl::Status ShareVectors();
  void AddToSum(size_t unit, const at::Tensor& part);
  absl::Status CompleteReduction();
  // How many elements each rank owns, or zeros unless this rank is `root`.
  std::vector<int64_t> SizesAtRoot(const Slice& slice, int root) const;

  const std::vector<UnitLayout> layouts_;
  const Strategy strategy_;
  const bool offloaded_;
  const bool pinned_;
  const bool whole_;
  const at::ScalarType matrix_type_;
  distributed::Group& group_;
  distributed::Group& replicas_;
  kernels::Device& device_;
  kernels::Kernels& optimizer_kernels_;
  std::vector<Buffers> buffers_;
  std::vector<Slice> slices_;
  // The whole of each trained vector, if units are gathered in bf16.
  std::map<const models::Parameter*, at::Tensor> vectors_;
  std::optional<Reduction> reduction_;
};

}  // namespace temper::sharding

#endif  // TEMPER_SHARDING_RUNTIME_SHARDS_H_
