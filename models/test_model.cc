#include "models/test_model.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "base/testing.h"
#include "models/attention_backend.h"
#include "models/head.h"
#include "nlohmann/json.hpp"

namespace temper::models {
namespace {

// Returns each position's token `ahead` places on, or 0 past a document's end.
std::vector<int32_t> Shifted(const Documents& documents, size_t ahead) {
  std::vector<int32_t> tokens;
  for (const auto& document : documents) {
    for (size_t i = ahead; i < document.size() + ahead; ++i) {
      tokens.push_back(i < document.size() ? document[i] : 0);
    }
  }
  return tokens;
}

Readout Predicting(const Documents& documents, size_t ahead) {
  Readout readout;
  size_t start = 0;
  for (const auto& document : documents) {
    for (size_t i = 0; i + ahead < document.size(); ++i) {
      readout.positions.push_back(static_cast<int32_t>(start + i));
      readout.targets.push_back(document[i + ahead]);
    }
    start += document.size();
  }
  return readout;
}

void Backward(Model& model, const Pass& pass, const Documents& documents,
              const NamedTensors& values, size_t targets,
              std::vector<Tape>& tapes) {
  const std::vector<float> weights(targets, 1.0F / static_cast<float>(targets));
  NamedTensors gradients;
  for (size_t depth = 0; depth < model.outputs.size(); ++depth) {
    const at::Tensor& hidden = values.at(model.outputs[depth]);
    TrainHead(
        pass, *model.head, hidden, Predicting(documents, depth + 1), weights,
        gradients[model.outputs[depth]] = hidden.new_zeros(hidden.sizes()));
  }
  for (size_t i = model.stages.size(); i-- > 0;) {
    Stage& stage = *model.stages[i];
    stage.Backward(pass, values, gradients.at(stage.output()), tapes[i],
                   gradients);
  }
}

}  // namespace

std::filesystem::path FixtureFolder(std::string_view name) {
  return std::filesystem::path("models/testdata") / name;
}

io::Json FixtureConfig(std::string_view name, std::string_view patch) {
  io::Json config = Must(io::ReadJsonFile(FixtureFolder(name) / "config.json"));
  config.merge_patch(Must(io::ParseJson(patch, "patch")));
  return config;
}

void Materialize(ParameterTable& table) {
  for (Parameter& p : table.all()) {
    p.value = Must(p.source.ReadWhole(p.spec)).data.to(p.held_dtype()).clone();
    if (p.trainable) p.gradient = p.value.new_zeros(p.value.sizes());
  }
}

std::vector<float> LogProbs(Model& model, Pass pass, const Documents& documents,
                            bool backward, NamedTensors inputs) {
  std::vector<int64_t> lengths;
  std::vector<int32_t> positions;
  pass.document_lengths.clear();
  for (const auto& document : documents) {
    lengths.push_back(std::ssize(document));
    for (int32_t i = 0; i < lengths.back(); ++i) positions.push_back(i);
    pass.document_lengths.resize(positions.size(),
                                 static_cast<int32_t>(document.size()));
  }
  DocumentAttention attention(lengths);
  pass.attention = &attention;
  pass.positions = ToTensor(positions);

  NamedTensors values = std::move(inputs);
  for (int ahead = 0; ahead < std::ssize(model.outputs); ++ahead) {
    values[TokensName(ahead)] = ToTensor(Shifted(documents, ahead));
  }
  std::vector<Tape> tapes(model.stages.size());
  for (size_t i = 0; i < tapes.size(); ++i) {
    Stage& stage = *model.stages[i];
    values[stage.output()] =
        stage.Forward(pass, values, backward ? &tapes[i] : nullptr);
  }
  std::vector<float> all;
  for (size_t depth = 0; depth < model.outputs.size(); ++depth) {
    const at::Tensor read =
        ReadHead(pass, *model.head, values.at(model.outputs[depth]),
                 Predicting(documents, depth + 1));
    for (const float value : Elements<float>(read)) all.push_back(value);
  }
  if (backward) Backward(model, pass, documents, values, all.size(), tapes);
  return all;
}

double MeanLoss(const std::vector<float>& log_probs) {
  return -std::accumulate(log_probs.begin(), log_probs.end(), 0.0) /
         static_cast<double>(log_probs.size());
}

double MaxGap(const std::vector<float>& a, const std::vector<float>& b) {
  CHECK_EQ(a.size(), b.size());
  double gap = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (std::isnan(a[i] - b[i])) return std::numeric_limits<double>::infinity();
    gap = std::max<double>(gap, std::abs(a[i] - b[i]));
  }
  return gap;
}

void ExpectGradientsFitDifferences(ParameterTable& table, Model& model,
                                   const Pass& pass,
                                   const Documents& documents) {
  for (Parameter& p : table.all()) {
    if (!p.trainable) continue;
    const at::Tensor start = p.value;
    const at::Tensor noise = NormalTensor(p.spec.name, p.spec.shape);
    const auto norm = p.gradient.norm().item<double>();
    const double size = 4e-3 / std::max(1.0, norm);
    // The gradient's own direction shows a wrong length, and a random one a
    // part that is missing.
    for (const at::Tensor& along : {p.gradient, noise}) {
      const at::Tensor unit = along.div(along.norm().clamp_min(1e-30));
      const auto loss_at = [&](double step) {
        p.value = start.add(unit, step);
        return MeanLoss(LogProbs(model, pass, documents));
      };
      EXPECT_NEAR((loss_at(size) - loss_at(-size)) / (2 * size),
                  p.gradient.mul(unit).sum().item<double>(), 3e-3 * norm + 2e-4)
          << p.spec.name;
    }
    p.value = start;
  }
}

at::Tensor NormalTensor(std::string_view seed,
                        const std::vector<int64_t>& shape, double deviation) {
  return Must(NormalSource(RandomKey(0).Fold(seed), deviation)
                  .ReadWhole({.shape = shape}))
      .data;
}

}  // namespace temper::models
