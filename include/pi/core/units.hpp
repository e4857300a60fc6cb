// Byte counts: literals to write them, and text to show them.
#pragma once

#include <fmt/format.h>

#include <concepts>
#include <cstdint>
#include <string>

#include "pi/core/isa.hpp"

namespace pi::inline PI_ISA {

using Bytes = std::int64_t;

inline namespace literals {
consteval Bytes operator""_MiB(unsigned long long count) { return static_cast<Bytes>(count << 20); }
consteval Bytes operator""_GiB(unsigned long long count) { return static_cast<Bytes>(count << 30); }
}  // namespace literals

// "1.50 GiB", "12.0 MiB" or "3 KiB".
inline std::string format_bytes(Bytes bytes) {
  const auto in = [&](Bytes unit) { return static_cast<double>(bytes) / static_cast<double>(unit); };
  if (bytes >= 1_GiB) return fmt::format("{:.2f} GiB", in(1_GiB));
  if (bytes >= 1_MiB) return fmt::format("{:.1f} MiB", in(1_MiB));
  return fmt::format("{:.0f} KiB", in(1024));
}

}  // namespace pi::inline PI_ISA

namespace pi::detail::inline PI_ISA {

template <std::integral T>
constexpr T divide_up(T value, std::type_identity_t<T> step) {
  return (value + step - 1) / step;
}

template <std::integral T>
constexpr T round_up(T value, std::type_identity_t<T> step) {
  return divide_up(value, step) * step;
}

}  // namespace pi::detail::inline PI_ISA
