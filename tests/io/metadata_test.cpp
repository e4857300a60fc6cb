#include "pi/io/metadata.hpp"

#include "pi/io/gguf.hpp"
#include "support/testing.hpp"

namespace pi::test {

TEST_CASE("metadata reads are typed and name the key") {
  const Metadata values("config.json",
                        {{"layers", 2}, {"eps", 0.5}, {"huge", 1e12}, {"none", nullptr}, {"ids", {1, 2}}});
  CHECK(values.get<int>("layers") == 2);
  CHECK(values.get<float>("layers") == 2.0F);
  CHECK(values.get("none", 7) == 7);
  CHECK(values.get<std::vector<int>>("ids") == std::vector{1, 2});
  CHECK_REFUSED(values.get<int>("eps"), "config.json: 'eps' must be a whole number");
  CHECK_REFUSED(values.get<int>("huge"), "'huge' must be a whole number in range");
  CHECK_REFUSED(values.get<std::vector<std::string>>("ids"), "'ids' must be a list");
  CHECK_REFUSED(values.get<int>("absent"), "'absent' is missing");
}

TEST_CASE("JSON files are read as editors save them") {
  using namespace std::string_view_literals;
  const TemporaryFolder folder;
  for (const auto text : {"{\r\n\"a\": 1}\r\n"sv, "\xEF\xBB\xBF{\"a\":1}"sv, "\xFF\xFE{\0\"\0a\0\"\0:\0001\0}\0"sv}) {
    CHECK(Metadata::read_json(write_file(folder / "config.json", text)).get<int>("a") == 1);
  }
  CHECK_REFUSED(Metadata::read_json(write_file(folder / "cut.json", "{\"a\":")), "not valid JSON");
  CHECK_REFUSED(Metadata::read_json(write_file(folder / "list.json", "[1]")), "expected a JSON object");
  CHECK_REFUSED(Metadata::read_json(write_file(folder / "deep.json", std::string(100000, '['))), "nested");
}

}  // namespace pi::test
