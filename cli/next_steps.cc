#include "cli/next_steps.h"

#include "absl/strings/str_cat.h"
#include "checkpoint/run_folder.h"
#include "cli/program.h"

namespace temper::cli {

std::string NextSteps(const std::filesystem::path& folder,
                      const checkpoint::BaseModel& base,
                      const checkpoint::Tuning& tuning) {
  const std::string program = "  " + ProgramName();
  const std::string path = ShellWord(folder.string());
  const std::string config =
      ShellWord((folder / checkpoint::kRunConfigFile).string());
  std::string text =
      absl::StrCat("Wrote the ", tuning.adapter ? "adapter" : "model",
                   ", its metrics and run.yaml to ", folder.string(),
                   ". Next:\n", program, " report ", path, " > report.html\n");
  const bool speech = base.architecture.takes_audio();
  if (speech) {
    absl::StrAppend(&text, program, " generate ", config,
                    " prompts=MANIFEST\n");
  }
  if (base.scores()) {
    absl::StrAppend(&text, program, " generate ", config, " prompts=FILE\n");
  }
  const bool answers = !speech && !base.scores();
  if (answers) {
    absl::StrAppend(&text, program, " chat ", config, "\n", program, " serve ",
                    config, "\n");
    absl::StrAppend(&text, program, " export ", config, " gguf=tuned.gguf\n");
  }
  if (tuning.adapter) {
    absl::StrAppend(&text, program, " merge ", config,
                    " peft_config.export_dir=merged\n");
  }
  // Servers do not load an adapter's token rows, so it must be merged first.
  if (tuning.adapter && !tuning.adapter->token_rows.empty()) return text;
  if (answers && tuning.adapter) {
    absl::StrAppend(&text, "  python -m sglang.launch_server --model-path ",
                    ShellWord(base.name));
    if (!base.snapshot.commit.empty()) {
      absl::StrAppend(&text, " --revision ", base.snapshot.commit);
    }
    // The run's folder has the tokenizer and the template that it trained with.
    absl::StrAppend(&text, " --tokenizer-path ", path);
    if (const auto file = folder / "chat_template.jinja"; io::IsFile(file)) {
      absl::StrAppend(&text, " --chat-template ", ShellWord(file.string()));
    }
    absl::StrAppend(&text, " --enable-lora --lora-paths tuned=", path, "\n");
  } else if (answers) {
    absl::StrAppend(&text, "  vllm serve ", path, "\n");
  }
  return text;
}

std::string_view HubTaskOf(const checkpoint::BaseModel& base) {
  if (base.architecture.takes_audio()) return "automatic-speech-recognition";
  return base.scores() ? "text-classification" : "text-generation";
}

}  // namespace temper::cli
