// The Modelfile from which `ollama create` makes a model. Ollama does not run
// the Jinja template in a GGUF file, so this holds one in Go's syntax.

#ifndef TEMPER_CHECKPOINT_GGUF_MODELFILE_H_
#define TEMPER_CHECKPOINT_GGUF_MODELFILE_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "tokenizer/chat/portable_template.h"

namespace temper::checkpoint {

struct ModelfileSpec {
  // The name of the GGUF file, which lies in the same folder.
  std::string gguf_name;
  tokenizer::ChatFrame frame;
  // The text of the BOS that Ollama adds by itself, if it does.
  std::string added_bos;
  // A default system message, for a model whose template Ollama ignores.
  std::optional<std::string> system;
  std::vector<std::string> stops;
  // Settings for sampling, by Ollama's names.
  std::map<std::string, double> parameters;
};

// No text in `spec` can become an instruction or a part of the template's
// logic. A Modelfile has no escapes outside its template, so this refuses a
// name, a system message or a stop text that it cannot hold.
absl::StatusOr<std::string> MakeModelfile(const ModelfileSpec& spec);

}  // namespace temper::checkpoint

#endif  // TEMPER_CHECKPOINT_GGUF_MODELFILE_H_
