// `serve`: an OpenAI-compatible server.

#include <malloc.h>

#include <csignal>
#include <cstdlib>
#include <utility>

#include "absl/time/clock.h"
#include "cli/commands/commands.h"
#include "cli/serve/api.h"
#include "cli/serve/http_server.h"
#include "inference/answers.h"
#include "io/mapped_file.h"
#include "runtime/stop_signal.h"
#include "train/modalities.h"

namespace temper::cli {
namespace {

// One conversation for each of as many users as are served at once.
constexpr int64_t kKeptPrefixes = 64;

std::vector<Api::Model> ModelsOf(const Config& config,
                                 const inference::ServedModel& served) {
  std::vector<Api::Model> models = {{config.model.model, served.default_route}};
  for (const peft::NamedAdapter& named : served.choice.named) {
    models.push_back({named.name, served.Route(named.name).value()});
  }
  if (const auto route = served.Route(std::string(checkpoint::kNoAdapter));
      route.ok() && *route != served.default_route) {
    models.push_back({std::string(checkpoint::kNoAdapter), *route});
  }
  return models;
}

}  // namespace

absl::Status ServeCommand(const runtime::Rank& rank, const Config& config,
                          std::ostream& out) {
  ABSL_ASSIGN_OR_RETURN(const inference::ServedModel served,
                        inference::ServedModel::Open(rank, config));
  ABSL_ASSIGN_OR_RETURN(const auto modality,
                        train::OpenModality(served, config));
  ABSL_ASSIGN_OR_RETURN(const inference::TextModel* text,
                        modality->Text("`serve`"));
  ABSL_RETURN_IF_ERROR(served.CheckWritesText());
  rank.Say(text->encoder.FallbackNotice());

  RequestQueue queue;
  const Api api{.models = ModelsOf(config, served),
                .encoder = inference::EncoderOf(*text, served),
                .defaults = config.generation,
                .queue = &queue,
                .started = absl::ToUnixSeconds(absl::Now())};
  const char* variable = std::getenv("TEMPER_API_KEY");
  const std::string key = variable ? variable : "";
  const std::string& host = config.server.host;
  ABSL_ASSIGN_OR_RETURN(const auto server,
                        HttpServer::Bind(host, config.server.port, key));
  if (key.empty() && !IsLoopback(host)) {
    rank.Say(absl::StrFormat(
        "warning: anyone who can reach %s may use this model, since "
        "TEMPER_API_KEY is not set.",
        host));
  }
  ABSL_RETURN_IF_ERROR(served.LoadWhole());
  // Each thread's heap would otherwise keep the largest body that it has seen,
  // and the many small nodes of its JSON.
  mallopt(M_MMAP_THRESHOLD, 128 << 10);
  mallopt(M_MXFAST, 0);
  runtime::CatchStopSignals();
  server->Start(api);
  rank.Say(absl::StrFormat(
      "Requests that do not say otherwise get max_new_tokens=%d and "
      "temperature=%g. Ctrl-C stops the server.",
      config.generation.max_new_tokens, config.generation.temperature));
  out << server->url() << '\n' << std::flush;

  inference::EngineOptions options = inference::EngineOptionsOf(*text, served);
  options.kept_prefixes = kKeptPrefixes;
  options.conversations = true;
  const absl::Status status = queue.Run(
      [&] {
        return std::make_unique<inference::Engine>(
            served.built->model, served.rank->kernels(), options);
      },
      [] {
        return runtime::StopRequested() ? absl::CancelledError()
                                        : io::CheckMappedFiles();
      });
  // A slow client can hold up the end, so a second signal ends the process.
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, SIG_DFL);
  return absl::IsCancelled(status) ? absl::OkStatus() : status;
}

}  // namespace temper::cli
