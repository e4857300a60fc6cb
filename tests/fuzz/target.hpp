// A fuzz target is a function of bytes, with valid inputs to start from. libFuzzer and the seeded tests both run it.
#pragma once

#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "support/testing.hpp"

namespace pi::test::fuzz {

using Seeds = std::vector<std::string>;

struct Target {
  using Run = void (*)(std::string_view bytes);  // returns, or throws a pi::Error

  Target(const char* own_name, Run own_run, Seeds (*own_seeds)()) : name(own_name), run(own_run), seeds(own_seeds) {
    all()[name] = this;
  }

  // Those whose headers this program includes.
  static std::map<std::string, const Target*>& all() {
    static std::map<std::string, const Target*> targets;
    return targets;
  }

  std::string name;
  Run run;
  Seeds (*seeds)();
};

// A property of what a parser has accepted.
inline void ensure(bool holds, const std::string& property) {
  if (!holds) throw std::logic_error("it does not hold that " + property);
}

// Empty if the input was accepted. Any exception that leaves here is a fault.
inline std::string refusal_of(const Target& target, std::string_view bytes) {
  try {
    target.run(bytes);
    return "";
  } catch (const Error& error) {
    const std::string message = error.what();
    ensure(!message.empty() && message.find('\n') == std::string::npos, "this error is one line: " + message);
    return message;
  }
}

}  // namespace pi::test::fuzz
