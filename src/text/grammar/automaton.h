// Matches bytes against rules. A state is a set of stacks of expressions. States and moves are made when they are first
// reached and then kept, so that a byte soon costs one lookup.
#pragma once

#include <array>
#include <unordered_map>

#include "text/grammar/rules.h"

namespace skerry::grammar {

using State = int32_t;

// From every state but kDead, some text leads to one that accepts.
class Automaton {
 public:
  static constexpr State kDead = 0, kStart = 1;
  static constexpr int64_t kMaxWork = 1 << 21;
  static constexpr size_t kMaxBytes = size_t{256} << 20;

  // It is an Error if the rules match nothing, or if one can begin with itself.
  explicit Automaton(Rules rules, int horizon = 0);
  Automaton(const Automaton&) = delete;

  // It is an Error to pass kMaxWork between calls of renew_work(), or kMaxBytes.
  State next(State state, uint8_t byte) {
    const State known = moves_[static_cast<size_t>(state) * classes_ + class_of_[byte]];
    return known >= 0 ? known : add_move(state, byte);
  }
  void renew_work() { work_ = 0; }

  // A state that takes the same texts of up to `horizon` bytes. All counts that are further than that from a repeat's
  // bounds give the same one, so a long string with a limit needs few masks.
  State alike(State state);

  bool accepts(State state) const { return states_[state].accepts; }
  bool continues(State state) const { return !states_[state].waiting.empty(); }
  size_t bytes() const { return bytes_; }

 private:
  using Stack = int32_t;  // names its top frame
  static constexpr Stack kBottom = 0;

  struct Frame {
    Id expression;
    int32_t step;  // the parts of a sequence that are done, or the rounds of a repeat
    Stack below;
    Stack alike = kBottom;
  };
  struct Waiting {
    Id byte;
    Stack then;
  };
  struct Set {
    std::vector<Waiting> waiting;
    bool accepts = false;
    const std::vector<Stack>* stacks = nullptr;  // its key in state_of_
  };
  struct Hash {
    template <class Numbers>
    size_t operator()(const Numbers& numbers) const;
  };

  void classify_bytes();
  void spend(size_t work, size_t bytes);
  Stack push(Id expression, int32_t step, Stack below);
  State add_move(State state, uint8_t byte);
  State state_of(std::vector<Stack> stacks);
  Set expand(std::vector<Stack> pending);

  Rules rules_;
  int horizon_;
  std::vector<bool> productive_;  // by expression: whether it matches any text

  std::array<uint8_t, 256> class_of_{};  // bytes that no rule tells apart share a class
  size_t classes_ = 1;
  std::vector<State> moves_;  // [state][class], or -1
  std::vector<Set> states_;
  std::unordered_map<std::vector<Stack>, State, Hash> state_of_;

  std::vector<Frame> frames_;
  std::unordered_map<std::array<int32_t, 3>, Stack, Hash> stack_of_;
  std::vector<int64_t> visits_;  // by frame: the last expansion that met it
  int64_t visit_ = 0, work_ = 0;
  size_t bytes_ = 0;
};

}  // namespace skerry::grammar
