// Feeds tokenised rows.

#ifndef TEMPER_TRAIN_TEXT_TEXT_FEED_H_
#define TEMPER_TRAIN_TEXT_TEXT_FEED_H_

#include <memory>

#include "data/schedule.h"
#include "train/feed.h"

namespace temper::train {

// `rank` is one of `ranks` data-parallel ranks.
std::unique_ptr<Feed> MakeTextFeed(data::Schedule schedule, int rank,
                                   int ranks);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_TEXT_TEXT_FEED_H_
