#include "models/decoder.h"

#include <utility>

#include "ATen/ops/cat.h"
#include "absl/strings/str_cat.h"
#include "models/decoder_block.h"
#include "models/layer_stage.h"

namespace temper::models {
namespace {

class BlockStage final : public Stage {
 public:
  BlockStage(std::string input, std::string output, int64_t width,
             std::unique_ptr<DecoderBlock> block)
      : Stage({std::move(input)}, std::move(output), width),
        block_(Use(std::move(block))) {}

  at::Tensor Forward(const Pass& pass, const NamedTensors& values,
                     Tape* tape) override {
    return block_->Forward(pass, values.at(inputs()[0]), tape);
  }

  void Backward(const Pass& pass, const NamedTensors& values,
                at::Tensor d_output, Tape& tape,
                NamedTensors& gradients) override {
    pass.Add(block_->Backward(pass, values.at(inputs()[0]), std::move(d_output),
                              tape),
             gradients[inputs()[0]]);
  }

  Footprint footprint(int64_t stash_bytes) const override {
    return block_->footprint(stash_bytes);
  }

 private:
  const std::unique_ptr<DecoderBlock> block_;
};

// Puts two inputs of one width side by side.
class JoinStage final : public Stage {
 public:
  JoinStage(std::string left, std::string right, std::string output,
            int64_t input_width)
      : Stage({std::move(left), std::move(right)}, std::move(output),
              2 * input_width) {}

  at::Tensor Forward(const Pass& /*pass*/, const NamedTensors& values,
                     Tape* /*tape*/) override {
    return at::cat({values.at(inputs()[0]), values.at(inputs()[1])}, 1);
  }

  void Backward(const Pass& pass, const NamedTensors& /*values*/,
                at::Tensor d_output, Tape& /*tape*/,
                NamedTensors& gradients) override {
    const int64_t half = width() / 2;
    for (int side = 0; side < 2; ++side) {
      pass.Add(d_output.narrow(1, side * half, half).contiguous(),
               gradients[inputs()[side]]);
    }
  }

  Footprint footprint(int64_t /*stash_bytes*/) const override {
    return {.scratch = 4 * width()};
  }
};

// Appends stages to a model. Each method returns the name of its output.
class Builder {
 public:
  Builder(const DecoderConfig& config, const LayerFactory& make, Model& model)
      : config_(config), make_(make), stages_(model.stages) {}

  std::string Apply(const std::string& path, const std::string& input) {
    return Append<LayerStage>(input, NextName(), config_.hidden_size,
                              make_(path));
  }

  std::string Block(const std::string& path, int64_t window,
                    const std::string& input) {
    return Append<BlockStage>(
        input, NextName(), config_.hidden_size,
        std::make_unique<DecoderBlock>(config_, path, window, rope_, make_));
  }

  std::string Join(const std::string& left, const std::string& right) {
    return Append<JoinStage>(left, right, NextName(), config_.hidden_size);
  }

 private:
  std::string NextName() const {
    return absl::StrCat("hidden.", stages_.size());
  }

  template <typename Kind, typename... Args>
  std::string Append(Args&&... args) {
    return stages_
        .emplace_back(std::make_unique<Kind>(std::forward<Args>(args)...))
        ->output();
  }

  const DecoderConfig& config_;
  const LayerFactory& make_;
  std::vector<std::unique_ptr<Stage>>& stages_;
  const std::shared_ptr<RopeTable> rope_ =
      std::make_shared<RopeTable>(config_.rope);
};

}  // namespace

Model BuildDecoder(const DecoderConfig& config, HeadKind head, int depths,
                   const LayerFactory& make) {
  Model model;
  Builder add(config, make, model);
  std::string hidden = add.Apply("model.embed_tokens", TokensName());
  for (size_t i = 0; i < config.windows.size(); ++i) {
    hidden =
        add.Block(absl::StrCat("model.layers.", i), config.windows[i], hidden);
  }
  model.outputs.push_back(add.Apply("model.norm", hidden));

  for (int depth = 0; depth < depths; ++depth) {
    const std::string path = absl::StrCat("mtp.", depth);
    const std::string next =
        add.Apply(path + ".enorm",
                  add.Apply("model.embed_tokens", TokensName(depth + 1)));
    const std::string state = add.Apply(path + ".hnorm", model.outputs.back());
    hidden = add.Apply(path + ".eh_proj", add.Join(next, state));
    hidden =
        add.Block(absl::StrCat(path, ".layer"), config.windows.back(), hidden);
    model.outputs.push_back(add.Apply(path + ".final_layernorm", hidden));
  }
  model.head = make(head == HeadKind::kScore ? "score" : "lm_head");
  return model;
}

}  // namespace temper::models
