// The exception that the library throws. Its message is one line, fit to show to a user as it is.
#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

#include "pi/core/isa.hpp"

namespace pi {

// Outside PI_ISA, so that any translation unit can catch it.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> message, Args&&... args)
      : std::runtime_error(fmt::format(message, std::forward<Args>(args)...)) {}
};

}  // namespace pi
