#include "sharding/runtime/shards.h"

#include <cmath>
#include <utility>

#include "ATen/ops/empty.h"
#include "ATen/ops/zeros.h"
#include "base/exact_sum.h"

namespace temper::sharding {
namespace {

using models::Parameter;

bool IsMatrix(const Parameter& parameter) {
  return parameter.spec.shape.size() == 2;
}

// Returns a trained parameter's place in a whole buffer of its unit.
at::Tensor TrainedView(const UnitLayout& layout, size_t index,
                       const at::Tensor& buffer) {
  const Parameter& parameter = *layout.trained[index];
  return buffer
      .narrow(0, layout.trained_floats.offset(index), parameter.held_elements())
      .view(parameter.held_shape());
}

absl::Status LoadFrozenPart(const UnitLayout& layout, size_t index, int rank,
                            const at::Tensor& shard) {
  const Parameter& parameter = *layout.frozen[index];
  const ShardRange bytes = layout.frozen_bytes.Owned(index, rank);
  if (bytes.size() == 0) return absl::OkStatus();
  const int64_t size = parameter.held_bytes() / parameter.held_elements();
  ABSL_ASSIGN_OR_RETURN(
      const at::Tensor part,
      parameter.source.read(bytes.begin / size, bytes.end / size));
  shard.narrow(0, layout.frozen_bytes.OffsetInShard(index, rank), bytes.size())
      .copy_(part.to(parameter.held_dtype()).view(at::kByte));
  return absl::OkStatus();
}

}  // namespace

Shards::Shards(std::vector<UnitLayout> units, const Strategy& strategy,
               distributed::Group& group, distributed::Group& replicas,
               kernels::Kernels& kernels, kernels::Kernels& host_kernels)
    : layouts_(std::move(units)),
      strategy_(strategy),
      offloaded_(strategy.Offloads(kernels.device().is_gpu())),
      pinned_(offloaded_ && strategy.pin_memory),
      whole_(
          strategy.KeepsWholeWeights(kernels.device().is_gpu(), group.size())),
      matrix_type_(kernels.activation_type()),
      group_(group),
      replicas_(replicas),
      device_(kernels.device()),
      optimizer_kernels_(offloaded_ ? host_kernels : kernels),
      buffers_(layouts_.size()) {
  const int rank = group_.rank();
  for (size_t unit = 0; unit < layouts_.size(); ++unit) {
    const FlatLayout& flat = layouts_[unit].trained_floats;
    Buffers& own = buffers_[unit];
    own.gradient_shard =
        at::empty({flat.shard_size()}, optimizer_kernels_.device().id());
    if (whole_) {
      own.trained = NewShard(flat.whole_size(), at::kFloat);
      own.trained_shard =
          own.trained.narrow(0, rank * flat.shard_size(), flat.shard_size());
      if (matrix_type_ != at::kFloat && layouts_[unit].mostly_frozen()) {
        own.rounded = OnDevice({flat.whole_size()}, matrix_type_);
      }
      BindTrained(unit);
    } else {
      own.trained_shard = NewShard(flat.shard_size(), at::kFloat);
    }
    for (size_t i = 0; i < layouts_[unit].trained.size(); ++i) {
      const ShardRange range = flat.Owned(i, rank);
      const int64_t start = flat.OffsetInShard(i, rank);
      slices_.push_back({layouts_[unit].trained[i], unit, i, range,
                         own.trained_shard.narrow(0, start, range.size()),
                         own.gradient_shard.narrow(0, start, range.size())});
    }
  }
}

at::Tensor Shards::NewShard(int64_t size, at::ScalarType type) const {
  const at::Tensor zeros = at::zeros(
      {size}, at::dtype(type).device(optimizer_kernels_.device().id()));
  return pinned_ ? device_.Pin(zeros) : zeros;
}

at::Tensor Shards::OnDevice(at::IntArrayRef sizes, at::ScalarType type) const {
  return at::empty(sizes, at::dtype(type).device(device_.id()));
}

absl::Status Shards::LoadFrozen() {
  for (size_t unit = 0; unit < layouts_.size(); ++unit) {
    const UnitLayout& layout = layouts_[unit];
    at::Tensor& shard = buffers_[unit].frozen_shard;
    if (!whole_) shard = NewShard(layout.frozen_bytes.shard_size(), at::kByte);
    for (size_t i = 0; i < layout.frozen.size(); ++i) {
      ABSL_RETURN_IF_ERROR(
          whole_ ? layout.frozen[i]->LoadWhole(device_.id())
                 : LoadFrozenPart(layout, i, group_.rank(), shard));
    }
  }
  return absl::OkStatus();
}

absl::Status Shards::LoadTrained(SourceOf source_of) {
  for (const Slice& slice : slices_) {
    ABSL_ASSIGN_OR_RETURN(const models::Source source,
                          source_of(*slice.parameter));
    if (slice.range.size() == 0) continue;
    ABSL_ASSIGN_OR_RETURN(const at::Tensor part,
                          source.read(slice.range.begin, slice.range.end));
    slice.weight.copy_(part);
  }
  return PublishWeights();
}

void Shards::BindTrained(size_t unit) {
  const UnitLayout& layout = layouts_[unit];
  const Buffers& own = buffers_[unit];
  for (size_t i = 0; i < layout.trained.size(); ++i) {
    Parameter& parameter = *layout.trained[i];
    const bool rounded = own.rounded.defined() && IsMatrix(parameter);
    parameter.value =
        vectors_.contains(&parameter)
            ? vectors_.at(&parameter)
            : TrainedView(layout, i, rounded ? own.rounded : own.trained);
  }
}

void Shards::Prefetch(size_t unit) {
  Buffers& own = buffers_[unit];
  if (own.trained.defined()) return;
  const auto start = [&](const at::Tensor& shard, at::ScalarType type) {
    at::Tensor whole = OnDevice({shard.numel() * group_.size()}, type);
    if (shard.numel() > 0) {
      own.gathering.push_back(
          group_.AllGather(device_.Upload(shard).to(type), whole));
    }
    return whole;
  };
  own.frozen = start(own.frozen_shard, at::kByte);
  own.trained = start(own.trained_shard, matrix_type_);
}

absl::Status Shards::Gather(size_t unit) {
  Prefetch(unit);
  Buffers& own = buffers_[unit];
  if (own.gathering.empty()) return absl::OkStatus();
  for (distributed::Pending& pending : std::exchange(own.gathering, {})) {
    ABSL_RETURN_IF_ERROR(pending.Wait());
  }
  const UnitLayout& layout = layouts_[unit];
  for (size_t i = 0; i < layout.frozen.size(); ++i) {
    Parameter& parameter = *layout.frozen[i];
    parameter.value =
        own.frozen
            .narrow(0, layout.frozen_bytes.offset(i), parameter.held_bytes())
            .view(parameter.held_dtype())
            .view(parameter.held_shape());
  }
  BindTrained(unit);
  return absl::OkStatus();
}

void Shards::Release(size_t unit) {
  if (whole_) return;
  for (Parameter* parameter : layouts_[unit].frozen) parameter->value.reset();
  for (Parameter* parameter : layouts_[unit].trained) parameter->value.reset();
  buffers_[unit].frozen.reset();
  buffers_[unit].trained.reset();
}

void Shards::OpenGradients(size_t unit, size_t index) {
  const UnitLayout& layout = layouts_[unit];
  Buffers& own = buffers_[unit];
  if (layout.trained.empty()) return;
  if (index == own.gradients.size()) {
    if (strategy_.SumsGradientsInPlace(device_.is_gpu(), group_.size(),
                                       !own.summing && index == 0)) {
      own.gradients.push_back(own.summing ? own.gradient_shard
                                          : own.gradient_shard.zero_());
    } else {
      own.gradients.push_back(
          OnDevice({layout.trained_floats.whole_size()}, at::kFloat).zero_());
    }
  }
  for (size_t i = 0; i < layout.trained.size(); ++i) {
    layout.trained[i]->gradient =
        TrainedView(layout, i, own.gradients.at(index));
  }
}

absl::Status Shards::ReduceGradients(size_t unit,
                                     absl::Span<const int> owners) {
  const std::vector<at::Tensor> gradients =
      std::exchange(buffers_[unit].gradients, {});
  if (gradients.empty()) return absl::OkStatus();
  for (Parameter* parameter : layouts_[unit].trained)
    parameter->gradient.reset();
  if (group_.size() == 1) {
    for (const at::Tensor& gradient : gradients) AddToSum(unit, gradient);
    return absl::OkStatus();
  }
  ABSL_RETURN_IF_ERROR(CompleteReduction());
  Reduction& reduction = reduction_.emplace(Reduction{unit});
  const int64_t size = buffers_[unit].gradient_shard.numel();
  if (device_.is_gpu()) {
    reduction.terms = {OnDevice({size}, at::kFloat)};
    reduction.pending.push_back(
        group_.ReduceScatter(gradients[0], reduction.terms[0]));
    return absl::OkStatus();
  }
  // An all-to-all lets us choose the order of the sum, unlike a reduce-scatter.
  // Exchange i carries each rank's gradient i. A rank that has fewer sends its
  // last one again, which no one adds.
  std::vector<at::Tensor> received;
  std::vector<size_t> taken(group_.size());
  const int64_t count = owners.empty() ? group_.size() : std::ssize(owners);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t rank = owners.empty() ? i : owners[i];
    const size_t index = taken[rank]++;
    if (index == received.size()) {
      received.push_back(OnDevice({group_.size(), size}, at::kFloat));
      reduction.pending.push_back(group_.AllToAll(
          gradients[std::min(index, gradients.size() - 1)], received.back()));
    }
    reduction.terms.push_back(received[index][rank]);
  }
  return absl::OkStatus();
}

