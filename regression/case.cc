#include "regression/case.h"

#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "registry/overrides.h"

namespace temper::regression {
namespace {

using registry::Value;

// The settings under which results and memory are the same on every machine.
constexpr std::string_view kDefaultArgs =
    "{device: cpu, bf16: false, threads: 1}";

struct CaseFile {
  Value args;
  std::string type = "regular";
  std::optional<std::string> command;
  registry::OrderedMap<Value> preparations;
  Value variants;
  Value left_to_read_checks;

  void Declare(registry::Fields& f) {
    f.Add("MODEL_ARGS", &args, "The trainer's keys.").Required();
    f.Add("TEST_TYPE", &type, "What is run.")
        .OneOf({"regular", "ckpt-resume", "inference"});
    f.Add("COMMAND", &command, "How a training case trains.")
        .OneOf({"train", "dpo", "rm", "grpo", "distill"});
    f.Add("PREPARE", &preparations, "Training runs that come first.");
    f.Add("VARIANTS", &variants, "Overrides that must not move the result.");
    for (const char* key : {"METRICS", "TOLERANCES", "PER_PLATFORM"}) {
      f.Add(key, &left_to_read_checks, "See regression/checks.h.");
    }
  }
};

absl::StatusOr<Value> Overlay(Value args, const Value& overrides,
                              std::string_view key) {
  if (!overrides.is_mapping()) {
    return overrides.Expected(key, "a mapping of the trainer's keys");
  }
  for (const auto& [name, value] : overrides.entries()) {
    if (name == "output_dir") {
      return value.Refusal(name, "each run gets its own folder. Remove this.");
    }
    ABSL_RETURN_IF_ERROR(registry::Override(args, name, value));
  }
  return args;
}

// Makes the run save halfway, unless it sets `save_steps`.
absl::Status SaveHalfway(const Value& where, Value& args) {
  if (const Value* steps = args.Find("save_steps")) {
    return steps->AsInt("save_steps").status();
  }
  const Value* steps = args.Find("max_steps");
  if (steps == nullptr) {
    return where.Refusal("", "a resume needs max_steps or save_steps.");
  }
  ABSL_ASSIGN_OR_RETURN(const int64_t count, steps->AsInt("max_steps"));
  args.Set("save_steps", Value::Int(count / 2));
  return absl::OkStatus();
}

absl::Status AddResumes(const Value& resumes, Variant& variant) {
  ABSL_RETURN_IF_ERROR(SaveHalfway(resumes, variant.args));
  for (const Value& overrides :
       resumes.is_list() ? resumes.items() : std::vector<Value>{resumes}) {
    ABSL_ASSIGN_OR_RETURN(Value args,
                          Overlay(variant.args, overrides, "RESUME_ARGS"));
    variant.resumes.emplace_back(
        overrides.entries().empty()
            ? "resumed"
            : "resumed with " + registry::ToInlineYaml(overrides),
        std::move(args));
  }
  return absl::OkStatus();
}

absl::StatusOr<Variant> ReadVariant(const Value& given, const Value& args) {
  Value overrides = given;
  overrides.Erase("RESUME_ARGS");
  Variant variant{.name = registry::ToInlineYaml(overrides)};
  overrides.Erase("APPROXIMATE");
  ABSL_ASSIGN_OR_RETURN(variant.args, Overlay(args, overrides, "VARIANTS"));
  if (const Value* rtol = given.Find("APPROXIMATE")) {
    ABSL_ASSIGN_OR_RETURN(const double tolerance,
                          rtol->AsDouble("APPROXIMATE"));
    if (std::isnan(tolerance) || tolerance <= 0 || tolerance > 0.05) {
      return rtol->Expected("APPROXIMATE", "a tolerance above 0, up to 0.05");
    }
    variant.approximate = tolerance;
  }
  if (const Value* resumes = given.Find("RESUME_ARGS")) {
    ABSL_RETURN_IF_ERROR(AddResumes(*resumes, variant));
  }
  return variant;
}

// `variants` is a list, or a mapping that names them.
absl::StatusOr<std::vector<Variant>> ReadVariants(const Value& variants,
                                                  const Value& args) {
  if (variants.is_scalar()) {
    return variants.Expected("VARIANTS", "a list of mappings");
  }
  std::vector<Variant> all;
  for (const Value& given : variants.items()) {
    ABSL_ASSIGN_OR_RETURN(all.emplace_back(), ReadVariant(given, args));
  }
  for (const auto& [name, given] : variants.entries()) {
    ABSL_ASSIGN_OR_RETURN(Variant variant, ReadVariant(given, args));
    variant.name = name;
    all.push_back(std::move(variant));
  }
  return all;
}

}  // namespace

absl::StatusOr<Case> ReadCase(const std::filesystem::path& folder) {
  ABSL_ASSIGN_OR_RETURN(const Value config,
                        registry::ReadYamlFile(folder / kCaseFile));
  ABSL_ASSIGN_OR_RETURN(const auto file, registry::Parse<CaseFile>(config));
  const bool inference = file.type == "inference";
  if (inference && file.command.has_value()) {
    return config.Find("COMMAND")->Refusal(
        "COMMAND", "an inference case always runs `generate`. Remove this.");
  }
  Case test{.folder = folder,
            .name = (folder / "").lexically_normal().parent_path().filename(),
            .command = inference ? "generate" : file.command.value_or("train")};
  ABSL_ASSIGN_OR_RETURN(test.checks, ReadChecks(config, inference));
  ABSL_ASSIGN_OR_RETURN(const Value defaults,
                        registry::ParseInlineYaml(kDefaultArgs, "default"));
  for (const auto& [name, given] : file.preparations) {
    ABSL_ASSIGN_OR_RETURN(Value args, Overlay(defaults, given, "PREPARE"));
    test.preparations.emplace_back(name, std::move(args));
  }
  ABSL_ASSIGN_OR_RETURN(test.base.args,
                        Overlay(defaults, file.args, "MODEL_ARGS"));
  ABSL_ASSIGN_OR_RETURN(test.variants,
                        ReadVariants(file.variants, test.base.args));
  test.base.name = "the base run";
  if (file.type == "ckpt-resume") {
    Value unchanged = Value::Mapping();
    unchanged.set_origin(file.args.origin());
    ABSL_RETURN_IF_ERROR(AddResumes(unchanged, test.base));
  }
  return test;
}

}  // namespace temper::regression
