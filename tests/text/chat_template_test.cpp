#include "pi/text/chat_template.hpp"

#include <algorithm>
#include <string>
#include <vector>

#include "text/vocabularies.hpp"

namespace pi::test {
namespace {

constexpr const char* turns_template = R"({{ bos_token }}
{%- for turn in messages %}
{{ turn.role }}: {{ turn.content | trim }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}assistant:{% endif %})";

std::string rendered(const std::string& source) { return ChatTemplate(source).render(std::vector<Message>()); }

std::string repeated(std::string_view text, int times) {
  std::string result;
  for (int done = 0; done < times; ++done) result += text;
  return result;
}

TEST_CASE("a template lays out messages, which are never read as Jinja") {
  const ChatTemplate layout(turns_template, "<s>", "</s>");
  const std::vector<Message> messages{{"system", " {{ 1 }} "}, {"user", "cut \xE2\x82"}};
  CHECK(layout.render(messages, false) == "<s>system: {{ 1 }}</s>\nuser: cut \uFFFD</s>\n");
  CHECK(layout.render(messages) == layout.render(messages, false) + "assistant:");
  CHECK(rendered("{% generation %}a{% endgeneration %}") == "a");
}

TEST_CASE("a template and a tokenizer that both add BOS give exactly one, in every turn") {
  const Metadata keys = with(sentencepiece_keys(), "tokenizer.chat_template", turns_template);
  const Tokenizer tokenizer(keys);
  const auto layout = ChatTemplate::from(keys, tokenizer);
  REQUIRE(layout);
  std::vector<Message> messages;
  for (int turn = 1; turn <= 3; ++turn) {
    messages.push_back({turn % 2 == 1 ? "user" : "assistant", "abc"});
    const std::vector<Token> tokens = tokenizer.encode(layout->render(messages), {.add_special = true});
    CHECK(tokens.front() == tokenizer.bos());
    CHECK(std::ranges::count(tokens, *tokenizer.bos()) == 1);
    CHECK(std::ranges::count(tokens, *tokenizer.eos()) == turn);
  }
  CHECK(!ChatTemplate::from(sentencepiece_keys(), tokenizer));
}

TEST_CASE("a JSON context supplies any variable, and may keep the order of keys") {
  const ChatTemplate layout("{{ bos_token }}{{ tools | tojson }} {{ add_generation_prompt }}", "<s>");
  const char* context = R"({"tools": {"b": 1.0, "a": [18446744073709551615, null]}, "add_generation_prompt": false})";
  CHECK(layout.render(nlohmann::ordered_json::parse(context)) ==
        R"(<s>{"b": 1.0, "a": [1.8446744073709552e+19, null]} False)");
  CHECK(layout.render(nlohmann::json{{"bos_token", "^"}}) == "^null True");
  CHECK_REFUSED(layout.render(nlohmann::json::array()), "must be a JSON object");
  CHECK_REFUSED(layout.render(nlohmann::json::parse(repeated(R"({"a":)", 99) + "1" + repeated("}", 99))), "deep");
}

TEST_CASE("a template's errors give the line, and its own words") {
  CHECK_REFUSED(rendered("\n{{ raise_exception('Roles must\\nalternate') }}"), "line 2: Roles must alternate");
  CHECK_REFUSED(rendered("\n\n{{ 'a' + messages.first }}"), "line 3: \"first\" is undefined");
  CHECK_REFUSED(rendered("a\n{% if 1 1 %}"), "line 2: expected '%}', not \"1\"");
  CHECK_REFUSED(rendered("{% for a in b %}"), "expected 'endfor' before the end");
}

TEST_CASE("Jinja that is not supported is refused by name") {
  CHECK_REFUSED(ChatTemplate("{% include 'a' %}"), "the statement 'include' is not supported");
  CHECK_REFUSED(ChatTemplate("{% for a in b recursive %}{% endfor %}"), "recursive loops");
  CHECK_REFUSED(ChatTemplate("{% for a in b %}{% macro m() %}{% endmacro %}{% endfor %}"), "a macro inside a loop");
  CHECK_REFUSED(ChatTemplate("{{ f(*a) }}"), "unpacking arguments");
  CHECK_REFUSED(ChatTemplate("{{ 0x1F }}"), "0x1F is not supported");
  CHECK_REFUSED(rendered("{{ 'a' | wordwrap }}"), "the filter \"wordwrap\" is not supported");
  CHECK_REFUSED(rendered("{{ 'a' is escaped }}"), "the test \"escaped\" is not supported");
  CHECK_REFUSED(rendered("{{ 'a'.zfill(2) }}"), "the string method \"zfill\" is not supported");
  CHECK_REFUSED(rendered("{{ 'a' | int(base=16) }}"), "the argument 'base' of 'int'");
  CHECK_REFUSED(rendered("{{ '%s' % 'a' }}"), "'%' is not supported between a string and a string");
  CHECK_REFUSED(rendered("{{ 2 ** 63 }}"), "more than 64 bits");
  CHECK(rendered("{% if tools %}{{ tools | wordwrap }}{% endif %}unreached") == "unreached");
}

TEST_CASE("a template's nesting and recursion are bounded") {
  for (const char* opener : {"(", "[", "-", "not ", "1 if 0 else ", "f(", "1 is eq a["}) {
    CHECK_REFUSED(ChatTemplate("{{ " + repeated(opener, 20000) + "1 }}"), "levels deep");
  }
  for (const char* link : {" + 1", " | trim", ".a", " if 1", " < 1"}) {
    CHECK_REFUSED(ChatTemplate("{{ 1" + repeated(link, 20000) + " }}"), "chains more than");
  }
  CHECK_REFUSED(ChatTemplate(repeated("{% if 1 %}", 20000)), "levels deep");
  CHECK_REFUSED(rendered("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}"), "levels deep");
  CHECK_REFUSED(rendered("{% set ns = namespace() %}{% set ns.a = ns %}"), "a namespace inside another value");
}

TEST_CASE("a template's values, output and time are bounded") {
  const auto in_loop = [](std::string_view body) {
    return rendered("{% set ns = namespace(a='a' * 1000) %}{% for i in range(100000) %}" + std::string(body) +
                    "{% endfor %}");
  };
  CHECK_REFUSED(in_loop("{% set ns.a = [ns.a] %}"), "levels deep");
  CHECK_REFUSED(in_loop("{% set ns.a = [ns.a, ns.a] %}"), "past 64 MiB");
  CHECK_REFUSED(in_loop("{% set ns.a = ns.a ~ ns.a %}"), "past 64 MiB");
  CHECK_REFUSED(in_loop("{% set ns.a = ns.a.replace('a', ns.a) %}"), "past 64 MiB");
  CHECK_REFUSED(in_loop("{{ ns.a * 10 ** 12 }}"), "past 64 MiB");
  CHECK_REFUSED(in_loop("{{ ns.a }}"), "past 64 MiB");
  CHECK_REFUSED(in_loop("{% for j in range(100000) %}{% endfor %}"), "has not finished");
}

TEST_CASE("a long conversation is within a template's bounds") {
  const std::vector<Message> messages(4000, {"user", std::string(1000, 'a')});
  const ChatTemplate layout(R"({% for turn in messages %}{{ messages[loop.index0].content if messages }}{% endfor %})");
  CHECK(layout.render(messages).size() == 4'000'000);
}

}  // namespace
}  // namespace pi::test
