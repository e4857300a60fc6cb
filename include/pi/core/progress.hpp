// How long work reports back. The library itself never prints.
#pragma once

#include <functional>
#include <string_view>

#include "pi/core/isa.hpp"

namespace pi::inline PI_ISA {

// Called with what is being done, and the share of that which is finished. Throw from it to abandon the work.
using Progress = std::function<void(std::string_view task, double done)>;

}  // namespace pi::inline PI_ISA

namespace pi::detail::inline PI_ISA {

inline void report(const Progress& progress, std::string_view task, auto done, auto total) {
  if (progress) progress(task, total > 0 ? static_cast<double>(done) / static_cast<double>(total) : 1.0);
}

}  // namespace pi::detail::inline PI_ISA
