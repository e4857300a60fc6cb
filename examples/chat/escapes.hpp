// The backslash escapes that -e turns into characters.
#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace pi::programs {

// \n, \r, \t, \', \", \\ and \xHH. A backslash before anything else stays.
inline std::string unescaped(std::string_view text) {
  constexpr std::string_view letters = "nrt'\"\\", meanings = "\n\r\t'\"\\";
  std::string result;
  while (!text.empty()) {
    const std::size_t letter = text.size() > 1 && text[0] == '\\' ? letters.find(text[1]) : std::string_view::npos;
    std::uint8_t byte = 0;
    if (letter != std::string_view::npos) {
      result += meanings[letter];
      text.remove_prefix(2);
    } else if (text.size() >= 4 && text.starts_with("\\x") &&
               std::from_chars(&text[2], &text[2] + 2, byte, 16).ptr == &text[2] + 2) {
      result += static_cast<char>(byte);
      text.remove_prefix(4);
    } else {
      result += text.front();
      text.remove_prefix(1);
    }
  }
  return result;
}

}  // namespace pi::programs
