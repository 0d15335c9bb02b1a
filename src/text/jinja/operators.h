#pragma once

#include "text/jinja/value.h"

// Jinja's operators, with Python's meaning, except that whole numbers past 64 bits are an Error.
namespace skerry::jinja {

using BinaryOperator = Value (*)(const Value& left, const Value& right);

// The operator that is spelled so, such as "+", "<=" or "not in"; null if there is none.
BinaryOperator find_operator(std::string_view spelling);

bool equal(const Value& left, const Value& right);
bool less(const Value& left, const Value& right);
bool contains(const Value& container, const Value& item);
Value add(const Value& left, const Value& right);
Value modulo(const Value& left, const Value& right);
Value negate(const Value& number);

}  // namespace skerry::jinja
