#include "models/components/block.h"

#include <algorithm>
#include <ranges>
#include <utility>
#include <variant>
#include <vector>

namespace temper::models {
namespace {

using at::Tensor;

// Computes what BranchSpec says. Saves its input, and recomputes the pre-norm
// in backward.
struct Branch {
  std::unique_ptr<Component> component;
  float scale = 1;
  // Either may be null.
  std::unique_ptr<Layer> pre_norm, post_norm;
  // Whether it matters only at Pass::read_rows.
  bool read_rows_only = false;

  // Whether the component itself adds the residual, in its last matmul.
  bool fused() const { return post_norm == nullptr && scale == 1; }

  Tensor Normed(const Pass& pass, const Tensor& x, Tape* tape) const {
    return pre_norm ? (*pre_norm)(pass, x, tape) : x;
  }

  bool SkipsRows(const Pass& pass) const {
    return read_rows_only && !pass.read_rows.empty();
  }

  Tensor Forward(const Pass& pass, const Tensor& x, const NamedTensors& values,
                 Tape* tape) const {
    if (SkipsRows(pass)) {
      kernels::Kernels& k = *pass.kernels;
      const Tensor rows = ToTensor(pass.read_rows);
      Tensor y = x.clone();
      k.Scatter(
          Forward(pass.Select(pass.read_rows), k.Gather(x, rows), values, tape),
          rows, y);
      return y;
    }
    const std::string side = component->side_input();
    Tensor y = component->Forward(pass, Normed(pass, x, tape),
                                  side.empty() ? Tensor() : values.at(side),
                                  tape, fused() ? x : Tensor());
    if (tape) tape->Save(this, {x, post_norm ? y : Tensor()});
    if (fused()) return y;
    if (post_norm) y = (*post_norm)(pass, y, tape);
    if (scale != 1) y = y.mul(scale);
    pass.kernels->Add(x, y);
    return y;
  }

  // Turns `d` from the gradient of the output into that of the input.
  void Backward(const Pass& pass, Tape& tape, Tensor& d,
                NamedTensors& gradients) const {
    if (SkipsRows(pass)) {
      const Tensor rows = ToTensor(pass.read_rows);
      Tensor d_read = pass.kernels->Gather(d, rows);
      Backward(pass.Select(pass.read_rows), tape, d_read, gradients);
      return pass.kernels->Scatter(d_read, rows, d);
    }
    std::vector<Tensor> saved = tape.Take(this);
    const Tensor& x = saved[0];
    Tensor d_y = scale == 1 ? d : d.mul(scale);
    if (post_norm) {
      const Tensor d_normed = std::exchange(d_y, {});
      post_norm->Backward(pass, std::exchange(saved[1], {}), d_normed, tape,
                          d_y);
    }
    const std::string side = component->side_input();
    Tensor none;
    const Tensor d_x = component->Backward(
        pass, [&] { return Normed(pass, x, nullptr); }, d_y, tape,
        side.empty() ? none : gradients[side]);
    if (pre_norm) {
      pre_norm->Backward(pass, x, d_x, tape, d);
    } else {
      pass.Add(d_x, d);
    }
  }
};

class Block final : public Stage {
 public:
  // `scale` may be null.
  Block(std::vector<std::string> inputs, int64_t width,
        std::vector<Branch> branches, std::unique_ptr<Layer> scale)
      : Stage(std::move(inputs), width),
        branches_(std::move(branches)),
        scale_(std::move(scale)) {}

  Tensor Forward(const Pass& pass, const NamedTensors& values,
                 Tape* tape) override {
    Tensor x = values.at(inputs()[0]);
    for (const Branch& branch : branches_) {
      x = branch.Forward(pass, x, values, tape);
    }
    return scale_ ? (*scale_)(pass, x, tape) : x;
  }

