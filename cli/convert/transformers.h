// What the three projects share, since each builds on Transformers' Trainer,
// PEFT and `datasets`. A project's table supplies the settings named here.

#ifndef TEMPER_CLI_CONVERT_TRANSFORMERS_H_
#define TEMPER_CLI_CONVERT_TRANSFORMERS_H_

#include <string_view>
#include <vector>

#include "cli/convert/conversion.h"

namespace temper::cli::convert {

inline constexpr std::string_view kNoReinforcementLearning =
    "Only supervised tuning, DPO, ORPO, SimPO and reward models are "
    "converted, and not GRPO, PPO, KTO or other methods.";
inline constexpr std::string_view kNoSuchMethod = "Temper lacks this method.";
inline constexpr std::string_view kNoStreaming =
    "Temper reads every row before step 1.";
inline constexpr std::string_view kNoEightBits =
    "frozen weights are not quantised, since Temper lacks LLM.int8(). To save "
    "memory, set quant_config to bnb.";

// The keys of TrainingArguments. It follows each project's own table.
Table TrainingArguments();

// Converts the batch size, the schedule, the optimiser, saving and evaluation.
// `devices` is how many the file asks for, or 0 if it does not say. Requires
// the data to be converted already.
void ConvertTraining(Conversion& c, double devices = 0);

// Sets up LoRA from the settings "lora.*". `no_dropout` is for trainers that
// turn all dropout off.
void ConvertLora(Conversion& c, bool no_dropout);

// Sets the adapter's targets to every linear module, as `source` asks.
void AdaptAllLinear(Conversion& c, const Setting& source);

// Continues the adapter at `path`, which `source` names.
void ContinueAdapter(Conversion& c, const Value& path, const Setting& source);

// Sets up 4-bit weights from the settings "bnb.*".
void ConvertFourBits(Conversion& c, const Setting& source,
                     std::string_view compute_dtype);

// Fills each micro-batch with tokens, as `source` asks.
void ConvertPacking(Conversion& c, const Setting& source);

// Sets up the loss of one of TRL's trainers, from the settings "pref.*".
// `method` is dpo, orpo or simpo.
void ConvertTrlPreference(Conversion& c, std::string_view method);

// Returns Temper's entry for the arguments of `load_dataset`, in the settings
// "path", "subset", "split", "revision", "data_files" and "share". `ours` is
// the key that will hold the entries: one for each file in "data_files".
std::vector<Value> DatasetEntries(Conversion& c, Settings& dataset,
                                  std::string_view ours);

// Adds `split`, which may be sliced as in `train[:10%]`, to `entry`.
void SetSplit(Conversion& c, const Setting& split, std::string_view ours,
              Value& entry);

}  // namespace temper::cli::convert

#endif  // TEMPER_CLI_CONVERT_TRANSFORMERS_H_
