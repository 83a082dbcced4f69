#include "train/step/memory_plan.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "models/head.h"
#include "train/step/chunks.h"
#include "train/step/rounds.h"
#include "train/step/schedule.h"

namespace temper::train {
namespace {

using sharding::UnitLayout;

// The libraries, the tokenizer and the kernels' scratch space.
constexpr int64_t kProgramBytes = int64_t{200} << 20;
// The workspaces of cuBLAS and NCCL, and kernels that are loaded on first use.
constexpr int64_t kGpuProgramBytes = int64_t{1} << 30;
// GPU allocator fragmentation is taken to be the peak divided by this.
constexpr int64_t kGpuGapsOneIn = 10;
constexpr int64_t kFloat = 4;

int64_t WholeBytes(const UnitLayout& unit) {
  return unit.frozen_bytes.whole_size() +
         kFloat * unit.trained_floats.whole_size();
}

// The size of a unit's trained parameters in the activation type.
int64_t RoundedBytes(const MemoryPlanInput& input, const UnitLayout& unit) {
  return (input.bf16_activations() ? 2 : kFloat) *
         unit.trained_floats.whole_size();
}

// Returns the size of the largest pass, given that of one without joining.
data::BatchSize Joined(const MemoryPlanInput& input, data::BatchSize alone) {
  if (input.pass_tokens == 0) return alone;
  // A CPU runs the head on one micro-batch at a time.
  return {std::max(input.pass_tokens, alone.tokens),
          (input.on_gpu ? input.micro_batches : 1) * input.largest.targets};
}

// Follows the engine through one pass, adding up what is held.
class Timeline {
 public:
  Timeline(const MemoryPlanInput& input, const std::vector<UnitLayout>& units,
           bool whole)
      : input_(input),
        model_(input.built->model),
        units_(units),
        whole_(whole),
        schedule_(PlanSchedule(
            model_, units,
            {.training = true,
             .reshard_after_forward = input.strategy.reshard_after_forward,
             .recompute = input.recompute})) {
    const bool chunked =
        RunsInChunks(model_, {.on_gpu = input.on_gpu,
                              .bf16 = input.bf16,
                              .whole_weights = whole,
                              .context_ranks = input.context_ranks});
    const data::BatchSize size =
        Joined(input, chunked ? input.largest_chunk : input.largest);
    tokens_ = sharding::PaddedRows(size.tokens, input.context_ranks);
    targets_ = std::min(size.targets, tokens_);
    if (chunked && size.tokens < input.largest.tokens) {
      for (size_t unit = 0; unit < units.size(); ++unit) OpenGradient(unit);
    }
  }

  int64_t Peak() {
    const size_t head = model_.stages.size();
    for (size_t i = 0; i < head; ++i) Forward(i);
    RunHead();
    for (size_t i = head; i-- > 0;) {
      if (schedule_[i].backward) Backward(i);
    }
    return peak_;
  }

 private:
  // In bytes for the whole pass.
  models::Footprint FootprintOf(size_t stage) const {
    // A GPU saves activations without converting them.
    const int64_t saved_bytes = input_.bf16 && !input_.on_gpu ? 2 : kFloat;
    const auto [text, audio] = model_.stages[stage]->footprint(saved_bytes);
    const int64_t positions = input_.audio_positions;
    return {Activations(text.saved * tokens_ + audio.saved * positions),
            Activations(text.scratch * tokens_ + audio.scratch * positions) +
                ConvertedBytes(model_.stages[stage]->parameters())};
  }

  // Converts a size in fp32 to the size in the activation type.
  int64_t Activations(int64_t bytes) const {
    return input_.bf16_activations() ? bytes / 2 : bytes;
  }

  // A GPU matmul needs a converted copy of a matrix stored in another type.
  int64_t ConvertedBytes(
      const std::vector<models::Parameter*>& parameters) const {
    const at::ScalarType type = input_.bf16 ? at::kBFloat16 : at::kFloat;
    int64_t elements = 0;
    for (const models::Parameter* parameter : parameters) {
      if (!input_.on_gpu || parameter->held_dtype() == type) continue;
      if (parameter->trainable && !whole_) continue;
      elements = std::max(elements, parameter->spec.elements());
    }
    return Activations(kFloat * elements);
  }

  int64_t OutputBytes(size_t stage) const {
    return Activations(kFloat) * model_.stages[stage]->width() *
           (model_.stages[stage]->over_audio() ? input_.audio_positions
                                               : tokens_);
  }

  void Hold(const std::string& what, int64_t bytes) {
    held_bytes_ += bytes - std::exchange(held_[what], bytes);
  }

  void Reach(int64_t more) { peak_ = std::max(peak_, held_bytes_ + more); }

