// Converts the entries of Axolotl's `datasets` and `test_datasets`.

#ifndef TEMPER_CLI_CONVERT_AXOLOTL_DATASETS_H_
#define TEMPER_CLI_CONVERT_AXOLOTL_DATASETS_H_

#include <string_view>

#include "cli/convert/conversion.h"

namespace temper::cli::convert {

// Sets Temper's key `ours` to the data sets of `list`. Returns whether they are
// all plain text.
bool ConvertAxolotlDatasets(Conversion& c, const Setting& list,
                            std::string_view ours);

}  // namespace temper::cli::convert

#endif  // TEMPER_CLI_CONVERT_AXOLOTL_DATASETS_H_
