// For tests: the tiny models of models/testdata, and the plainest loop that
// runs a model's stages.

#ifndef TEMPER_MODELS_TEST_MODEL_H_
#define TEMPER_MODELS_TEST_MODEL_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "io/json.h"
#include "models/stage.h"

namespace temper::models {

using Documents = std::vector<std::vector<int32_t>>;

std::filesystem::path FixtureFolder(std::string_view name);

// Returns a fixture's config.json, after the JSON merge patch `patch`.
io::Json FixtureConfig(std::string_view name, std::string_view patch = "{}");

// Reads every parameter's value. Trainable ones get a gradient of zero.
void Materialize(ParameterTable& table);

// Packs `documents`, and returns the log-probability of each token but the
// documents' first; then the same for each depth of multi-token prediction.
// With `backward`, adds the gradients of MeanLoss of that. `pass` needs neither
// attention nor positions. `inputs` are what the model reads beside tokens.
std::vector<float> LogProbs(Model& model, Pass pass, const Documents& documents,
                            bool backward = false, NamedTensors inputs = {});

double MeanLoss(const std::vector<float>& log_probs);

// Requires equal sizes. NaN counts as infinitely far.
double MaxGap(const std::vector<float>& a, const std::vector<float>& b);

// Expects the gradient of each trainable parameter, which a call of LogProbs
// has left, to agree with central differences of the loss.
void ExpectGradientsFitDifferences(ParameterTable& table, Model& model,
                                   const Pass& pass,
                                   const Documents& documents);

// Returns standard normal values times `deviation`.
at::Tensor NormalTensor(std::string_view seed,
                        const std::vector<int64_t>& shape,
                        double deviation = 1);

}  // namespace temper::models

#endif  // TEMPER_MODELS_TEST_MODEL_H_
