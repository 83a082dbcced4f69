#include "checkpoint/merge_check.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <set>
#include <utility>

#include "ATen/ops/zeros.h"
#include "absl/log/log.h"
#include "models/decode_cache.h"

namespace temper::checkpoint {
namespace {

using models::Parameter;

// The error allowed in a merge, as a share of the update's effect.
constexpr double kShareOfEffect = 0.01;
// A bound on the error of reordered fp32 sums, relative to the logits.
constexpr double kFp32Error = 1e-4;

void Load(const models::Layer& layer, absl::Status& status) {
  for (Parameter* parameter : layer.parameters()) {
    status.Update(parameter->LoadWhole(at::kCPU));
    // Forward cannot fail, so it goes on with zeros.
    if (!parameter->value.defined()) {
      parameter->value =
          at::zeros(parameter->held_shape(), parameter->held_dtype());
    }
  }
}

// Holds a layer's weights only while it runs.
class OnDemandLayer final : public models::Layer {
 public:
  // Read errors are reported through `status`.
  OnDemandLayer(std::unique_ptr<Layer> layer, absl::Status& status)
      : layer_(std::move(layer)), status_(status) {}

  at::Tensor Forward(const models::Pass& pass, const at::Tensor& x,
                     models::Tape* tape, const at::Tensor& addend) override {
    Load(*layer_, status_);
    at::Tensor y = layer_->Forward(pass, x, tape, addend);
    for (Parameter* parameter : parameters()) parameter->value.reset();
    return y;
  }

  void Backward(const models::Pass& /*pass*/, const at::Tensor& /*x*/,
                const at::Tensor& /*d_y*/, models::Tape& /*tape*/,
                at::Tensor& /*d_x*/) override {
    LOG(FATAL) << "A probe has no backward.";
  }

  std::vector<Parameter*> parameters() const override {
    return layer_->parameters();
  }

 private:
  const std::unique_ptr<Layer> layer_;
  absl::Status& status_;
};

// Returns a - b less each row's mean, since a shift of all of a token's logits
// changes no probability. A reward model's single score is left as it is.
at::Tensor Change(const at::Tensor& a, const at::Tensor& b) {
  at::Tensor change = a.sub(b);
  if (change.size(1) > 1) change.sub_(change.mean(1, /*keepdim=*/true));
  return change;
}

double Dot(const at::Tensor& a, const at::Tensor& b) {
  const auto left = models::Elements<float>(a);
  const auto right = models::Elements<float>(b);
  double sum = 0;
  for (size_t i = 0; i < left.size(); ++i) {
    sum += static_cast<double>(left[i]) * right[i];
  }
  return sum;
}

double Length(const at::Tensor& x) { return std::sqrt(Dot(x, x)); }

}  // namespace

at::Tensor HeadOutputs(const models::Model& model, models::Pass pass,
                       const std::vector<int32_t>& tokens) {
  models::DecodeCache cache;
  cache.Advance({{0, std::ssize(tokens)}}, pass);
  return (*model.head)(
      pass,
      models::Infer(model.stages, pass,
                    {{models::TokensName(), models::ToTensor(tokens)}}),
      nullptr);
}

absl::StatusOr<at::Tensor> ProbeLayerByLayer(
    const models::Architecture& architecture, const peft::BuildSpec& build_spec,
    absl::FunctionRef<at::Tensor(const models::Model&)> probe) {
  absl::Status status;
  // These never run, so their few parameters are read at once.
  std::set<std::string> holders;
  for (const models::Module& module : architecture.tree.modules) {
    if (module.kind == models::ModuleKind::kHolder) holders.insert(module.path);
  }
  models::Architecture on_demand = architecture;
  on_demand.build = [&](const models::LayerFactory& make) {
    return architecture.build(
        [&](const std::string& path) -> std::unique_ptr<models::Layer> {
          std::unique_ptr<models::Layer> layer = make(path);
          if (!holders.contains(path))
            return std::make_unique<OnDemandLayer>(std::move(layer), status);
          Load(*layer, status);
          return layer;
        });
  };
  at::Tensor logits = probe(peft::BuildModel(on_demand, build_spec)->model);
  ABSL_RETURN_IF_ERROR(status);
  return logits;
}

absl::StatusOr<MergeQuality> CheckMergedLogits(const MergeLogits& logits) {
  const double fp32_error = kFp32Error * Length(logits.tuned);
  if (!std::isfinite(fp32_error + Length(logits.written))) {
    return absl::DataLossError(
        "The model's logits on a probe are not finite, so nothing was written. "
        "Check its weights and those of the adapter.");
  }
  const at::Tensor effect = Change(
      logits.tuned, logits.untuned.defined() ? logits.untuned : logits.tuned);
  const double size = Length(effect);
  const double error = Length(Change(logits.merged, logits.tuned));
  if (std::isnan(error) || error > kShareOfEffect * size + fp32_error) {
    return absl::DataLossError(absl::StrFormat(
        "Even before rounding, the merged model's logits on a probe are %.3g "
        "from the unmerged model's, which the update moves by %.3g. So nothing "
        "was written. This is a fault in Temper: please report it.",
        error, size));
  }

  MergeQuality quality{
      .max_logit_difference =
          logits.written.sub(logits.tuned).abs_().max().item<double>()};
  if (size > fp32_error) {
    const at::Tensor found = Change(logits.written, logits.untuned);
    const double kept = Dot(found, effect) / (size * size);
    quality.update_kept = kept;
    quality.rounding_noise = Length(found.sub_(effect, kept)) / size;
  }
  return quality;
}

absl::Status CheckWrittenWeights(const models::ModuleTree& tree,
                                 const models::Sources& merged,
                                 const models::Sources& written,
                                 WeightRounder& rounder) {
  for (const models::Module& module : tree.modules) {
    for (const models::ParameterSpec& spec : module.parameters) {
      if (!merged.contains(spec.name)) continue;
      const models::Source& stored =
          written.at(models::SourceName(written, spec));
      ABSL_RETURN_IF_ERROR(rounder.Convert(
          spec, merged.at(spec.name),
          [&](int64_t first, const at::Tensor& expected) -> absl::Status {
            ABSL_ASSIGN_OR_RETURN(const at::Tensor found,
                                  stored.read(first, first + expected.numel()));
            if (found.dtype() == expected.dtype() &&
                std::memcmp(found.const_data_ptr(), expected.const_data_ptr(),
                            expected.nbytes()) == 0) {
              return absl::OkStatus();
            }
            return absl::DataLossError(absl::StrFormat(
                "%s reads back as other than the merged weight, so nothing was "
                "written. Check the disk, and that nothing changes the model's "
                "or the adapter's files during the merge.",
                spec.name));
          }));
    }
  }
  return absl::OkStatus();
}

}  // namespace temper::checkpoint
