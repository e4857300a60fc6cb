#include "chat/terminal.hpp"

#include <editline/readline.h>
#include <langinfo.h>
#include <semaphore.h>
#include <unistd.h>

#include <clocale>
#include <cstdlib>
#include <iostream>
#include <string_view>

#include "pi/io/encoding.hpp"

namespace pi::programs {
namespace {

// A signal handler may post a semaphore, and may not request a stop.
sem_t interrupted;

}  // namespace

MessageReader::MessageReader() : interactive_(::isatty(STDIN_FILENO) != 0 && ::isatty(STDOUT_FILENO) != 0) {
  std::setlocale(LC_CTYPE, "");
  if (std::string_view(nl_langinfo(CODESET)) != "UTF-8") std::setlocale(LC_CTYPE, "C.UTF-8");  // or libedit drops é
}

std::optional<std::string> MessageReader::next_line(const char* prompt) const {
  std::string line;
  if (interactive_) {
    char* typed = readline(prompt);
    if (typed == nullptr) return std::nullopt;
    line = typed;
    std::free(typed);
    if (!line.empty()) add_history(line.c_str());
  } else if (!std::getline(std::cin, line)) {
    return std::nullopt;
  }
  if (line.ends_with('\r')) line.pop_back();
  return detail::decode_marked_text(line);
}

std::optional<std::string> MessageReader::next() {
  std::optional<std::string> message = next_line("> ");
  while (message && message->ends_with('\\')) {
    message->back() = '\n';
    *message += next_line("  ").value_or("");
  }
  return message;
}

Interruption::Interruption() {
  sem_init(&interrupted, 0, 0);
  waiter_ = std::thread([this] {
    while (sem_wait(&interrupted) != 0) continue;
    source_.request_stop();
  });
  struct sigaction action{};
  action.sa_handler = [](int) { sem_post(&interrupted); };
  action.sa_flags = SA_RESTART | SA_RESETHAND;  // a second Ctrl-C ends the program
  sigaction(SIGINT, &action, &previous_);
}

Interruption::~Interruption() {
  sigaction(SIGINT, &previous_, nullptr);
  sem_post(&interrupted);
  waiter_.join();
  sem_destroy(&interrupted);
}

}  // namespace pi::programs
