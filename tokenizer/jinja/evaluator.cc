#include "tokenizer/jinja/evaluator.h"

#include <algorithm>
#include <limits>

#include "absl/container/inlined_vector.h"
#include "tokenizer/jinja/print.h"

namespace temper::tokenizer::jinja {
namespace {

// Of expressions, blocks and macro calls together, which bounds the stack.
constexpr int kMaxRecursion = 1000;

using Values = absl::InlinedVector<Value, 6>;

// The variables of the template, of a macro's call or of a loop's iteration.
class Scope {
 public:
  Scope(Context& context, const Scope* parent)
      : context_(context), parent_(parent), bindings_(&context) {}

  const Value* Find(Name name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
      scope->SpendOnSearch();
      for (const Binding& binding : scope->bindings_) {
        if (binding.name == name) return &binding.value;
      }
    }
    return nullptr;
  }

  void Set(Name name, const Value& value) {
    context_.Spend(1);
    SpendOnSearch();
    const auto found = std::ranges::find(bindings_, name, &Binding::name);
    if (found == bindings_.end()) {
      bindings_.push_back({name, value});
    } else {
      found->value = value;
    }
  }

  void Clear() { bindings_.clear(); }

 private:
  struct Binding {
    Name name;
    Value value;
  };

  void SpendOnSearch() const { context_.Spend(bindings_.size() / 32); }

  Context& context_;
  const Scope* parent_;
  std::pmr::vector<Binding> bindings_;
};

// How a block ended.
enum class Flow : uint8_t { kDone, kBreak, kContinue };

class Evaluator {
 public:
  Evaluator(Context& context, const Program& program)
      : context_(context), program_(program) {}

  Text Render(const Value& variables);

  int line() const { return line_; }

 private:
  class Level;
  class Loop;
  class Macro;

  // Scopes live in the context, since a macro or a `loop` can outlast its
  // block.
  Scope& NewScope(const Scope* parent) {
    return *context_.New<Scope>(context_, parent);
  }

  Flow Run(const Block& block, Scope& scope, TextBuilder& out);
  Flow Run(const Statement& statement, Scope& scope, TextBuilder& out);
  Flow RunLoop(const Statement& statement, Scope& scope, TextBuilder& out);
  void Assign(const Expression& target, const Value& value, Scope& scope);

  Value Eval(const Expression& expression, const Scope& scope);
  Value EvalCompound(const Expression& expression, const Scope& scope);
  Values EvalOperands(const Expression& expression, const Scope& scope);
  Value EvalCollection(const Expression& expression, const Scope& scope);
  Value EvalCall(const Expression& expression, const Scope& scope);
  Value EvalArithmetic(const Expression& expression, const Scope& scope);
  Value EvalComparison(const Expression& expression, const Scope& scope);

  Context& context_;
  const Program& program_;
  int line_ = 1;
  int depth_ = 0;
};

// Counts one step, and one level of recursion while it lives.
class Evaluator::Level {
 public:
  explicit Level(Evaluator& evaluator) : depth_(evaluator.depth_) {
    evaluator.context_.Spend(1);
    if (++depth_ > kMaxRecursion) {
      Fail("recursion is over %d levels deep", kMaxRecursion);
    }
  }
  ~Level() { --depth_; }

 private:
  int& depth_;
};

// The `loop` variable. As in Jinja, an item meets the loop's `if` only when it
// is needed, so the test sees what earlier iterations have set.
class Evaluator::Loop final : public Object {
 public:
  Loop(Evaluator& evaluator, const Statement& statement, const Scope& scope)
      : evaluator_(evaluator),
        statement_(statement),
        test_scope_(evaluator.context_, &scope),
        passed_(&evaluator.context_) {
    (statement.test != nullptr ? untested_ : items_) =
        Iterate(evaluator.context_, evaluator.Eval(*statement.value, scope));
  }

  // Moves on to the next item and returns it, or null after the last.
  const Value* Next() { return Has(index_ + 1) ? &items_[++index_] : nullptr; }

  Value Call(const Arguments&) override { Fail("'loop' cannot be called"); }

