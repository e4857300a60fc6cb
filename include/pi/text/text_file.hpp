// Prompt and calibration files, read however an editor saved them. Pipes and /dev/stdin work too.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>

#include "pi/core/error.hpp"
#include "pi/io/encoding.hpp"
#include "pi/io/limits.hpp"
#include "pi/io/mapped_file.hpp"
#include "pi/text/unicode.hpp"

namespace pi::detail::inline PI_ISA {

inline std::string windows_1252_to_utf8(std::string_view bytes) {
  // The bytes from 0x80 to 0x9F. The others are as in Latin-1.
  constexpr std::u16string_view extras = u"€\uFFFD‚ƒ„…†‡ˆ‰Š‹Œ\uFFFDŽ\uFFFD\uFFFD‘’“”•–—˜™š›œ\uFFFDžŸ";
  static_assert(extras.size() == 32);
  std::string text;
  for (const char byte : bytes) {
    const std::int32_t value = static_cast<std::uint8_t>(byte);
    append_utf8(text, value >> 5 == 4 ? extras[value - 0x80] : value);
  }
  return text;
}

// In Windows-1252, "café" ends in a byte that could also begin a UTF-8 character. It is taken for a letter if it is one
// that words end in, and follows another letter.
inline bool ends_in_accented_word(std::string_view bytes) {
  constexpr std::string_view accented = "\xDF\xE0\xE1\xE4\xE5\xE8\xE9\xEA\xEB\xEC\xED\xF2\xF3";  // ßàáäåèéêëìíòó
  if (bytes.size() < 2 || accented.find(bytes.back()) == std::string_view::npos) return false;
  const int before = bytes[bytes.size() - 2] | 0x20;
  return before >= 'a' && before <= 'z';
}

// Whether the bytes are UTF-8, allowing for a cut at the end and for some damage among intact characters.
inline bool looks_like_utf8(std::string_view bytes) {
  std::size_t intact = 0;
  std::size_t damaged = 0;
  for_each_character(bytes, [&](std::int32_t code_point, std::string_view /*character*/) {
    if (code_point >= 0x80) ++intact;
    if (code_point == Character::invalid) ++damaged;
    if (code_point == Character::incomplete && ends_in_accented_word(bytes)) ++damaged;
  });
  return damaged <= intact;
}

// Without a byte-order mark, UTF-16 shows in its high bytes: they are below 9 in alphabetic scripts, and zero in at
// least the spaces and line ends of the others. No other text has such bytes.
inline std::string decode_unmarked_text(std::string_view bytes) {
  std::array<std::size_t, 2> small{};  // at even and at odd offsets
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    if (static_cast<std::uint8_t>(bytes[at]) < 9) ++small[at % 2];
  }
  const bool utf8 = looks_like_utf8(bytes);
  const bool alphabetic = std::max(small[0], small[1]) * 4 > bytes.size();
  if (alphabetic || (!utf8 && bytes.find('\0') != std::string_view::npos)) {
    return utf16_to_utf8(bytes, /*big_endian=*/small[0] > small[1]);
  }
  return utf8 ? std::string(bytes) : windows_1252_to_utf8(bytes);
}

inline std::string decode_text_file(const std::filesystem::path& path, std::string_view bytes) {
  const bool marked =
      bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF") || bytes.starts_with("\xEF\xBB\xBF");
  const std::string text = marked ? decode_marked_text(bytes) : decode_unmarked_text(bytes);
  if (text.find('\0') != std::string::npos) {
    throw Error("{}: not a text file in UTF-8, UTF-16 or Windows-1252: it holds NUL characters", path.string());
  }
  return with_unix_newlines(to_valid_utf8(text));
}

// One that came with a model. Unlike a prompt, it cannot be a pipe, nor of any length.
inline std::string read_model_text(const std::filesystem::path& path) {
  const MappedFile file(path);
  limits::tokenizer_file.check(file.text().size(), path.native());
  return decode_text_file(path, file.text());
}

}  // namespace pi::detail::inline PI_ISA

namespace pi::inline PI_ISA {

inline std::string read_file_bytes(const std::filesystem::path& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) throw Error("{}: is a folder, not a file", path.string());
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file) throw Error("{}: {}", path.string(), detail::system_message());
  std::string bytes;
  std::array<char, 16384> chunk{};
  while (std::feof(file.get()) == 0) {
    bytes.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), file.get()));
    if (std::ferror(file.get()) != 0) throw Error("{}: {}", path.string(), detail::system_message());
  }
  return bytes;
}

// The file as valid UTF-8 with \n line ends. It may be UTF-8 or UTF-16, with or without a byte-order mark, or
// Windows-1252.
inline std::string read_text_file(const std::filesystem::path& path) {
  return detail::decode_text_file(path, read_file_bytes(path));
}

}  // namespace pi::inline PI_ISA
