// How vocabularies spell text. Byte-level ones give each of the 256 bytes a printable character, so that a space is
// U+0120. SentencePiece ones keep the text, except that a space is U+2581.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "pi/text/unicode.hpp"

namespace pi::detail::inline PI_ISA {

enum class Alphabet : std::uint8_t { byte_level, sentencepiece };

inline constexpr std::string_view space_mark = "\u2581";

// Visible Latin-1 characters stand for themselves; the other 68 bytes take U+0100 onwards, in order.
inline constexpr auto letter_of_byte = [] {
  std::array<std::int32_t, 256> letters{};
  std::int32_t spare = 0x100;
  for (std::int32_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    letters[byte] = visible ? byte : spare++;
  }
  return letters;
}();

inline constexpr auto byte_of_letter = [] {
  std::array<std::int32_t, 256 + 68> bytes{};
  std::ranges::fill(bytes, -1);
  for (std::int32_t byte = 0; byte < 256; ++byte) bytes[letter_of_byte[byte]] = byte;
  return bytes;
}();

inline std::string spell(Alphabet alphabet, std::string_view text) {
  if (alphabet == Alphabet::sentencepiece) return replace_all(text, " ", space_mark);
  std::string spelling;
  for (const char byte : text) append_utf8(spelling, letter_of_byte[static_cast<std::uint8_t>(byte)]);
  return spelling;
}

// The inverse of spell. Characters from outside the alphabet stand for themselves.
inline std::string unspell(Alphabet alphabet, std::string_view spelling) {
  if (alphabet == Alphabet::sentencepiece) return replace_all(spelling, space_mark, " ");
  std::string text;
  for_each_character(spelling, [&](std::int32_t letter, std::string_view character) {
    if (letter >= 0 && letter < std::ssize(byte_of_letter) && byte_of_letter[letter] >= 0) {
      text += static_cast<char>(byte_of_letter[letter]);
    } else {
      text += character;
    }
  });
  return text;
}

}  // namespace pi::detail::inline PI_ISA
