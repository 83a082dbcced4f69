// The `distributed` plugin family: `fsdp2` (the default), `ddp` and
// `deepspeed`.
//
//   ABSL_ASSIGN_OR_RETURN(const Strategy strategy,
//                         Backends().Create(dist_config, settings));

#ifndef TEMPER_SHARDING_BACKENDS_H_
#define TEMPER_SHARDING_BACKENDS_H_

#include "registry/family.h"
#include "sharding/strategy.h"  // IWYU pragma: export

namespace temper::sharding {

using BackendFamily = registry::Family<Strategy, const RunSettings&>;

const BackendFamily& Backends();

}  // namespace temper::sharding

#endif  // TEMPER_SHARDING_BACKENDS_H_
