// pi-server's reading of requests, on seeded mutations. tests/server has the tests of the program itself.
#include "fuzz/targets/request.hpp"

#include "fuzz/property.hpp"

namespace pi::test {
namespace {

TEST_CASE("a mutated request is refused with a 400, or is within the limits") {
  fuzz::check_target(fuzz::request_target, 5000);
}

}  // namespace
}  // namespace pi::test
