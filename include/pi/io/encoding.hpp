// Text as editors save it, turned into plain UTF-8.
#pragma once

#include <utf8proc.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "pi/core/isa.hpp"

namespace pi::detail::inline PI_ISA {

inline void append_utf8(std::string& text, std::int32_t code_point) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(utf8proc_codepoint_valid(code_point) ? code_point : 0xFFFD, bytes.data());
  text.append(bytes.begin(), bytes.begin() + size);
}

inline std::string utf16_to_utf8(std::string_view bytes, bool big_endian) {
  const auto unit = [&](std::size_t at) {
    const std::int32_t first = static_cast<std::uint8_t>(bytes[at]);
    const std::int32_t second = static_cast<std::uint8_t>(bytes[at + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string text;
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    std::int32_t code_point = unit(at);
    if (code_point >> 10 == 0x36 && at + 3 < bytes.size() && unit(at + 2) >> 10 == 0x37) {
      at += 2;
      code_point = 0x10000 + ((code_point & 0x3FF) << 10 | (unit(at) & 0x3FF));
    }
    append_utf8(text, code_point);
  }
  if (bytes.size() % 2 != 0) append_utf8(text, 0xFFFD);
  return text;
}

// Drops a byte-order mark, and converts from UTF-16 where the mark says so.
inline std::string decode_marked_text(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE")) return utf16_to_utf8(bytes.substr(2), false);
  if (bytes.starts_with("\xFE\xFF")) return utf16_to_utf8(bytes.substr(2), true);
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  return std::string(bytes);
}

}  // namespace pi::detail::inline PI_ISA
