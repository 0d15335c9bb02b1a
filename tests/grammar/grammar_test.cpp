#include "text/grammar/grammar.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "base/error.h"
#include "text/grammar/notations.h"
#include "text/grammar/schema.h"
#include "tokenizer/small_vocabularies.h"

namespace skerry {
namespace {

using grammar::Automaton;

grammar::Rules rules_of(const std::string& source) {
  grammar::Rules rules;
  rules.root = source.starts_with('{') ? add_schema(rules, Json::parse(source)) : add_gbnf(rules, source);
  return rules;
}

grammar::State after(Automaton& automaton, grammar::State state, std::string_view text) {
  for (const uint8_t byte : text) state = automaton.next(state, byte);
  return state;
}

void expect_language(const std::string& source, const Strings& good, const Strings& bad) {
  Automaton automaton(rules_of(source));
  for (const auto* texts : {&good, &bad}) {
    for (const std::string& text : *texts) {
      EXPECT_EQ(automaton.accepts(after(automaton, Automaton::kStart, text)), texts == &good) << source << ": " << text;
    }
  }
}

void expect_refusal(const std::string& source, const std::string& part) {
  EXPECT_THAT([&] { Automaton(rules_of(source)); }, testing::ThrowsMessage<Error>(testing::HasSubstr(part)));
}

TEST(Gbnf, ReadsItsNotation) {
  expect_language(
      "\xEF\xBB\xBF# list\r\nroot ::= item (\r\n  \",\" item # more\r\n){0,2}\r\nitem ::= [a-c]+ |\r\n "
      "\"\\x41\\n\"\r\n",
      {"a", "abc,b", "A\n,c,c"}, {"", "a,", "a,b,c,a", "d"});
  expect_language(R"x(root ::= "(" root ")" root | "x")x", {"x", "((x)x)x"}, {"(x", "(x))x"});
  expect_language(R"(root ::= ("a"?)* "b"{2,} [-+]{1})", {"bb-", "aabbb+"}, {"ab-", "bb"});
  expect_language("root ::= [^ぁ-ゟ\"] .", {"é😀", "ァ\n"}, {"ぁa", "\"a", "a\xC3", "a\xED\xA0\x80", "a\xC0\x80"});
}

TEST(Gbnf, EncodesRangesOfCharacters) {
  std::mt19937 random(1);
  for (int round = 0; round < 50; ++round) {
    const char32_t first = random() % (0x110000 >> round % 12), last = first + random() % (0x110000 - first) % 5000;
    grammar::Rules rules;
    rules.root = rules.character({{{first, last}, {0, 0}}});
    Automaton automaton(std::move(rules));
    for (char32_t code = std::max<char32_t>(first, 71) - 70; code < std::min<char32_t>(last + 70, 0x110000); ++code) {
      if (code >= 0xD800 && code <= 0xDFFF) continue;
      std::string text;
      append_utf8(code, text);
      ASSERT_EQ(automaton.accepts(after(automaton, Automaton::kStart, text)), code >= first && code <= last);
    }
  }
}

TEST(Gbnf, RefusesFaultsByName) {
  expect_refusal("root ::= a", "does not define the rule a");
  expect_refusal("a ::= \"x\"", "no rule named root");
  expect_refusal("root ::= \"x\"\nb ::= [a", "line 2, column 9");
  expect_refusal("root ::= \"\"? root \"x\" | \"y\"", "begin with itself");
  expect_refusal("root ::= \"x\" root", "no text can satisfy");
  expect_refusal("root ::= <think>", "references to tokens");
  expect_refusal("root ::= " + std::string(100000, '('), "nest past the limit");
  expect_refusal("root ::= (\"a\"?){0,2000000000} \"b\"", "too ambiguous");
}

TEST(Schema, OrdersAndRequiresProperties) {
  expect_language(R"({"properties": {"a": {"type": "integer"}, "b": {"const": [1]}, "c": true}, "required": ["b"],
                      "type": "object"})",
                  {R"({"b":[1]})", "{\n  \"a\": -3,\n  \"b\": [1], \"c\": {\"x\": [null]}\n}"},
                  {"{}", R"({"a":1})", R"({"a":1.5,"b":[1]})", R"({"b":[1],})", R"({"b":[1],"d":1})"});
}

