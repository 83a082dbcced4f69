#include "data/row.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "data/names.h"

namespace temper::data {
namespace {

constexpr std::string_view kOurColumns[] = {
    "messages",
    "conversations",
    "system",
    "tools",
    "instruction",
    "input",
    "output",
    "history",
    "prompt",
    "completion",
    "chosen",
    "rejected",
    "chosen_messages",
    "rejected_messages",
    "text",
};

bool IsOurs(std::string_view name) {
  return std::ranges::find(kOurColumns, name) != std::end(kOurColumns);
}

// Whether a cell starts as a list of messages does, in JSON or in Python.
bool LooksLikeMessages(std::string_view cell) {
  for (const std::string_view opening : {"[", "{", "\"'"}) {
    cell = absl::StripLeadingAsciiWhitespace(cell);
    if (cell.find_first_of(opening) != 0) return false;
    cell.remove_prefix(1);
  }
  const std::string_view key = cell.substr(0, cell.find_first_of("\"'"));
  return key == "role" || key == "content" || key == "from";
}

// In a tool's schema only a default or a constant can be null. Any other null
// is a key of another row, filled in by a table that was then saved as JSON.
bool HasBorrowedKey(const io::Json& schema) {
  if (!schema.is_structured()) return false;
  for (auto item = schema.begin(); item != schema.end(); ++item) {
    if (schema.is_object()) {
      if (item.key() == "default" || item.key() == "const") continue;
      if (item->is_null()) return true;
    }
    if (HasBorrowedKey(*item)) return true;
  }
  return false;
}

void DropNullKeys(io::Json& value) {
  if (value.is_array())
    std::ranges::for_each(value.get_ref<io::Json::array_t&>(), DropNullKeys);
  if (!value.is_object()) return;
  io::Json::object_t kept;
  for (auto& [key, item] : value.get_ref<io::Json::object_t&>()) {
    if (item.is_null()) continue;
    DropNullKeys(kept.emplace_back(key, std::move(item)).second);
  }
  value = std::move(kept);
}

}  // namespace

absl::StatusOr<ColumnNames> ColumnNames::Create(const Renames& columns) {
  ColumnNames names;
  for (const auto& [key, value] : columns) {
    if (IsOurs(key)) {
      names.renames_.emplace_back(key, value);
    } else if (IsOurs(value)) {
      names.renames_.emplace_back(value, key);
    } else {
      return Refuse(
          "columns: '%s' is not a column that Temper reads. Write its name "
          "and then the file's, as in {prompt: question}. Its names are %s.",
          key, absl::StrJoin(kOurColumns, ", "));
    }
  }
  return names;
}

std::string_view ColumnNames::Ours(std::string_view theirs) const {
  for (const auto& [ours, renamed] : renames_) {
    if (SameName(theirs, renamed)) return ours;
  }
  for (const std::string_view ours : kOurColumns) {
    if (SameName(theirs, ours)) return ours;
  }
  return "";
}

bool IsEmpty(const io::Json& value) {
  return value.is_string() ? value.get_ref<const std::string&>().empty()
                           : value.empty();
}

absl::StatusOr<io::Json> Unquote(io::Json value, std::string_view name) {
  if (!value.is_string()) return value;
  const auto& text = value.get_ref<const std::string&>();
  if (text.empty()) return io::Json();
  absl::StatusOr<io::Json> parsed = io::ParseJson(text, name);
  if (parsed.ok() || !absl::StrContains(text.substr(0, 4), '\'')) return parsed;
  return Refuse(
      "%s is written as Python prints it, with single quotes. Write it as "
      "JSON, with json.dumps.",
      name);
}

Row::Row(io::Json object, const ColumnNames& names, bool cells)
    : cells_(cells) {
  columns_.reserve(object.size());
  for (auto& [theirs, value] : object.get_ref<io::Json::object_t&>()) {
    if (value.is_null()) continue;
    const std::string_view ours = names.Ours(theirs);
    columns_.push_back({theirs,
                        ours.empty() ? FoldName(theirs) : std::string(ours),
                        std::move(value)});
  }
  if (const io::Json* tools = Find("tools"); tools && HasBorrowedKey(*tools)) {
    for (Column& column : columns_) DropNullKeys(column.value);
    Note("rows whose tools have null keys, read without any null key");
  }
  // A renamed column hides one that has our name in the file.
  if (names.renames().empty()) return;
  std::ranges::stable_partition(columns_, [](const Column& column) {
    return !SameName(column.name, column.theirs);
  });
}

const io::Json* Row::Find(std::string_view name) const {
  const auto column = std::ranges::find(columns_, name, &Column::name);
  return column == columns_.end() ? nullptr : &column->value;
}

bool Row::HasContent(std::string_view name) const {
  const io::Json* value = Find(name);
  return value != nullptr && !IsEmpty(*value);
}

bool Row::IsRenamed(std::string_view name) const {
  const auto column = std::ranges::find(columns_, name, &Column::name);
  return column != columns_.end() && !SameName(name, column->theirs);
}

io::Json Row::Take(std::string_view name) {
  const auto column = std::ranges::find(columns_, name, &Column::name);
  if (column == columns_.end()) return nullptr;
  io::Json value = std::move(column->value);
  columns_.erase(column);
  return value;
}

absl::StatusOr<std::string> Row::TakeText(std::string_view name) {
  io::Json value = Take(name);
  if (value.is_null()) return "";
  if (value.is_string()) return std::move(value.get_ref<std::string&>());
  // Data frames store a column of answers such as 42 as numbers.
  if (value.is_number_integer() && name != "text") return io::DumpJson(value);
  return Refuse("'%s' must be text, but is %s.", name, io::DescribeJson(value));
}

absl::StatusOr<io::Json> Row::TakeTextOrMessages(std::string_view name) {
  io::Json value = Take(name);
  if (value.is_number_integer()) return io::Json(io::DumpJson(value));
  if (cells_ && value.is_string() &&
      LooksLikeMessages(value.get_ref<const std::string&>())) {
    return Unquote(std::move(value), name);
  }
  return value;
}

std::vector<std::string> Row::Untaken() const {
  std::vector<std::string> names;
  for (const Column& column : columns_) {
    if (!IsEmpty(column.value)) names.push_back(column.theirs);
  }
  return names;
}

void Row::Note(std::string what) {
  if (std::ranges::find(notes_, what) == notes_.end()) {
    notes_.push_back(std::move(what));
  }
}

}  // namespace temper::data
