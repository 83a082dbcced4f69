#include "train/optimizers/optimizers.h"

#include "train/optimizers/adamw.h"
#include "train/optimizers/muon.h"

namespace temper::train {

const OptimizerFamily& Optimizers() {
  static const auto* const kFamily = new OptimizerFamily(
      {.name = "optimizer", .key = "optim_config", .default_plugin = "adamw"},
      {
          {"adamw", "Adam with decoupled weight decay.", &MakeAdamW},
          {"muon",
           "Orthogonalised momentum for hidden matrices, AdamW for the rest.",
           &MakeMuon},
      });
  return *kFamily;
}

}  // namespace temper::train