TEST(Schema, CombinesReferencesAndBranches) {
  expect_language(R"({"$ref": "#/$defs/a~1b", "$defs": {"a/b": {"type": "array", "maxItems": 2,
                      "items": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}}})",
                  {"[]", "[[[]],null]"}, {"[1]", "[[],[],[]]", "null"});
  expect_language(R"({"allOf": [{"enum": [1, 2, "x", 9]}, {"enum": [2, "x", 3, 9]}], "type": "number", "maximum": 5})",
                  {"2"}, {"1", "3", "9", "\"x\""});
  expect_language(R"({"type": "array", "prefixItems": [{"const": 1}, {"const": 2}], "items": false, "minItems": 1})",
                  {"[1]", "[1, 2]"}, {"[]", "[2]", "[1,2,2]"});
}

TEST(Schema, LimitsStrings) {
  expect_language(R"({"type": "string", "minLength": 1, "maxLength": 2})",
                  {R"("é")", R"("\n\u00e9")", R"("\ud83d\ude00x")"}, {R"("")", R"("abc")", R"("\ud83d")", "\"\n\""});
  expect_language(R"({"type": "string", "pattern": "^(?:\\d{2}|[^a-z])+?\"$"})", {R"("12\\\"")"},
                  {R"("a\"")", R"("12"")"});
  expect_language(R"({"type": "string", "format": "date"})", {R"("2024-02-29")", R"("1999-12-31")"},
                  {R"("2023-02-29")", R"("2023-04-31")"});
}

TEST(Schema, BoundsNumbers) {
  std::mt19937 random(1);
  for (int round = 0; round < 60; ++round) {
    const int least = static_cast<int>(random() % 2400) - 1200, most = least + 101 + random() % 1200;
    const bool whole = round % 2 == 0;
    const Json schema = {
        {"type", whole ? "integer" : "number"}, {"exclusiveMinimum", least / 100.0}, {"maximum", most / 100.0}};
    Automaton automaton(rules_of(schema.dump()));
    for (int value = -1300; value < 2600; value += whole ? 100 : 1) {
      const std::string text = Json(value / 100.0).dump();
      ASSERT_EQ(automaton.accepts(after(automaton, Automaton::kStart, text)), value > least && value <= most)
          << schema.dump() << text;
    }
  }
  expect_language(R"({"type": "integer", "minimum": 7})", {"7", "123456789012"}, {"6", "07", "-8", "7.5"});
}

TEST(Schema, RefusesWhatItCannotEnforce) {
  expect_refusal(R"({"items": {"not": {}}})", "not cannot be enforced");
  expect_refusal(R"({"uniqueItems": true})", "uniqueItems");
  expect_refusal(R"({"const": [1], "items": {"not": {}}})", "not cannot be enforced");
  expect_refusal(R"x({"pattern": "(?=a)"})x", "look-arounds");
  expect_refusal(R"({"$ref": "other.json"})", "names nothing");
  expect_refusal(R"({"type": "text"})", "no type \"text\"");
  expect_refusal(R"({"type": "integer", "minimum": 1.2, "maximum": 1.8})", "no text can satisfy");
}

TEST(Schema, HoldsConstantsToAPattern) {
  expect_language(R"({"enum": ["ab", "1", "1a", 2], "pattern": "^[a-z]"})", {R"("ab")", "2"}, {R"("1")", R"("1a")"});
  expect_language(R"({"enum": ["ab", "1", "1a2"], "pattern": "a"})", {R"("ab")", R"("1a2")"}, {R"("1")"});
}

// Each is `before`, a number and `after`.
std::string numbered(int count, const std::string& before, const std::string& after) {
  std::string all;
  for (int i = 0; i < count; ++i) all.append(i > 0 ? "," : "").append(before).append(std::to_string(i)).append(after);
  return all;
}

