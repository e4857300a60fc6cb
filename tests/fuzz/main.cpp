// libFuzzer's entry points. The build includes some targets, and the program runs the one that it is named after:
// fuzz-NAME. If PI_FUZZ_CORPUS names a folder, it first writes that target's seeds there.
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>

#include "fuzz/mutate.hpp"
#include "fuzz/target.hpp"

namespace {
const pi::test::fuzz::Target* fuzzed_target = nullptr;
}

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage): libFuzzer's names
extern "C" {

std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

int LLVMFuzzerInitialize(int* /*count*/, char*** arguments) {
  using namespace pi::test;
  const std::string program = **arguments;
  fuzzed_target = fuzz::Target::all().at(program.substr(program.rfind('-') + 1));
  if (const char* corpus = std::getenv("PI_FUZZ_CORPUS")) {
    for (int index = 0; const std::string& seed : fuzzed_target->seeds())
      write_file(fs::path(corpus) / fmt::format("seed-{}", index++), seed);
  }
  return 0;
}

std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t room, unsigned seed) {
  if (seed % 3 != 0) return LLVMFuzzerMutate(data, size, room);
  return pi::test::fuzz::mutated({data, data + size}, seed).copy(reinterpret_cast<char*>(data), room);
}

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  pi::test::fuzz::refusal_of(*fuzzed_target, {reinterpret_cast<const char*>(data), size});
  return 0;
}
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)