void Shards::AddToSum(size_t unit, const at::Tensor& part) {
  Buffers& own = buffers_[unit];
  const bool first = !std::exchange(own.summing, true);
  if (part.is_same(own.gradient_shard)) return;
  const at::Tensor term = offloaded_ ? device_.Download(part) : part;
  if (offloaded_) device_.Wait();
  if (first) {
    own.gradient_shard.copy_(term);
  } else {
    optimizer_kernels_.Add(term, own.gradient_shard);
  }
}

absl::Status Shards::CompleteReduction() {
  std::optional<Reduction> reduction = std::exchange(reduction_, std::nullopt);
  if (!reduction) return absl::OkStatus();
  for (distributed::Pending& pending : reduction->pending) {
    ABSL_RETURN_IF_ERROR(pending.Wait());
  }
  for (const at::Tensor& term : reduction->terms) {
    AddToSum(reduction->unit, term);
  }
  return absl::OkStatus();
}

absl::StatusOr<GradientTotals> Shards::FinishGradients() {
  ABSL_RETURN_IF_ERROR(CompleteReduction());
  std::vector<at::Tensor> blocks;
  int64_t zeros = 0;
  for (Buffers& own : buffers_) {
    if (own.gradient_shard.numel() == 0) continue;
    if (!std::exchange(own.summing, false)) own.gradient_shard.zero_();
    ABSL_RETURN_IF_ERROR(replicas_.AllReduce(own.gradient_shard).Wait());
    blocks.push_back(own.gradient_shard.view({-1, FlatLayout::kBlock}));
    zeros -= own.gradient_shard.numel();
  }
  ExactSum squares;
  zeros += optimizer_kernels_.AddSquares(blocks, squares);
  // Elements outside every slice are padding.
  for (const Slice& slice : slices_) zeros += slice.range.size();
  ABSL_RETURN_IF_ERROR(group_.Sum(absl::MakeSpan(squares.limbs())));
  ABSL_RETURN_IF_ERROR(group_.Sum(absl::MakeSpan(&zeros, 1)));
  return GradientTotals{std::sqrt(squares.Value()), zeros};
}

