// The part of Interpreter that works out expressions, and calls functions, methods and macros.
#include <algorithm>

#include "text/jinja/access.h"
#include "text/jinja/interpreter.h"

namespace oriel::jinja {

Value Interpreter::evaluate(const Expression& expression) {
  const Descent level = descend();
  const std::vector<Expression>& operands = expression.operands;
  switch (expression.form) {
    case Is::kConstant:
      return expression.value.borrowed();
    case Is::kVariable:
      return look_up(expression.variable);
    case Is::kCaptured:
      return captured_;
    case Is::kAttribute:
      return attribute(evaluate(operands[0]), expression.value.borrowed());
    case Is::kSubscript: {
      const Value object = evaluate(operands[0]);
      return subscript(object, evaluate(operands[1]));
    }
    case Is::kCall:
      return call(expression, Value());
    case Is::kBuiltin:
      return apply(expression);
    case Is::kNot:
      return Value::boolean(!evaluate(operands[0]).truthy());
    case Is::kChoice:
      if (evaluate(operands[0]).truthy()) return evaluate(operands[1]);
      return operands.size() > 2 ? evaluate(operands[2]) : Value();
    case Is::kAnd:
    case Is::kOr:
    case Is::kOperation:
    case Is::kComparison:
      return fold(expression);
    default:
      return gather(expression);
  }
}

std::vector<Value> Interpreter::evaluate_from(std::size_t first, const Expression& expression) {
  std::vector<Value> values;
  values.reserve(expression.operands.size() - first);
  for (std::size_t at = first; at < expression.operands.size(); ++at) {
    values.push_back(evaluate(expression.operands[at]));
  }
  line_ = expression.line;
  return values;
}

Value Interpreter::fold(const Expression& chain) {
  Value left = evaluate(chain.operands[0]);
  for (std::size_t at = 1; at < chain.operands.size(); ++at) {
    if (chain.operators.empty() && left.truthy() == (chain.form == Is::kOr)) break;
    Value right = evaluate(chain.operands[at]);
    if (chain.form == Is::kOperation) {
      right = operate(chain.operators[at - 1], left, right);
    } else if (chain.form == Is::kComparison) {
      Value holds = operate(chain.operators[at - 1], left, right);
      if (!holds.truthy() || at == chain.operators.size()) return holds;
    }
    left = std::move(right);
  }
  return left;
}

Value Interpreter::gather(const Expression& expression) {
  std::vector<Value> values = evaluate_from(0, expression);
  if (expression.form == Is::kSlice) return slice(values[0], values[1], values[2], values[3]);
  if (expression.form == Is::kList) return Value::list(std::move(values));
  if (expression.form == Is::kTuple) return Value::list(std::move(values), Flavor::kTuple);
  Dict dict;
  for (std::size_t at = 0; at < values.size(); at += 2) dict.set(values[at], values[at + 1]);
  return Value::dict(std::move(dict));
}

Value Interpreter::apply(const Expression& expression) {
  const Value subject = evaluate(expression.operands[0]);
  const std::vector<Value> values = evaluate_from(1, expression);
  if (expression.builtin == nullptr) fail({expression.value.bytes()});
  return expression.builtin(subject, {values, expression.keywords});
}

Value Interpreter::call(const Expression& expression, const Value& caller) {
  const Expression& named = expression.operands[0];
  Value callee = evaluate(named.form == Is::kAttribute ? named.operands[0] : named);
  const std::vector<Value> values = evaluate_from(1, expression);
  const Arguments arguments{values, expression.keywords};
  if (named.form == Is::kAttribute) {
    const Value object = std::move(callee);
    const std::string_view name = named.value.bytes();
    if (const Builtin method = find_method(object.kind(), name)) return method(object, arguments);
    callee = attribute(object, named.value);
    if (callee.is(Kind::kUndefined)) {
      fail({"the method '", name, "' of ", object.type_name(), " is not supported"});
    }
  }
  if (!callee.is(Kind::kCallable)) callee.refuse("something to call");
  const auto& what = callee.as<Callable>();
  if (what.macro != nullptr) return call_macro(what, arguments, caller);
  if (!what.receiver.is(Kind::kUndefined)) {
    return find_method(what.receiver.kind(), what.name.bytes())(what.receiver, arguments);
  }
  Value result = call_function(what.name.bytes(), arguments, options_.now);
  if (what.name.bytes() != "namespace") return result;
  held_.add(sizeof(Dict));
  namespaces_.push_back(std::make_shared<Dict>(std::move(result.as<Dict>())));
  return Value::object(Kind::kNamespace, namespaces_.back());
}

Value Interpreter::call_macro(const Callable& what, const Arguments& arguments,
                              const Value& caller) {
  const Descent level = descend();
  ScopePointer closure = what.closure.lock();
  if (!closure) fail({"calling a macro outside the block that defines it is not supported"});
  const Setting scope(scope_, inside(std::move(closure)));
  if (!caller.is(Kind::kUndefined)) bind(Program::kCaller, caller);
  bind_parameters(*what.macro, arguments);
  Text text;
  const Setting out(out_, &text);
  const int line = line_;
  run(what.macro->blocks[0]);
  line_ = line;
  return Value::string(std::move(text));
}

void Interpreter::bind_parameters(const Statement& macro, const Arguments& arguments) {
  const std::size_t count = macro.expressions.size() / 2;
  std::size_t used = 0;
  for (std::size_t place = 0; place < count; ++place) {
    const Expression& name = macro.expressions[1 + 2 * place];
    const Value* given = arguments.find(place, name.value.bytes());
    if (given != nullptr) ++used;
    bind(name.variable, given != nullptr ? *given : evaluate(macro.expressions[2 + 2 * place]));
  }
  if (!macro.takes_more) {
    if (used < arguments.values.size()) fail({"a macro is given arguments that it does not take"});
    return;
  }
  const auto more = arguments.by_place().subspan(std::min(count, arguments.by_place().size()));
  Dict named;
  for (std::size_t at = 0; at < arguments.keywords.size(); ++at) {
    bool is_parameter = false;
    for (std::size_t place = 0; place < count; ++place) {
      is_parameter |= equal(macro.expressions[1 + 2 * place].value, arguments.keywords[at]);
    }
    if (!is_parameter) named.set(arguments.keywords[at], arguments.by_name()[at]);
  }
  bind(Program::kVarargs, Value::list({more.begin(), more.end()}, Flavor::kTuple));
  bind(Program::kKwargs, Value::dict(std::move(named)));
}

}  // namespace oriel::jinja
