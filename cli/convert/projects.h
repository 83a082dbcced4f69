// The converter of each project: its table of keys, and the code that goes with
// it. The defaults are those of LlamaFactory 0.9.5, Axolotl 0.21 and TRL 1.20.

#ifndef TEMPER_CLI_CONVERT_PROJECTS_H_
#define TEMPER_CLI_CONVERT_PROJECTS_H_

#include "cli/convert/conversion.h"

namespace temper::cli::convert {

void ConvertLlamaFactory(Conversion& c);
void ConvertAxolotl(Conversion& c);
// Also takes the recipes of the Alignment Handbook, which extend TRL's keys.
void ConvertTrl(Conversion& c);

}  // namespace temper::cli::convert

#endif  // TEMPER_CLI_CONVERT_PROJECTS_H_