  void Gather(const ScheduleEntry& entry) {
    for (const size_t unit : entry.units) {
      Hold(absl::StrCat("unit ", unit),
           whole_ ? 0
                  : units_[unit].frozen_bytes.whole_size() +
                        RoundedBytes(input_, units_[unit]));
    }
  }

  int64_t GradientBytes(size_t unit) const {
    const bool in_place = input_.strategy.SumsGradientsInPlace(
        input_.on_gpu, input_.shard_ranks, /*first=*/input_.micro_batches == 1);
    if (in_place) return 0;
    // On a CPU, each micro-batch of a pass has a gradient of its own.
    const bool several = !input_.on_gpu && input_.pass_tokens > 0;
    const int64_t most = (input_.micro_batches - 1) * input_.shard_ranks + 1;
    return (several ? std::min(most, kMostInRound) : 1) * kFloat *
           units_[unit].trained_floats.whole_size();
  }

  void OpenGradient(size_t unit) {
    Hold(absl::StrCat("gradient ", unit), GradientBytes(unit));
  }

  void Forward(size_t i) {
    Gather(schedule_[i]);
    Gather(schedule_[i + 1]);
    Hold(model_.stages[i]->output(), OutputBytes(i));
    Hold(absl::StrCat("tape ", i),
         schedule_[i].saves_activations ? FootprintOf(i).saved : 0);
    Reach(FootprintOf(i).scratch);
    for (const size_t unit : schedule_[i].released_units) {
      Hold(absl::StrCat("unit ", unit), 0);
    }
    for (const std::string& name : schedule_[i].dropped_values) Hold(name, 0);
  }

  void RunHead() {
    const std::vector<int64_t>& shape =
        model_.head->parameters().front()->spec.shape;
    const models::Footprint footprint = model_.head->footprint();
    const int64_t row_bytes = kFloat * (shape[0] + 2 * shape[1]) +
                              footprint.saved + footprint.scratch;
    Hold("hidden gradients",
         Activations(kFloat) * shape[1] * tokens_ * std::ssize(model_.outputs));
    for (const size_t unit : schedule_.back().units) OpenGradient(unit);
    Reach(models::HeadChunkRows(targets_, shape[0], input_.on_gpu) *
              Activations(row_bytes) +
          ConvertedBytes(model_.head->parameters()));
    Finish(schedule_.back());
  }

  void Backward(size_t i) {
    Gather(schedule_[i]);
    if (i > 0 && schedule_[i - 1].backward) Gather(schedule_[i - 1]);
    for (const size_t unit : schedule_[i].units) OpenGradient(unit);
    Hold(model_.stages[i]->output(), 0);
    Hold(absl::StrCat("tape ", i), FootprintOf(i).saved);
    Reach(FootprintOf(i).scratch);
    Hold(absl::StrCat("tape ", i), 0);
    Finish(schedule_[i]);
  }

  void Finish(const ScheduleEntry& entry) {
    for (const size_t unit : entry.finished_units) {
      Hold(absl::StrCat("unit ", unit), 0);
      Hold(absl::StrCat("gradient ", unit), 0);
      if (input_.shard_ranks > 1 && GradientBytes(unit) > 0) {
        // The send and receive buffers live until the next reduction.
        Hold("reduction", GradientBytes(unit) +
                              GradientBytes(unit) /
                                  (input_.on_gpu ? input_.shard_ranks : 1));
        Reach(0);
      }
    }
  }

