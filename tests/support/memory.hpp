// Checks that a file is refused before memory is taken for what it claims.
#pragma once

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <functional>
#include <string_view>

#include "support/testing.hpp"

#define CHECK_REFUSED_CHEAPLY(expression, text)                         \
  do {                                                                  \
    CHECK(pi::test::mebibytes_taken([&] { (void)(expression); }) < 50); \
    CHECK_REFUSED(expression, text);                                    \
  } while (false)

namespace pi::test {

// How far a call raises the resident peak, up to 255. It runs in a child, whose peak no earlier test has raised.
inline int mebibytes_taken(const std::function<void()>& call) {
  const auto peak = [] {
    rusage usage{};
    ::getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss >> 10;
  };
  const pid_t child = ::fork();
  if (child == 0) {
    const auto before = peak();
    [&]() noexcept { error_of(call); }();  // NOLINT(bugprone-exception-escape): it must not go on to other tests
    ::_exit(static_cast<int>(std::min(peak() - before, 255L)));
  }
  int status = 0;
  return ::waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : 255;
}

// Zeros follow `start`, and take no room on the disk.
inline fs::path write_large_file(const fs::path& path, std::string_view start) {
  fs::resize_file(write_file(path, start), std::uintmax_t{2} << 30);
  return path;
}

}  // namespace pi::test
