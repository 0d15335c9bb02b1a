// A context-free grammar over bytes, as a graph of expressions. Every notation is translated into this.
#pragma once

#include <bitset>
#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

namespace skerry::grammar {

using Id = int32_t;
using ByteSet = std::bitset<256>;

// A control token reads as this byte and then its spelling. No UTF-8 holds it, so no rule for text admits one.
inline constexpr uint8_t kControlByte = 0xFF;
inline constexpr int kUnlimited = std::numeric_limits<int>::max();

// A set of Unicode code points.
struct Characters {
  struct Range {
    char32_t first, last;
  };

  Characters complement() const;
  Characters without(const Characters& others) const;
  void add(const Characters& others);
  bool contains(char32_t code) const;

  std::vector<Range> ranges;  // in any order; they may overlap
};

struct Expression {
  enum Kind { byte, sequence, choice, repeat };

  Kind kind = sequence;
  int least = 0, most = 0;  // of a repeat
  std::vector<Id> parts;
  ByteSet bytes;
};

class Rules {
 public:
  static constexpr Id kEmpty = 0, kNothing = 1;  // the empty text, and no text at all
  static constexpr int kMaxExpressions = 1 << 19;

  Rules();

  Id byte(const ByteSet& bytes);
  Id one_of(std::string_view bytes);
  Id text(std::string_view bytes);
  Id character(const Characters& characters);
  Id sequence(std::vector<Id> parts);
  Id choice(std::vector<Id> parts);
  Id repeat(Id part, int least = 0, int most = kUnlimited);
  Id optional(Id part) { return repeat(part, 0, 1); }

  // The text, whether it is a control token or is spelled out.
  Id marker(std::string_view spelling);
  // Any bytes up to the marker's first appearance, and then `after`. If it `may_end`, the marker need never come.
  Id until(std::string_view marker, Id after, bool may_end = false);

  // For recursion. It matches nothing until it is defined.
  Id declare();
  void define(Id declared, Id body);

  const std::vector<Expression>& expressions() const { return expressions_; }

  Id root = kNothing;

 private:
  Id add(Expression expression);
  Id byte_range(uint8_t first, uint8_t last);
  void add_encodings(char32_t first, char32_t last, std::vector<Id>& choices);

  std::vector<Expression> expressions_;
  std::vector<Id> single_bytes_;
};

}  // namespace skerry::grammar