TEST(GrammarLimits, OfASource) {
  GrammarCache cache{Tokenizer(byte_level_metadata())};
  EXPECT_THAT([&] { cache.get("", "root ::= \"a\"" + std::string(4 << 20, ' ')); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("4 MiB")));
  expect_refusal("root ::= \"a\"" + std::string(1 << 19, '?'), "524288 expressions");
  expect_refusal("{" + numbered(257, "\"k", "\": 0") + "}", "256 keywords");
  expect_refusal(R"({"a": [)" + numbered(4097, R"({"const": )", "}") + R"(], "anyOf": [)" +
                     numbered(4097, R"({"$ref": "#/a/)", "\"}") + "]}",
                 "4096 different references");
}

TEST(GrammarLimits, LongTextCountsEachTimeThatABranchRepeatsIt) {
  const std::string word(100'000, 'a'), branches = numbered(300, R"({"title": )", "}");
  for (const std::string& shared : {R"("properties": {")" + word + R"(": {}})", R"("required": [")" + word + "\"]",
                                    R"("pattern": ")" + word + "\"", R"("minimum": 0.)" + std::string(100'000, '1')}) {
    expect_refusal(std::string("{").append(shared).append(R"(, "anyOf": [)").append(branches).append("]}"),
                   "steps of work");
  }
}

TEST(GrammarLimits, OfJudgingAConstant) {
  const std::string value = std::string(40, '[') + "1" + std::string(40, ']');
  expect_refusal(R"({"const": )" + value + R"(, "$ref": "#/a",
                     "a": {"type": "array", "anyOf": [{"items": {"$ref": "#/a"}}, {"items": {"$ref": "#/a"}}]}})",
                 "steps of work");
  expect_language(R"({"type": "string", "pattern": "^v", "enum": [)" + numbered(20'000, "\"v", "\"") + "]}",
                  {R"("v19999")"}, {R"("v20000")"});
}

TEST(GrammarLimits, OfStates) {
  Automaton automaton(rules_of(R"x(root ::= "(" root ")" | "x")x"));
  const auto descend = [&] {
    for (grammar::State state = Automaton::kStart; state != Automaton::kDead; automaton.renew_work()) {
      state = automaton.next(state, '(');
    }
  };
  EXPECT_THAT(descend, testing::ThrowsMessage<Error>(testing::HasSubstr("256 MiB")));
}

TEST(GrammarLimits, OfTheCache) {
  GrammarCache cache{Tokenizer(byte_level_metadata())};
  const auto get = [&](int number) { return cache.get(Json({{"const", number}}).dump(), ""); };
  const std::shared_ptr<Grammar> first = get(0), second = get(1);
  for (int number = 2; number <= 64; ++number) get(number);
  EXPECT_EQ(get(1), second);
  EXPECT_NE(get(0), first);
}

// The oracle tries each token by itself.
TEST(Grammar, MasksAreTheTokensThatCanFollow) {
  Metadata metadata = byte_level_metadata();
  std::mt19937 random(1);
  const Strings letters = {"a", "b", "1", "\"", "\\", "n", ",", ":", "{", "}", "<", "Ã", "©", "Ġ"};
  for (int count = 0; count < 600; ++count) {
    std::string spelling;
    for (int length = 2 + random() % (count % 10 == 0 ? 30 : 3); length > 0; --length) {
      spelling += letters[random() % (count % 10 == 0 ? 3 : letters.size())];
    }
    add_token(metadata, spelling);
  }
  const Token control = add_token(metadata, "<a>", TokenKind::control);
  const Token end = add_token(metadata, "</s>", TokenKind::control);
  const Tokenizer tokenizer(metadata);
  GrammarCache cache(tokenizer);
  for (const std::string schema :
       {R"({})", R"({"type": "string", "maxLength": 40})", R"({"type": "string", "minLength": 150, "maxLength": 300})",
        R"({"type": "integer"})", R"({"type": "object", "additionalProperties": {"type": "string"}})"}) {
    const std::shared_ptr<Grammar> grammar = cache.get(schema, "");
    EXPECT_EQ(grammar, cache.get(schema, ""));
    Automaton oracle(rules_of(schema));
    Grammar::Position position;
    grammar::State state = Automaton::kDead;
    for (int step = 0; step < 400; ++step) {
      if (!position.allowed) position = grammar->start(), state = Automaton::kStart;
      oracle.renew_work();
      Tokens allowed;
      for (Token token = 0; token < tokenizer.size(); ++token) {
        const bool expected =
            token == end ? oracle.accepts(state)
                         : token != control && after(oracle, state, tokenizer.bytes(token)) != Automaton::kDead;
        ASSERT_EQ(((*position.allowed)[token / 32] >> token % 32 & 1) != 0, expected) << schema << token;
        if (expected && token != end) allowed.push_back(token);
      }
      const Token token = allowed[random() % allowed.size()];
      position = grammar->after(position, token);
      state = after(oracle, state, tokenizer.bytes(token));
    }
  }
}

TEST(Json, KeepsOrderAndSpellingWithinItsLimits) {
  EXPECT_EQ(Json::parse("\xEF\xBB\xBF{\"b\": 1.50, \"a\": [18446744073709551616, \"\\u0001\\u00e9\"]}").dump(),
            R"({"b":1.50,"a":[18446744073709551616,"\u0001é"]})");
  EXPECT_EQ(Json("\xE6\xAD").dump(), "\"\xEF\xBF\xBD\"");
  EXPECT_TRUE(Json::try_parse(std::string(128, '[') + std::string(128, ']')));
  EXPECT_FALSE(Json::try_parse(std::string(129, '[') + std::string(129, ']')));
}

}  // namespace
}  // namespace skerry
