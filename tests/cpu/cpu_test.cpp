#include <sched.h>

#include "support/workbench.hpp"

namespace pi::test {
namespace {

TEST_CASE("the default threads are those that the process may use") {
  cpu_set_t all, one;
  REQUIRE(sched_getaffinity(0, sizeof all, &all) == 0);
  CHECK(default_thread_count() <= CPU_COUNT(&all));
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
  CHECK(default_thread_count() == 1);
  REQUIRE(sched_setaffinity(0, sizeof all, &all) == 0);
}

TEST_CASE("lists of processors are read as the kernel writes them") {
  for (const int cpu : {0, 3, 7, 16}) CHECK(detail::cpu_list_contains("0-7,16", cpu));
  for (const int cpu : {8, 15, 17}) CHECK_FALSE(detail::cpu_list_contains("0-7,16", cpu));
  CHECK_FALSE(detail::cpu_list_contains("", 0));
}

struct Signs {
  static constexpr std::uint32_t id = 1000;
  static constexpr const char* name = "Signs";
  static constexpr int block_size = 8;
  using Block = std::uint8_t;

  static float decode(const Block& block, int index) { return (block >> index & 1) != 0 ? -1 : 1; }
};

TEST_CASE("a user's own format needs only a decode function") {
  const Cpu cpu = make_device<Cpu>();
  Workbench<Cpu> bench(cpu);
  const std::byte weights[] = {std::byte{0b11}, std::byte{0}};
  const Numbers out = bench.run(1, [&] {
    const Product<Cpu> products[] = {{{cpu.kernels<Signs>(), weights, 2, 8, 1}, nullptr, bench.queue().tensor(1, 2)}};
    bench.queue().multiply(products, bench.input(Eigen::RowVectorXd::LinSpaced(8, 1, 8)));
    return products[0].out;
  });
  CHECK(out(0, 0) == 30);
  CHECK(out(0, 1) == 36);
}

}  // namespace
}  // namespace pi::test
