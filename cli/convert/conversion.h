// The state of one conversion. A project's table is applied to the file first.
// Its code then handles the keys whose meanings depend on each other.
//
// Problems are collected, so that one refusal lists them all. A value of the
// wrong type is such a problem, and then reads as unset.

#ifndef TEMPER_CLI_CONVERT_CONVERSION_H_
#define TEMPER_CLI_CONVERT_CONVERSION_H_

#include <functional>
#include <initializer_list>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "cli/convert/draft.h"
#include "cli/convert/rule.h"
#include "registry/value.h"

namespace temper::cli::convert {

using registry::Value;

// What a rule read from the file.
struct Setting {
  // Their key, fit to print in a comment.
  std::string key;
  // Null if neither the file nor a default gives one.
  Value value;
  // False for a default.
  bool given = false;
  // Whether the conversion looked at it. If not, it is listed as of no effect.
  bool used = false;

  // Each is false, 0 or empty if unset.
  explicit operator bool() const { return !value.is_null(); }
  bool flag() const { return value.AsBool().value_or(false); }
  double number() const { return value.AsDouble().value_or(0); }
  const std::string& text() const { return value.text(); }
};

// The settings of one mapping: the whole file, or one of its data sets.
class Settings {
 public:
  // Returns the setting that a Read rule names, and marks it as used.
  const Setting& Get(std::string_view name);

 private:
  friend class Conversion;

  std::map<std::string, Setting, std::less<>> by_name_;
};

class Conversion {
 public:
  // `overrides` are dotted keys of Temper's, with their values.
  Conversion(std::string_view project, Value file,
             std::vector<Value::Entry> overrides);

  const Value& file() const { return file_; }
  const std::string& project() const { return draft_.project; }
  const std::string& command() const { return draft_.command; }
  void set_command(std::string_view command) { draft_.command = command; }

  // Applies the tables to the file. A key that no rule matches is refused.
  void Apply(std::initializer_list<Table> tables);
  const Setting& Get(std::string_view name) { return settings_.Get(name); }

  // Applies `table` to one of the data sets under `list`. A refusal is
  // resolved by setting `ours`, the key that the data sets become.
  Settings ApplyToDataset(Table table, const Setting& list, const Value& entry,
                          std::string_view ours);

  // Returns the command line's value for `key`, or for a mapping that holds
  // it. Returns null if it has none.
  const Value* Overridden(std::string_view key) const;
  // The same, for a word that steers the conversion and is not printed.
  Value TakeOverride(std::string_view key);

  // Sets a dotted key of Temper's. `source` becomes its comment.
  void Set(std::string_view key, Value value, std::string_view source = {});
  // The same, with the setting's key as the comment.
  void Set(std::string_view key, Value value, const Setting& source);
  // Sets `key` to the setting's value, if it has one.
  void CopyTo(std::string_view key, const Setting& setting);
  // Copies each setting named "GROUP.x" to the key `prefix` + "x".
  void CopyGroup(std::string_view group, std::string_view prefix);
  bool Has(std::string_view key) const;

  void Note(std::string_view difference);
  // Starts the note with the setting's key.
  void Note(const Setting& setting, std::string_view difference);

  // Refuses the file, unless the command line sets `remedy`. `why` is one or
  // more sentences.
  void Reject(const Setting& setting, std::string_view why,
              std::string_view remedy = {});
  // As Get, but refuses the file if the setting is unset and the command line
  // lacks `ours`.
  const Setting& Require(std::string_view name, std::string_view ours);

  // Applies the overrides. Returns the result, or every problem.
  absl::StatusOr<Draft> Finish();

 private:
  // How the keys of a mapping are being read.
  struct Scope {
    std::initializer_list<Table> tables;
    Settings& settings;
    // Comes before each key in messages.
    std::string label;
    // If set, this resolves every refusal.
    std::string_view remedy;
  };

  void ApplyAll(const Scope& scope, const Value& mapping);
  void ApplyKey(const Scope& scope, const std::string& key, const Value& value);
  void Store(const Scope& scope, const Rule& rule, Setting setting);

  Value file_;
  std::vector<Value::Entry> overrides_;
  Settings settings_;
  Draft draft_;
  std::set<std::string> noted_;
  std::vector<std::string> problems_;
};

// Returns whether `word` is among `words`, which spaces separate. A final `*`
// in one of them matches any ending.
bool OneOf(std::string_view word, std::string_view words);

// Returns `value` on one line, and shortened, for a comment or a message.
std::string Shown(const Value& value);

}  // namespace temper::cli::convert

#endif  // TEMPER_CLI_CONVERT_CONVERSION_H_
