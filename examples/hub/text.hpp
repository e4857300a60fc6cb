// Checks on names that come from a server or a user, before they become part of a path.
#pragma once

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <string>
#include <string_view>

namespace pi::programs::hub {

inline constexpr std::size_t sha1_digits = 40;
inline constexpr std::size_t sha256_digits = 64;

inline std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  return text;
}

inline bool is_hash(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// Whether it names something inside a folder, and is safe to print.
inline bool is_file_name(std::string_view name) {
  const auto forbidden = [](unsigned char c) { return c == '/' || std::iscntrl(c) != 0; };
  return !name.empty() && name != "." && name != ".." && std::ranges::none_of(name, forbidden);
}

// A file's name, or a folder's and a file's. Nothing deeper is ever part of a model.
inline bool is_file_path(std::string_view path) {
  const std::size_t slash = path.find('/');
  return is_file_name(path.substr(0, slash)) &&
         (slash == std::string_view::npos || is_file_name(path.substr(slash + 1)));
}

// Whether the hub allows it as the name of an owner or a repository. "--" separates the two in the cache.
inline bool is_hub_word(std::string_view word) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  return !word.empty() && word[0] != '.' && word[0] != '-' && word.find("--") == std::string_view::npos &&
         std::ranges::all_of(word, allowed);
}

}  // namespace pi::programs::hub
