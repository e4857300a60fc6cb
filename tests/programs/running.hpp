// Runs the programs as a user does.
#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <nlohmann/json.hpp>
#include <string>
#include <thread>
#include <vector>

#include "support/testing.hpp"

namespace pi::test {

using Command = std::vector<std::string>;

inline Command operator+(Command command, const Command& more) {
  command.insert(command.end(), more.begin(), more.end());
  return command;
}

struct Outcome {
  int status = 0;  // 128 plus the signal, if one ended it
  std::string out, err;

  nlohmann::json json() const {
    REQUIRE_MESSAGE(status == 0, err);
    return nlohmann::json::parse(out);
  }
  bool says(const std::string& text) const { return err.find(text) != std::string::npos; }
};

class Process {
 public:
  explicit Process(Command command, const std::string& input = "") {
    write_file(folder_ / "0", input);
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    for (const int file : {0, 1, 2}) {
      posix_spawn_file_actions_addopen(&files, file, (folder_ / std::to_string(file)).c_str(), O_RDWR | O_CREAT, 0600);
    }
    command[0] = fs::path(PI_BIN_DIR) / command[0];
    std::vector<char*> arguments;
    for (std::string& word : command) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    const int failure = posix_spawn(&id_, arguments[0], &files, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&files);
    REQUIRE_MESSAGE(failure == 0, "cannot start ", command[0]);
  }

  // Sends the signal once the program has written to that stream.
  void signal_after_output(int stream, int signal) const {
    for (int waits = 0; fs::is_empty(folder_ / std::to_string(stream)); ++waits) {
      REQUIRE(waits < 10'000);
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    ::kill(id_, signal);
  }

  Outcome finish() const {
    int status = 0;
    ::waitpid(id_, &status, 0);
    return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), read_file(folder_ / "1"),
            read_file(folder_ / "2")};
  }

 private:
  TemporaryFolder folder_;
  pid_t id_ = 0;
};

inline Outcome run(const Command& command, const std::string& input = "") { return Process(command, input).finish(); }

// The refusal is the last line. Only the lines that say what was loaded may come before it.
inline void check_refusal(const Command& command, const std::string& text) {
  const Outcome outcome = run(command);
  INFO(outcome.err);
  CHECK(outcome.status >= 1);
  CHECK(outcome.status <= 125);
  CHECK(outcome.out.empty());
  const auto start = outcome.err.find(command[0] + ": ");
  REQUIRE(start != std::string::npos);
  CHECK(outcome.err.find('\n', start) == outcome.err.size() - 1);
  CHECK(outcome.err.find(text, start) != std::string::npos);
}

}  // namespace pi::test