  Value Attribute(std::string_view name) override {
    if (name == "index0") return Value::Int(index_);
    if (name == "index") return Value::Int(index_ + 1);
    if (name == "first") return Value::Bool(index_ == 0);
    if (name == "last") return Value::Bool(!Has(index_ + 1));
    if (name == "length") return Value::Int(Size());
    if (name == "revindex") return Value::Int(Size() - index_);
    if (name == "revindex0") return Value::Int(Size() - index_ - 1);
    if (name == "previtem" && index_ > 0) return items_[index_ - 1];
    if (name == "nextitem" && Has(index_ + 1)) return items_[index_ + 1];
    if (name == "depth") return Value::Int(1);
    if (name == "depth0") return Value::Int(0);
    if (name == "cycle" || name == "changed") {
      Fail("'loop.%s' is not supported", name);
    }
    return Object::Attribute(name);
  }

 private:
  bool Has(int64_t index) {
    while (index >= std::ssize(items_) && !untested_.empty()) {
      const Value& item = untested_.front();
      untested_ = untested_.subspan(1);
      evaluator_.Assign(*statement_.target, item, test_scope_);
      if (evaluator_.Eval(*statement_.test, test_scope_).truthy()) {
        passed_.push_back(item);
        items_ = passed_;
      }
    }
    return index < std::ssize(items_);
  }

  int64_t Size() {
    Has(std::numeric_limits<int64_t>::max());
    return std::ssize(items_);
  }

  Evaluator& evaluator_;
  const Statement& statement_;
  Scope test_scope_;
  std::span<const Value> untested_;
  Items passed_;
  std::span<const Value> items_;
  int64_t index_ = -1;
};

class Evaluator::Macro final : public Object {
 public:
  Macro(Evaluator& evaluator, const Statement& definition, const Scope& scope)
      : evaluator_(evaluator), definition_(definition), scope_(scope) {}

  Value Call(const Arguments& arguments) override {
    Scope& scope = evaluator_.NewScope(&scope_);
    SetParameters(arguments, scope);
    const int caller_line = evaluator_.line_;
    TextBuilder out(evaluator_.context_);
    evaluator_.Run(definition_.body, scope, out);
    evaluator_.line_ = caller_line;
    return Value::String(out.text());
  }

 private:
  void SetParameters(const Arguments& arguments, Scope& scope) {
    size_t used = 0;
    for (size_t i = 0; i < definition_.parameters.size(); ++i) {
      const auto [name, fallback] = definition_.parameters[i];
      const Value* given = nullptr;
      evaluator_.context_.Spend(arguments.keywords.size() / 8);
      for (const Entry& keyword : arguments.keywords) {
        if (keyword.key.view() == *name) given = &keyword.value;
      }
      if (i < arguments.positional.size()) given = &arguments.positional[i];
      if (given != nullptr) {
        ++used;
        scope.Set(name, *given);
        continue;
      }
      scope.Set(name, Value::Undefined(Text(*name)));
      if (fallback != nullptr)
        scope.Set(name, evaluator_.Eval(*fallback, scope));
    }
    if (used != arguments.positional.size() + arguments.keywords.size()) {
      Fail("the macro '%s' does not take these arguments",
           *definition_.target->name);
    }
  }

