// The names of the files of a split GGUF model, on disk and on the hub.
#pragma once

#include <fmt/format.h>

#include <optional>
#include <string>
#include <string_view>

#include "pi/core/isa.hpp"

namespace pi::detail::inline PI_ISA {

struct PartName {
  std::string stem;
  int number = 1, count = 1;

  std::string file(int part) const { return fmt::format("{}-{:05}-of-{:05}.gguf", stem, part, count); }
};

inline std::optional<PartName> parse_part_name(std::string_view name) {
  constexpr std::string_view pattern = "-#####-of-#####.gguf";
  if (name.size() < pattern.size()) return std::nullopt;
  const std::string ending(name.substr(name.size() - pattern.size()));
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    if (pattern[at] == '#' ? ending[at] < '0' || ending[at] > '9' : ending[at] != pattern[at]) return std::nullopt;
  }
  return PartName{std::string(name.substr(0, name.size() - pattern.size())), std::stoi(ending.substr(1, 5)),
                  std::stoi(ending.substr(10, 5))};
}

// The same for all of a model's parts, and for a whole model its own name.
inline std::string first_part_name(std::string_view name) {
  const auto part = parse_part_name(name);
  return part ? part->file(1) : std::string(name);
}

}  // namespace pi::detail::inline PI_ISA
