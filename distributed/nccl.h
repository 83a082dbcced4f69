// NCCL, through c10d. Only --config=cuda builds this.

#ifndef TEMPER_DISTRIBUTED_NCCL_H_
#define TEMPER_DISTRIBUTED_NCCL_H_

#include "distributed/device_group.h"

namespace temper::distributed {

// Each rank needs a GPU of its own. An operation that fails on the GPU, or
// outlasts the timeout, prints why and ends the process, and with it the job:
// nothing that was queued behind it could be trusted.
const DeviceBackend& Nccl();

}  // namespace temper::distributed

#endif  // TEMPER_DISTRIBUTED_NCCL_H_
