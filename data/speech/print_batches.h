// The output of `trainer batches` for speech.

#ifndef TEMPER_DATA_SPEECH_PRINT_BATCHES_H_
#define TEMPER_DATA_SPEECH_PRINT_BATCHES_H_

#include <ostream>

#include "base/status.h"
#include "data/print_batches.h"
#include "data/speech/schedule.h"

namespace temper::data::speech {

// As data::PrintBatches. A row has `id`, `duration`, `text`, and `lang` if its
// line has one. Opens no audio.
absl::Status PrintBatches(Schedule& schedule, const PrintOptions& options,
                          int threads, std::ostream& out);

}  // namespace temper::data::speech

#endif  // TEMPER_DATA_SPEECH_PRINT_BATCHES_H_
