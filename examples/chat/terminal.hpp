// The keyboard's side of a conversation: reading messages, and Ctrl-C.
#pragma once

#include <csignal>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>

namespace pi::programs {

// With editing and history on a terminal; otherwise it reads the lines of standard input.
class MessageReader {
 public:
  MessageReader();

  bool is_interactive() const { return interactive_; }

  // A line that ends in a backslash goes on in the next. Nothing at the end of the input.
  std::optional<std::string> next();

 private:
  std::optional<std::string> next_line(const char* prompt) const;

  bool interactive_;
};

// While one exists, Ctrl-C asks for a stop instead of ending the program.
class Interruption {
 public:
  Interruption();
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption();

  std::stop_token token() const { return source_.get_token(); }

 private:
  struct sigaction previous_{};
  std::stop_source source_;
  std::thread waiter_;
};

}  // namespace pi::programs