  Evaluator& evaluator_;
  const Statement& definition_;
  const Scope& scope_;
};

Text Evaluator::Render(const Value& variables) {
  Scope& scope = NewScope(nullptr);
  for (const Entry& variable : variables.entries()) {
    const auto name = program_.strings.find(variable.key.view());
    if (name == program_.strings.end()) continue;
    if (!program_.own_names.contains(&*name)) scope.Set(&*name, variable.value);
  }
  TextBuilder out(context_, 1024);
  Run(program_.body, scope, out);
  return out.text();
}

Flow Evaluator::Run(const Block& block, Scope& scope, TextBuilder& out) {
  const Level level(*this);
  for (const Statement& statement : block) {
    line_ = statement.line;
    const Flow flow = Run(statement, scope, out);
    if (flow != Flow::kDone) return flow;
  }
  return Flow::kDone;
}

Flow Evaluator::Run(const Statement& statement, Scope& scope,
                    TextBuilder& out) {
  using enum Statement::Type;
  switch (statement.type) {
    case kPrint:
      out.Append(ToText(context_, Eval(*statement.value, scope)));
      break;
    case kIf:
      return Run(Eval(*statement.test, scope).truthy() ? statement.body
                                                       : statement.otherwise,
                 scope, out);
    case kFor:
      return RunLoop(statement, scope, out);
    case kSet:
      Assign(*statement.target, Eval(*statement.value, scope), scope);
      break;
    case kCapture: {
      TextBuilder captured(context_);
      const Flow flow = Run(statement.body, NewScope(&scope), captured);
      if (flow != Flow::kDone) return flow;
      Assign(*statement.target, Value::String(captured.text()), scope);
      break;
    }
    case kMacro:
      scope.Set(statement.target->name,
                Value::Of(Kind::kCallable,
                          context_.New<Macro>(*this, statement, scope)));
      break;
    case kScope:
      return Run(statement.body, NewScope(&scope), out);
    case kBreak:
      return Flow::kBreak;
    case kContinue:
      return Flow::kContinue;
  }
  return Flow::kDone;
}

Flow Evaluator::RunLoop(const Statement& statement, Scope& scope,
                        TextBuilder& out) {
  Loop* loop = context_.New<Loop>(*this, statement, scope);
  Scope& inner = NewScope(&scope);
  // Jinja runs `else` unless some iteration reached the end of the body.
  bool completed = false;
  while (const Value* item = loop->Next()) {
    inner.Clear();
    Assign(*statement.target, *item, inner);
    inner.Set(program_.loop, Value::Of(Kind::kLoop, loop));
    const Flow flow = Run(statement.body, inner, out);
    if (flow == Flow::kBreak) break;
    completed |= flow == Flow::kDone;
  }
  inner.Clear();
  return completed ? Flow::kDone : Run(statement.otherwise, inner, out);
}

void Evaluator::Assign(const Expression& target, const Value& value,
                       Scope& scope) {
  if (target.type == Expression::Type::kVariable) {
    scope.Set(target.name, value);
  } else if (target.type == Expression::Type::kAttribute) {
    const Value object = Eval(*target.operands[0], scope);
    if (!object.is(Kind::kNamespace)) object.FailAs("a namespace");
    Put(context_, object, Value::String(*target.name), value);
  } else {
    const std::span<const Value> items = Iterate(context_, value);
    if (items.size() != target.operands.size()) {
      Fail("cannot unpack %d values into %d", items.size(),
           target.operands.size());
    }
    for (size_t i = 0; i < items.size(); ++i) {
      Assign(*target.operands[i], items[i], scope);
    }
  }
}

Value Evaluator::Eval(const Expression& expression, const Scope& scope) {
  context_.Spend(1);
  if (expression.type == Expression::Type::kLiteral) return expression.literal;
  if (expression.type != Expression::Type::kVariable) {
    return EvalCompound(expression, scope);
  }
  if (const Value* value = scope.Find(expression.name)) return *value;
  if (expression.builtin != nullptr) return Bind(context_, expression.builtin);
  return Value::Undefined(Text(*expression.name));
}

Value Evaluator::EvalCompound(const Expression& expression,
                              const Scope& scope) {
  using enum Expression::Type;
  const Level level(*this);
  const auto operand = [&](size_t i) {
    return Eval(*expression.operands[i], scope);
  };
  switch (expression.type) {
    case kAttribute:
      return GetAttribute(context_, operand(0), *expression.name);
    case kItem: {
      const Value object = operand(0);
      return GetItem(context_, object, operand(1));
    }
    case kSlice: {
      const Values values = EvalOperands(expression, scope);
      return GetSlice(context_, values[0], values[1], values[2], values[3]);
    }
    case kCall:
    case kFilter:
    case kTest:
      return EvalCall(expression, scope);
    case kNot:
      return Value::Bool(!operand(0).truthy());
    case kSign: {
      const Value number = operand(0);
      if (!number.is_number()) number.FailAs("a number");
      return Apply(context_, Operator::kMultiply, number, expression.literal);
    }
    case kAnd:
    case kOr: {
      const Value left = operand(0);
      return left.truthy() == (expression.type == kOr) ? left : operand(1);
    }
    case kConditional:
      return operand(operand(0).truthy() ? 1 : 2);
    case kConcatenate:
      return Concatenate(context_, EvalOperands(expression, scope));
    case kArithmetic:
      return EvalArithmetic(expression, scope);
    case kComparison:
      return EvalComparison(expression, scope);
    default:
      return EvalCollection(expression, scope);
  }
}

Values Evaluator::EvalOperands(const Expression& expression,
                               const Scope& scope) {
  Values values;
  for (const Expression* operand : expression.operands) {
    values.push_back(Eval(*operand, scope));
  }
  return values;
}

Value Evaluator::EvalCollection(const Expression& expression,
                                const Scope& scope) {
  const Values values = EvalOperands(expression, scope);
  if (expression.type != Expression::Type::kDict) {
    const bool list = expression.type == Expression::Type::kList;
    return Value::Sequence(context_, list ? Kind::kList : Kind::kTuple, values);
  }
  const Value dict = Value::Mapping(context_);
  for (size_t i = 0; i < values.size(); i += 2) {
    Put(context_, dict, values[i], values[i + 1]);
  }
  return dict;
}

Value Evaluator::EvalCall(const Expression& expression, const Scope& scope) {
  const Values values = EvalOperands(expression, scope);
  const size_t unnamed = values.size() - expression.keywords.size();
  Entries keywords(&context_);
  const auto add_keyword = [&](const Value& name, const Value& value) {
    context_.Spend(keywords.size());
    for (const Entry& other : keywords) {
      if (other.key.view() == name.view()) {
        Fail("a call has the argument '%s' twice", name.view());
      }
    }
    keywords.push_back({Value::String(name.text()), value});
  };
  for (size_t i = unnamed; i < values.size(); ++i) {
    if (const Name name = expression.keywords[i - unnamed]) {
      add_keyword(Value::String(*name), values[i]);
      continue;
    }
    if (!values[i].is(Kind::kDict)) values[i].FailAs("a mapping");
    for (const auto& [key, value] : values[i].entries())
      add_keyword(key, value);
  }
  const Value& self = values[0];
  const Arguments arguments = {std::span(values).subspan(1, unnamed - 1),
                               keywords};
  if (expression.type == Expression::Type::kCall) {
    return self.object().Call(arguments);
  }
  const bool filter = expression.type == Expression::Type::kFilter;
  if (expression.builtin == nullptr) {
    Fail("the %s '%s' is not supported", filter ? "filter" : "test",
         *expression.name);
  }
  // A test such as `is string` does not read its subject.
  return filter ? Invoke(context_, expression.builtin, self, arguments)
                : expression.builtin(context_, self, arguments);
}

Value Evaluator::EvalArithmetic(const Expression& expression,
                                const Scope& scope) {
  const Values values = EvalOperands(expression, scope);
  // Templates mostly add strings, which one copy serves.
  if (std::ranges::all_of(expression.operators,
                          [](Operator op) { return op == Operator::kAdd; }) &&
      std::ranges::all_of(values, [](const Value& value) {
        return value.is(Kind::kString) && !value.is_markup();
      })) {
    return Concatenate(context_, values);
  }
  Value result = values[0];
  for (size_t i = 1; i < values.size(); ++i) {
    result = Apply(context_, expression.operators[i - 1], result, values[i]);
  }
  return result;
}

Value Evaluator::EvalComparison(const Expression& expression,
                                const Scope& scope) {
  Value left = Eval(*expression.operands[0], scope);
  for (size_t i = 0; i < expression.operators.size(); ++i) {
    const Value right = Eval(*expression.operands[i + 1], scope);
    if (!Apply(context_, expression.operators[i], left, right).truthy()) {
      return Value::Bool(false);
    }
    left = right;
  }
  return Value::Bool(true);
}

}  // namespace

Text Evaluate(Context& context, const Program& program,
              const Value& variables) {
  Evaluator evaluator(context, program);
  try {
    return evaluator.Render(variables);
  } catch (const Error& error) {
    Fail("line %d: %s", evaluator.line(), error.what());
  }
}

}  // namespace temper::tokenizer::jinja
