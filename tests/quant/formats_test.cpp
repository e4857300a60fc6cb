#include "pi/io/checkpoint.hpp"
#include "support/numbers.hpp"
#include "support/testing.hpp"

namespace pi::test {
namespace {

TEST_CASE("blocks are laid out as GGUF has them") {
  AnyQuant::for_each([]<class Q>(Q) {
    const detail::StoredType* type = detail::find_stored_type(Q::id);
    CHECK(type->name == Q::name);
    CHECK(type->block_size == Q::block_size);
    CHECK(type->block_bytes == sizeof(typename Q::Block));
  });
  const auto value = [](std::uint32_t type, int size, int index, const std::map<int, int>& set) {
    std::vector<std::byte> bytes(210);
    for (const auto& [at, byte] : set) bytes[at] = static_cast<std::byte>(byte);
    return decoded(type, bytes, 1, size)(0, index);
  };
  constexpr int two = 0x40;  // the upper byte of 2 as a half
  CHECK(value(Q4_0::id, 32, 3, {{1, two}, {5, 0x1F}}) == 2 * (15 - 8));
  CHECK(value(Q4_0::id, 32, 19, {{1, two}, {5, 0x1F}}) == 2 * (1 - 8));
  CHECK(value(Q8_0::id, 32, 31, {{1, two}, {33, 0xFD}}) == 2 * -3);
  CHECK(value(Q6_K::id, 256, 229, {{101, 0x70}, {165, 0x40}, {206, 0xFD}, {209, two}}) == 2 * -3 * (23 - 32));
  CHECK(value(BF16::id, 1, 0, {{0, 0xC0}, {1, 0xBF}}) == -1.5);
}

TEST_CASE("encoding loses what the bits must, and keeps zeros") {
  Numbers values = random_numbers(8, 512, 1);
  values.row(1) *= 0.02, values.row(2) *= 300, values.row(3).setZero();
  const std::map<std::uint32_t, double> bounds{{F32::id, 1e-7},    {F16::id, 3e-4},   {BF16::id, 2.2e-3},
                                               {Q8_0::id, 4.5e-3}, {Q6_K::id, 0.017}, {Q4_0::id, 0.068}};
  AnyQuant::for_each([&]<class Q>(Q) {
    INFO(std::string(Q::name));
    CHECK(error(decoded(Q::id, encoded(format_of<Q>, values), 8, 512), values) < bounds.at(Q::id));
  });
  CHECK_REFUSED(encoded({12, "Q4_K", 256, 144}, values), "Q4_K");
}

}  // namespace
}  // namespace pi::test
