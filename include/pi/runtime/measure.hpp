// Measures the figures of a Machine, with the kernels and the hand-offs that a model will use.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <limits>

#include "pi/cpu/queue.hpp"
#include "pi/quant/quant.hpp"

namespace pi::detail::inline PI_ISA {

// Several times the 72 MiB cache of an RTX 4090, and read in 25 ms by the slowest host.
inline constexpr Bytes probe_bytes = 256_MiB;
inline constexpr int probe_width = 4096;

// The shortest of a few passes in which `work` is given one row. A GPU captures the second, and replays the rest.
template <Device D, class Work>
double time_pass(const D& device, const Work& work) {
  using Clock = std::chrono::steady_clock;
  typename D::Queue queue(device, {});
  const std::array<Row, 1> rows{};
  const auto pass = [&] {
    const Tensor<D> x = queue.feed(probe_width, [](auto /*rows*/, const Tensor<Cpu>& out) { out.matrix().setOnes(); });
    work(queue, x);
    return x;
  };
  double shortest = std::numeric_limits<double>::infinity();
  for (int turn = 0; turn < (D::has_own_memory ? 8 : 3); ++turn) {
    const auto start = Clock::now();
    queue.run(rows, pass, /*repeatable=*/true);
    shortest = std::min(shortest, std::chrono::duration<double>(Clock::now() - start).count());
  }
  return shortest;
}

// In bytes a second, for products with weights in this format. It takes `room` bytes of the device at most, but no
// less than 2 MiB, and 2 MiB more for scratch.
template <Device D>
double measure_bandwidth(const D& device, Format format, Bytes room = probe_bytes) {
  const typename D::Kernels* kernels = find_kernels<AnyQuant>(device, format.id);
  if (kernels == nullptr) kernels = device.template kernels<F16>(), format = format_of<F16>;

  const Bytes stride = round_up(format.bytes(probe_width), 16);
  const Bytes size = std::clamp(room - room % 2_MiB, 2_MiB, probe_bytes);
  const int rows = static_cast<int>(size / stride / 32 * 32);
  const Buffer weights = device.allocate(size);
  if constexpr (!D::has_own_memory) {  // untouched pages would all be one page; a GPU reads anything equally fast
    const auto fill = [&](int part, int /*worker*/) { std::memset(weights.get() + part * 2_MiB, 0x11, 2_MiB); };
    device.pool()->run(static_cast<int>(size / 2_MiB), fill);
  }
  const int products = D::has_own_memory ? 8 : 1;  // enough to hide the launch
  const double seconds = time_pass(device, [&](auto& queue, const Tensor<D>& x) {
    const std::array product{
        Product<D>{{kernels, weights.get(), rows, probe_width, stride}, nullptr, queue.tensor(1, rows)}};
    for (int done = 0; done < products; ++done) queue.multiply(product, x);
  });
  return static_cast<double>(products * rows * stride) / seconds;
}

// In seconds, for a job that only wakes the CPU's workers and returns its input.
template <Device D>
double measure_handoff(const D& device) {
  constexpr int handoffs = 64;
  const HostJob job = [pool = device.host().pool()](CpuQueue&, const auto& x, const auto&, const auto& out) {
    pool->run(pool->size(), [](int /*task*/, int /*worker*/) {});
    out.matrix() = x.matrix();
  };
  const double seconds = time_pass(device, [&](auto& queue, const Tensor<D>& x) {
    for (int done = 0; done < handoffs; ++done) queue.join(queue.start(x, {}, probe_width, job), x, Write::replace);
  });
  return seconds / handoffs;
}

}  // namespace pi::detail::inline PI_ISA
