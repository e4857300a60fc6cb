#include "pi/text/text_file.hpp"

#include <unistd.h>

#include <array>
#include <string>
#include <string_view>

#include "support/testing.hpp"

namespace pi::test {
namespace {

std::string read_back(std::string_view bytes) {
  const TemporaryFolder folder;
  return read_text_file(write_file(folder / "prompt.txt", bytes));
}

std::string utf16_bytes(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

TEST_CASE("a file with a BOM, CRLF or UTF-16 reads as the clean file") {
  const std::string clean = "café 🦙\nend\n";
  CHECK(read_back(clean) == clean);
  CHECK(read_back("\uFEFFcafé 🦙\r\nend\r") == clean);
  for (const bool big_endian : {false, true}) {
    CHECK(read_back(utf16_bytes(u"\uFEFFcafé 🦙\r\nend\r\n", big_endian)) == clean);
    CHECK(read_back(utf16_bytes(u"café 🦙\r\nend\r\n", big_endian)) == clean);
    CHECK(read_back(utf16_bytes(u"Привет", big_endian)) == "Привет");
    CHECK(read_back(utf16_bytes(u"霓虹灯霓虹灯\n", big_endian)) == "霓虹灯霓虹灯\n");
  }
  CHECK(read_back("").empty());
}

TEST_CASE("Windows-1252 is told apart from damaged UTF-8") {
  CHECK(read_back("\x93na\xEFve\x94 \x80") == "“naïve” €");
  CHECK(read_back("caf\xE9") == "café");
  CHECK(read_back("cut \xF0\x9F") == "cut \uFFFD");
  CHECK(read_back("é \xFF è") == "é \uFFFD è");
}

TEST_CASE("a file's exact bytes can be read, from a pipe too") {
  const std::string bytes = "\uFEFFa\r\n\xFF";
  std::array<int, 2> ends{};
  REQUIRE(::pipe(ends.data()) == 0);
  REQUIRE(::write(ends[1], bytes.data(), bytes.size()) == std::ssize(bytes));
  ::close(ends[1]);
  CHECK(read_file_bytes(fmt::format("/dev/fd/{}", ends[0])) == bytes);
  ::close(ends[0]);
}

TEST_CASE("what is not a text file is refused") {
  const TemporaryFolder folder;
  CHECK_REFUSED(read_text_file(folder / "absent.txt"), "absent.txt: No such file");
  CHECK_REFUSED(read_text_file(folder.path()), "is a folder");
  CHECK_REFUSED(read_back("GGUF" + std::string(20, '\0')), "not a text file");
}

}  // namespace
}  // namespace pi::test