  const MemoryPlanInput& input_;
  const models::Model& model_;
  const std::vector<UnitLayout>& units_;
  const bool whole_;
  const std::vector<ScheduleEntry> schedule_;
  int64_t tokens_ = 0;
  int64_t targets_ = 0;
  std::map<std::string, int64_t> held_;
  int64_t held_bytes_ = 0;
  int64_t peak_ = 0;
};

int64_t PackedBytes(const MemoryPlanInput& input,
                    const models::Parameter& parameter) {
  return input.packs_frozen ? parameter.bytes_packed_for_training() : 0;
}

// Adds rank 0's part of `unit`. No rank has larger shards.
void AddUnit(const MemoryPlanInput& input, const UnitLayout& unit, bool whole,
             MemoryPlan& plan) {
  int64_t bytes = 0;
  int64_t mapped = 0;
  for (const models::Parameter* parameter : unit.frozen) {
    bytes += parameter->held_bytes();
    if (whole && !input.on_gpu && parameter->source.mapped) {
      mapped += parameter->held_bytes();
    }
    if (const int64_t packed = PackedBytes(input, *parameter); packed > 0) {
      plan.weight_bytes += packed;
      // The file's pages are given up, unless something still reads them.
      if (parameter->source.mapped && parameter->packs_for_backward() &&
          !parameter->reads_value) {
        plan.mapped_bytes -= parameter->held_bytes();
      }
    }
    // Its scales are never sharded.
    if (const kernels::Storage& storage = parameter->source.storage;
        storage.is_block_scaled()) {
      plan.mapped_bytes += storage.scaled.scale_bytes();
    }
  }
  plan.optimizer_bytes += kFloat * unit.trained_floats.shard_size();
  for (const models::Parameter* parameter : unit.trained) {
    bytes += parameter->held_bytes();
    plan.optimizer_bytes +=
        parameter->held_bytes() *
        std::ssize(input.optimizer->Moments(parameter->spec)) /
        input.shard_ranks;
  }
  const int64_t kept = whole ? bytes : WholeBytes(unit) / input.shard_ranks;
  plan.units.push_back({unit.path.empty() ? "root" : unit.path, bytes, kept});
  plan.mapped_bytes += mapped;
  plan.weight_bytes += kept - mapped;
  if (whole && input.bf16_activations() && unit.mostly_frozen()) {
    plan.weight_bytes += RoundedBytes(input, unit);
  }
}

// Of a mapped embedding that is not also the head, only the rows that are
// looked up are ever read, so it need not fit in memory.
int64_t MappedTableBytes(const peft::BuiltModel& built) {
  const std::vector<models::Parameter*> head = built.model.head->parameters();
  int64_t bytes = 0;
  for (const models::Module& module : built.tree.modules) {
    if (module.kind != models::ModuleKind::kEmbedding) continue;
    for (const models::ParameterSpec& spec : module.parameters) {
      const models::Parameter* table = built.parameters.Find(spec.name);
      if (table->source.mapped && !table->trainable &&
          std::ranges::count(head, table) == 0) {
        bytes += table->held_bytes();
      }
    }
  }
  return bytes;
}

absl::StatusOr<bool> Fits(const MemoryPlanInput& input) {
  ABSL_ASSIGN_OR_RETURN(const MemoryPlan plan, PlanMemory(input));
  return plan.fits;
}

// Returns the tokens of a micro-batch that would fit, or 0.
absl::StatusOr<int64_t> TokensThatFit(MemoryPlanInput input) {
  constexpr int64_t kFewestUseful = 16;
  for (int64_t tokens = input.largest.tokens / 2; tokens >= kFewestUseful;
       tokens /= 2) {
    input.largest = input.largest_chunk = {tokens, tokens};
    ABSL_ASSIGN_OR_RETURN(const bool fits, Fits(input));
    if (fits) return tokens;
  }
  return 0;
}

// Returns how many machines of one rank each would do, or 0.
absl::StatusOr<int> MachinesThatFit(MemoryPlanInput input) {
  constexpr int kMostMachines = 4096;
  input.strategy = {};
  input.local_ranks = 1;
  for (int& ranks = input.shard_ranks; ranks <= kMostMachines; ranks *= 2) {
    ABSL_ASSIGN_OR_RETURN(const bool fits, Fits(input));
    if (fits) return ranks;
  }
  return 0;
}

// Returns `plan` with `needed_bytes` and `fits`.
MemoryPlan Judged(const MemoryPlanInput& input, bool whole, MemoryPlan plan) {
  const int64_t peak = plan.peak_bytes();
  plan.needed_bytes = input.on_gpu
                          ? peak + peak / kGpuGapsOneIn + kGpuProgramBytes
                          : plan.mapped_bytes -
                                (whole ? MappedTableBytes(*input.built) : 0) +
                                input.local_ranks * (peak + kProgramBytes);
  plan.fits = plan.needed_bytes <= input.machine_bytes;
  return plan;
}

MemoryPlan WithGeneration(const MemoryPlanInput& input, bool whole,
                          const MemoryPlan& training) {
  int64_t gathered = 0;
  int64_t packed = 0;
  for (const models::Parameter& parameter : input.built->parameters.all()) {
    const bool rounded = parameter.trainable && input.bf16_activations();
    if (!whole) gathered += parameter.held_bytes() / (rounded ? 2 : 1);
    if (!input.on_gpu && !parameter.source.storage.is_int8() &&
        parameter.product != models::Parameter::Product::kNone &&
        PackedBytes(input, parameter) == 0) {
      packed += parameter.held_bytes();
    }
  }
  MemoryPlan plan;
  for (const bool packs : {true, false}) {
    for (int64_t answers = input.answers; answers > 0; answers /= 2) {
      plan = training;
      plan.cache_bytes = answers * input.answer_cache_bytes;
      plan.packed_bytes = packs ? packed : 0;
      // The cache's pools keep room for half as much again.
      plan.working_bytes =
          std::max(plan.working_bytes,
                   gathered + plan.packed_bytes + plan.cache_bytes * 3 / 2 +
                       input.answers * input.answer_logit_bytes);
      plan = Judged(input, whole, plan);
      if (plan.fits) return plan;
    }
  }
  return plan;
}

}  // namespace

absl::StatusOr<MemoryPlan> PlanMemory(const MemoryPlanInput& input) {
  ABSL_ASSIGN_OR_RETURN(
      const std::vector<UnitLayout> units,
      sharding::LayOutUnits(input.built->parameters, input.built->tree,
                            input.shard_ranks));
  const bool whole =
      input.strategy.KeepsWholeWeights(input.on_gpu, input.shard_ranks);
  MemoryPlan plan;
  for (const UnitLayout& unit : units) AddUnit(input, unit, whole, plan);
  plan.working_bytes = Timeline(input, units, whole).Peak();
  if (input.offloads()) {
    plan.offloaded_bytes = std::exchange(plan.weight_bytes, 0) +
                           std::exchange(plan.optimizer_bytes, 0);
  }
  plan.weight_bytes += input.other_weight_bytes;
  for (const models::Parameter& parameter : input.built->parameters.all()) {
    const models::Source& initial = parameter.source;
    if (!input.uses_initial_model || !parameter.trainable) continue;
    (initial.mapped && !input.on_gpu ? plan.mapped_bytes : plan.weight_bytes) +=
        parameter.spec.elements() *
        static_cast<int64_t>(c10::elementSize(initial.dtype()));
  }
  return input.answers > 0 ? WithGeneration(input, whole, plan)
                           : Judged(input, whole, plan);
}

absl::StatusOr<int64_t> ChoosePassTokens(MemoryPlanInput input, int64_t limit) {
  if (input.micro_batches == 1 || input.audio_positions > 0) return 0;
  if (!input.on_gpu) {
    // A CPU gains only balance between ranks. That is worth twice the
    // activations of a short micro-batch, but not more copies of large
    // gradients.
    constexpr int64_t kMostOnCpu = 2048;
    if (!input.can_balance || input.shard_ranks == 1 ||
        !TrainsLittle(input.built->model)) {
      return 0;
    }
    limit = std::min({limit, 2 * input.largest.tokens, kMostOnCpu});
  }
  // The plan is an estimate, and a run that would fit must not fail for the
  // sake of speed.
  input.machine_bytes -= input.machine_bytes / 10;
  int64_t& tokens = input.pass_tokens;
  for (tokens = std::min(limit, input.micro_batches * input.largest.tokens);
       tokens > 0; tokens /= 2) {
    ABSL_ASSIGN_OR_RETURN(const bool fits, Fits(input));
    if (fits) return tokens;
  }
  return 0;
}

absl::StatusOr<bool> ChoosePacking(MemoryPlanInput input) {
  if (input.on_gpu || !input.bf16 || input.recompute ||
      !input.strategy.KeepsWholeWeights(input.on_gpu, input.shard_ranks)) {
    return false;
  }
  input.packs_frozen = true;
  ABSL_ASSIGN_OR_RETURN(const MemoryPlan plan, PlanMemory(input));
  return plan.needed_bytes <= input.machine_bytes / 2;
}

absl::StatusOr<std::string> AdviseOnMemory(const MemoryPlanInput& input) {
  MemoryPlanInput lean = input;
  lean.recompute = true;
  ABSL_ASSIGN_OR_RETURN(const bool fits, Fits(lean));
  if (fits) return "It would fit with enable_activation_checkpointing=true.";

  std::string advice;
  ABSL_ASSIGN_OR_RETURN(const int64_t tokens, TokensThatFit(lean));
  if (tokens > 0) {
    absl::StrAppend(&advice,
                    "With recomputation it would fit at micro_batch_size=1 ",
                    "cutoff_len=", tokens, ". ");
  }
  ABSL_ASSIGN_OR_RETURN(const int machines, MachinesThatFit(lean));
  if (machines > 0) {
    absl::StrAppend(
        &advice, "With recomputation it would fit under fsdp2 on ", machines,
        input.on_gpu ? " such GPUs. " : " such machines of one rank each. ");
  }
  lean.strategy = {.offload_params = true};
  ABSL_ASSIGN_OR_RETURN(const bool fits_offloaded, Fits(lean));
  if (input.on_gpu && fits_offloaded) {
    advice +=
        "With recomputation it would fit with "
        "dist_config.offload_params=true. ";
  }
  return advice +
         "LoRA (peft_config=lora) needs far less than full tuning, and 4-bit "
         "weights (quant_config=bnb) less again.";
}

}  // namespace temper::train
