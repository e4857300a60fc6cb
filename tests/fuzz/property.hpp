// A fuzz target as a test that gives the same inputs every time.
#pragma once

#include <cstdint>
#include <string>

#include "fuzz/mutate.hpp"
#include "fuzz/target.hpp"

namespace pi::test::fuzz {

// Runs the seeds, `count` mutations of them, and the inputs that once failed, which are kept in failures/NAME.
inline void check_target(const Target& target, std::uint32_t count) {
  const Seeds seeds = target.seeds();
  for (std::size_t index = 0; index < seeds.size(); ++index) {
    INFO("seed ", index);
    CHECK(refusal_of(target, seeds[index]) == "");
  }
  std::uint32_t refused = 0;
  for (std::uint32_t number = 0; number < count; ++number) {
    INFO("mutation ", number);
    refused += refusal_of(target, mutated(seeds[number % seeds.size()], number)).empty() ? 0 : 1;
  }
  CHECK(refused > count / 20);
  CHECK(count - refused > count / 20);
  std::error_code none;
  for (const fs::path& file : fs::directory_iterator(PI_SOURCE_DIR "/tests/fuzz/failures/" + target.name, none)) {
    INFO(file.string());
    CHECK_NOTHROW(refusal_of(target, read_file(file)));
  }
}

}  // namespace pi::test::fuzz
