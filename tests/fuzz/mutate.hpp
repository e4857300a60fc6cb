// Small changes to an input. Most keep its form, so that a parser gets as far as what was changed.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>

namespace pi::test::fuzz {

// A seed gives the same result with any standard library.
inline std::string mutated(std::string bytes, std::uint32_t seed) {
  constexpr auto numbers = std::to_array<std::int64_t>(
      {0, 1, 2, 3, 7, 8, 16, 32, 255, 4096, 65536, 1 << 20, 1 << 24, INT32_MAX, UINT32_MAX, 1LL << 40, INT64_MAX, -1});
  constexpr std::array values{"null", "true", "false", "[]", "{}", "\"\"", R"("a\nb")", "[0]", "0.5", "1e39", "1e-50"};
  constexpr std::string_view digits = "0123456789.";
  if (bytes.empty()) return "0";
  std::minstd_rand random(seed * 2654435761U);
  const auto below = [&](std::size_t count) -> std::size_t { return random() % count; };
  const auto place = [&] { return below(1 + below(bytes.size())); };  // headers come first
  const auto span_at = [&](std::size_t at, std::string_view enders) { return bytes.find_first_of(enders, at) - at; };

  const std::size_t at = place(), other = place(), size = 1 + below(8);
  const std::int64_t number = numbers[below(numbers.size())];
  switch (below(8)) {
    case 0: bytes[at] = static_cast<char>(bytes[at] ^ 1 << below(8)); break;
    case 1: bytes.erase(at, size); break;
    case 2: bytes.insert(at, bytes.substr(other, size * size)); break;
    case 3: bytes.replace(at, size, reinterpret_cast<const char*>(&number), size); break;
    case 4:  // a word, by another
      bytes.replace(at, span_at(at, " \","), bytes.substr(other, std::min<std::size_t>(span_at(other, " \","), 64)));
      break;
    case 5:  // a value of JSON
      if (const auto colon = bytes.find(':', at); colon != std::string::npos)
        bytes.replace(colon + 1, span_at(colon + 1, ",}"), values[below(values.size())]);
      break;
    default:  // a decimal number
      if (const auto first = bytes.find_first_of(digits, at); first != std::string::npos)
        bytes.replace(first, bytes.find_first_not_of(digits, first) - first, std::to_string(number));
  }
  return bytes;
}

}  // namespace pi::test::fuzz