absl::Status Shards::PublishWeights() {
  if (!whole_) {
    return matrix_type_ == at::kFloat ? absl::OkStatus() : ShareVectors();
  }
  for (const Buffers& own : buffers_) {
    if (own.trained.numel() == 0) continue;
    ABSL_RETURN_IF_ERROR(
        group_.AllGather(own.trained_shard, own.trained).Wait());
    if (own.rounded.defined()) own.rounded.copy_(own.trained);
  }
  return absl::OkStatus();
}

// Each rank writes its parts among zeros, so the sum over the ranks is exact.
absl::Status Shards::ShareVectors() {
  std::vector<std::pair<const Slice*, int64_t>> places;
  int64_t size = 0;
  for (const Slice& slice : slices_) {
    if (IsMatrix(*slice.parameter)) continue;
    places.emplace_back(&slice, size);
    size += slice.parameter->held_elements();
  }
  if (size == 0) return absl::OkStatus();
  const at::Tensor sum = at::zeros({size}, optimizer_kernels_.device().id());
  for (const auto& [slice, first] : places) {
    if (slice->range.size() == 0) continue;
    sum.narrow(0, first + slice->range.begin, slice->range.size())
        .copy_(slice->weight);
  }
  ABSL_RETURN_IF_ERROR(group_.AllReduce(sum).Wait());
  const at::Tensor all = device_.Upload(sum);
  for (const auto& [slice, first] : places) {
    const Parameter& parameter = *slice->parameter;
    vectors_[&parameter] = all.narrow(0, first, parameter.held_elements())
                               .view(parameter.held_shape());
  }
  return absl::OkStatus();
}

std::vector<int64_t> Shards::SizesAtRoot(const Slice& slice, int root) const {
  std::vector<int64_t> sizes(group_.size());
  if (group_.rank() != root) return sizes;
  for (int rank = 0; rank < group_.size(); ++rank) {
    sizes[rank] =
        layouts_[slice.unit].trained_floats.Owned(slice.index, rank).size();
  }
  return sizes;
}

absl::StatusOr<at::Tensor> Shards::Collect(const Slice& slice,
                                           const at::Tensor& part, int root) {
  if (group_.size() == 1) return part;
  at::Tensor whole = part.new_empty(
      {group_.rank() == root ? slice.parameter->held_elements() : 0});
  std::vector<int64_t> sent(group_.size());
  sent[root] = part.numel();
  ABSL_RETURN_IF_ERROR(
      group_.AllToAll(part, whole, sent, SizesAtRoot(slice, root)).Wait());
  return whole;
}

absl::StatusOr<at::Tensor> Shards::Distribute(const Slice& slice,
                                              const at::Tensor& whole,
                                              int root) {
  if (group_.size() == 1) return whole;
  at::Tensor part = slice.weight.new_empty({slice.range.size()});
  std::vector<int64_t> received(group_.size());
  received[root] = part.numel();
  ABSL_RETURN_IF_ERROR(
      group_
          .AllToAll(group_.rank() == root ? whole : part.new_empty({0}), part,
                    SizesAtRoot(slice, root), received)
          .Wait());
  return part;
}

}  // namespace temper::sharding
