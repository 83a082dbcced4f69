#include "models/head.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace temper::models {
namespace {

class SoftCapped final : public Layer {
 public:
  SoftCapped(std::unique_ptr<Layer> head, int64_t outputs, float cap)
      : head_(std::move(head)), outputs_(outputs), cap_(cap) {}

  at::Tensor Forward(const Pass& pass, const at::Tensor& x, Tape* tape,
                     const at::Tensor& addend) override {
    const at::Tensor logits = head_->Forward(pass, x, tape, addend);
    if (tape) tape->Save(this, {logits});
    return pass.kernels->SoftCap(logits, cap_);
  }

  void Backward(const Pass& pass, const at::Tensor& x, const at::Tensor& d_y,
                Tape& tape, at::Tensor& d_x) override {
    const at::Tensor d_logits = tape.Take(this)[0];
    pass.kernels->SoftCapBackward(d_y, d_logits, cap_);
    head_->Backward(pass, x, d_logits, tape, d_x);
  }

  std::vector<Parameter*> parameters() const override {
    return head_->parameters();
  }

  Footprint footprint() const override {
    const Footprint own = head_->footprint();
    return {own.saved + 4 * outputs_, own.scratch};
  }

 private:
  const std::unique_ptr<Layer> head_;
  const int64_t outputs_;
  const float cap_;
};

}  // namespace

std::unique_ptr<Layer> WithSoftCap(std::unique_ptr<Layer> head, int64_t outputs,
                                   float cap) {
  return std::make_unique<SoftCapped>(std::move(head), outputs, cap);
}

void ApplyTemperature(const at::Tensor& logits, double temperature) {
  if (temperature != 1) logits.mul_(1 / temperature);
}

at::Tensor TrainHead(const Pass& pass, Layer& head, const at::Tensor& hidden,
                     const Readout& readout, absl::Span<const float> weights,
                     const at::Tensor& d_hidden) {
  const bool backward = d_hidden.defined();
  const int64_t count = std::ssize(readout.positions);
  const int64_t chunk = HeadChunkRows(
      count, head.parameters().front()->spec.shape[0], pass.device().is_gpu());
  const at::Tensor values = hidden.new_empty({count}, at::kFloat);
  for (int64_t begin = 0; begin < count; begin += chunk) {
    const auto rows =
        absl::MakeConstSpan(readout.positions).subspan(begin, chunk);
    const Pass part = pass.Select(rows);
    const at::Tensor indices = ToTensor(rows);
    const at::Tensor x = pass.kernels->Gather(hidden, indices);
    const at::Tensor weight =
        backward ? ToTensor(weights.subspan(begin, chunk)) : at::Tensor();

    // `y` is the head's output, and then that output's gradient.
    Tape tape;
    at::Tensor y = head(part, x, backward ? &tape : nullptr);
    const at::Tensor read = values.slice(0, begin, begin + chunk);
    if (readout.targets.empty() && !readout.read_logits) {
      read.copy_(y.flatten());
      if (backward) y.copy_(pass.device().Upload(weight.neg().unsqueeze(1)));
    } else {
      ApplyTemperature(y, readout.temperature);
      const auto targets = absl::MakeConstSpan(readout.targets);
      read.copy_(readout.read_logits
                     ? readout.read_logits(begin, y, weight)
                     : pass.kernels->CrossEntropy(
                           y, ToTensor(targets.subspan(begin, chunk)), weight));
      if (backward) ApplyTemperature(y, readout.temperature);
    }

    if (backward) {
      at::Tensor d_x;
      head.Backward(part, x, y, tape, d_x);
      pass.kernels->GatherBackward(d_x, indices, d_hidden);
    }
  }
  return pass.device().Download(values);
}

at::Tensor ReadHead(const Pass& pass, Layer& head, const at::Tensor& hidden,
                    const Readout& readout) {
  return TrainHead(pass, head, hidden, readout, {}, /*d_hidden=*/{});
}

int64_t HeadChunkRows(int64_t count, int64_t outputs, bool on_gpu) {
  // Each chunk reads the whole weight, so it needs enough rows to pay for that.
  const int64_t least_rows = on_gpu ? 1024 : 192;
  const int64_t logits = int64_t{on_gpu ? 256 : 16} << 20;
  const int64_t most = std::max(least_rows, logits / outputs);
  const int64_t chunks = std::max<int64_t>(1, (count + most - 1) / most);
  return (count + chunks - 1) / chunks;
}

}  // namespace temper::models