  void Backward(const Pass& pass, const NamedTensors& /*values*/,
                Tensor d_output, Tape& tape, NamedTensors& gradients) override {
    if (scale_) {
      const Tensor d_scaled = std::exchange(d_output, {});
      scale_->Backward(pass, {}, d_scaled, tape, d_output);
    }
    for (const Branch& branch : std::views::reverse(branches_)) {
      branch.Backward(pass, tape, d_output, gradients);
    }
    pass.Add(std::move(d_output), gradients[inputs()[0]]);
  }

  StageFootprint footprint(int64_t saved_bytes) const override {
    StageFootprint total;
    for (const Branch& branch : branches_) {
      auto [token, audio] = branch.component->footprint(saved_bytes);
      // The first branch's input is the stage's, which the caller counts.
      if (&branch != &branches_.front()) token.saved += 4 * width();
      if (branch.post_norm) token.saved += 4 * width();
      if (!branch.fused()) token.scratch += 4 * width();
      total = {Chain(total.token, token), Chain(total.audio, audio)};
    }
    return total;
  }

 private:
  // By the time of `first`'s backward, what `second` saved has been freed.
  static Footprint Chain(const Footprint& first, const Footprint& second) {
    return {.saved = first.saved + second.saved,
            .scratch = std::max(first.scratch - second.saved, second.scratch)};
  }

  const std::vector<Branch> branches_;
  const std::unique_ptr<Layer> scale_;
};

void AppendSharedKv(const BranchSpec& branch, const std::string& path,
                    const std::string& input, ModelBuilder& builder) {
  const auto* attention = std::get_if<AttentionSpec>(&branch.component);
  if (!attention || attention->kv_source != KvSource::kShares) return;
  builder.Append(MakeSharedKv(
      *attention, path, input,
      branch.pre_norm
          ? builder.Norm(path, *branch.pre_norm, builder.hidden_size())
          : nullptr,
      builder));
  builder.shared_kv[attention->window] = builder.model.stages.back().get();
}

}  // namespace

std::unique_ptr<Stage> MakeBlock(const LayerSpec& spec,
                                 const std::string& parent,
                                 const std::string& name, std::string input,
                                 ModelBuilder& builder, bool last) {
  const int64_t width = builder.hidden_size();
  const std::string path = builder.Container(parent, name, spec.class_name);
  std::vector<std::string>& classes = builder.tree.layer_classes;
  if (std::ranges::count(classes, spec.class_name) == 0) {
    classes.push_back(spec.class_name);
  }
  AppendSharedKv(spec.branches.front(), path, input, builder);
  std::vector<std::string> inputs = {std::move(input)};
  std::vector<Branch> branches(spec.branches.size());
  const auto make_norms = [&](size_t i) {
    if (const auto& norm = spec.branches[i].pre_norm) {
      branches[i].pre_norm = builder.Norm(path, *norm, width);
    }
    if (const auto& norm = spec.branches[i].post_norm) {
      branches[i].post_norm = builder.Norm(path, *norm, width);
    }
  };
  for (size_t i = 0; i < branches.size(); ++i) {
    branches[i].component = std::visit(
        [&](const auto& one) { return MakeComponent(one, path, builder); },
        spec.branches[i].component);
    branches[i].scale = spec.branches[i].scale;
    if (!spec.norms_last) make_norms(i);
    const std::string side = branches[i].component->side_input();
    if (!side.empty()) inputs.push_back(side);
  }
  for (size_t i = 0; spec.norms_last && i < branches.size(); ++i) make_norms(i);
  branches.back().read_rows_only =
      last && std::holds_alternative<MlpSpec>(spec.branches.back().component);
  std::unique_ptr<Layer> scale;
  if (spec.scaled) {
    scale = builder.Declare({path, spec.class_name, ModuleKind::kScaledLayer},
                            {{"layer_scalar", {1}, ModelBuilder::Constant(1)}});
    builder.fixed.push_back(path + ".layer_scalar");
  }
  return std::make_unique<Block>(std::move(inputs), width, std::move(branches),
                                 std::move(scale));
}

}  // namespace temper::models
