// The Jinja subset against Jinja2 itself, on the files in templates/.
#include <cstdlib>
#include <sstream>
#include <string>

#include "pi/text/chat_template.hpp"
#include "support/testing.hpp"

namespace pi::test {
namespace {

using OrderedJson = nlohmann::ordered_json;

fs::path templates_folder() { return fs::path(PI_SOURCE_DIR) / "tests/text/templates"; }

// Empty if there is none. The system's own has Debian's python3-jinja2, and may not be the first on the PATH.
std::string python_with_jinja2() {
  for (std::string python : {"/usr/bin/python3", "python3"}) {
    if (std::system((python + " -c 'import jinja2' 2>/dev/null").c_str()) == 0) return python;
  }
  return "";
}

struct TemplateCase {
  std::string source;
  OrderedJson context;
  bool refused = false;
};

OrderedJson render_with_jinja2(const std::vector<TemplateCase>& cases) {
  OrderedJson request;
  for (const TemplateCase& each : cases) request.push_back({{"source", each.source}, {"context", each.context}});
  const TemporaryFolder folder;
  const std::string command =
      fmt::format(R"({} "{}/tests/text/render_with_jinja2.py" "{}" "{}")", python_with_jinja2(), PI_SOURCE_DIR,
                  write_file(folder / "cases", request.dump()).string(), (folder / "results").string());
  REQUIRE(std::system(command.c_str()) == 0);
  return OrderedJson::parse(read_file(folder / "results"));
}

void check_against_jinja2(const std::vector<TemplateCase>& cases) {
  REQUIRE(!cases.empty());
  const OrderedJson results = render_with_jinja2(cases);
  for (std::size_t at = 0; at < cases.size(); ++at) {
    const TemplateCase& each = cases[at];
    std::string text;
    const std::string error = error_of([&] { text = ChatTemplate(each.source, "<s>", "</s>").render(each.context); });
    INFO("template: ", each.source, "\nour error: ", error, "\nJinja2: ", results.at(at).dump());
    CHECK(results.at(at).contains("error") == each.refused);
    CHECK(error.empty() != each.refused);
    CHECK(text == results.at(at).value("text", ""));
  }
}

TEST_CASE("each feature of the language renders as in Jinja2") {
  SKIP_UNLESS(!python_with_jinja2().empty(), "no Jinja2; install python3-jinja2");
  const auto context = OrderedJson::parse(read_file(templates_folder() / "context.json"));
  std::vector<TemplateCase> cases;
  std::istringstream snippets(read_file(templates_folder() / "snippets.txt"));
  for (std::string line; std::getline(snippets, line);) {
    if (line.empty() || line.starts_with('#')) continue;
    const bool refused = line.starts_with('!');
    cases.push_back({detail::replace_all(line.substr(refused ? 1 : 0), "⏎", "\n"), context, refused});
  }
  check_against_jinja2(cases);
}

TEST_CASE("whole templates render conversations as in Jinja2, with either kind of line end") {
  SKIP_UNLESS(!python_with_jinja2().empty(), "no Jinja2; install python3-jinja2");
  const auto conversations = OrderedJson::parse(read_file(templates_folder() / "conversations.json"));
  std::vector<TemplateCase> cases;
  for (const fs::path& file : fs::directory_iterator(templates_folder())) {
    if (file.extension() != ".jinja") continue;
    for (const OrderedJson& conversation : conversations) {
      cases.push_back({read_file(file), conversation});
      cases.push_back({detail::replace_all(read_file(file), "\n", "\r\n"), conversation});
    }
  }
  for (const std::string_view name : built_in_template_names()) {
    for (const OrderedJson& conversation : conversations)
      cases.push_back({read_chat_template(std::string(name)).source, conversation});
  }
  check_against_jinja2(cases);
}

}  // namespace
}  // namespace pi::test
