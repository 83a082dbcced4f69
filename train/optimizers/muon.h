// Muon: hidden matrices move along their orthogonalised momentum, scaled to the
// size of an AdamW update. Embeddings, heads, adapters and vectors use AdamW.

#ifndef TEMPER_TRAIN_OPTIMIZERS_MUON_H_
#define TEMPER_TRAIN_OPTIMIZERS_MUON_H_

#include <memory>
#include <optional>
#include <vector>

#include "registry/fields.h"
#include "train/optimizers/adamw.h"

namespace temper::train {

struct MuonParams {
  double wd = 0.1;
  double momentum = 0.95;
  bool nesterov = true;
  int ns_steps = 5;
  std::vector<double> adamw_betas = {0.9, 0.95};
  double adamw_eps = 1e-8;
  std::optional<double> lr;

  void Declare(registry::Fields& f);
  absl::Status Validate() const { return ForAdamW().Validate(); }

  AdamWParams ForAdamW() const { return {adamw_betas, adamw_eps, wd}; }
};

absl::StatusOr<std::shared_ptr<const Optimizer>> MakeMuon(
    const MuonParams& params);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_OPTIMIZERS_MUON_H_
