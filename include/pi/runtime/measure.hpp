// Measures the figures of a Machine, with the kernels and the hand-offs that a model will use.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <optional>

#include "pi/core/slices.hpp"
#include "pi/cpu/queue.hpp"
#include "pi/quant/quant.hpp"

namespace pi::detail::inline PI_ISA {

// Several times the 72 MiB cache of an RTX 4090, and read in 25 ms by the slowest host.
inline constexpr Bytes probe_bytes = 256_MiB;
inline constexpr int probe_width = 4096;

// The shortest of a few passes in which `work` is given one row. A GPU captures the second, and replays the rest.
template <Device D, class Work>
double time_pass(const D& device, const Work& work, const QueueLimits& limits = {}) {
  typename D::Queue queue(device, limits);
  const std::array<Row, 1> rows{};
  const auto pass = [&] {
    const Tensor<D> x = queue.feed(probe_width, [](auto /*rows*/, const Tensor<Cpu>& out) { out.matrix().setOnes(); });
    work(queue, x);
    return x;
  };
  double shortest = std::numeric_limits<double>::infinity();
  for (int turn = 0; turn < (D::has_own_memory ? 6 : 3); ++turn) {
    Stopwatch stopwatch;
    queue.run(rows, pass, /*repeatable=*/true);
    shortest = std::min(shortest, stopwatch.lap());
  }
  return shortest;
}

// Untouched pages would all be one page.
inline void touch(const Cpu& cpu, const Buffer& memory, Bytes size) {
  cpu.pool()->run(static_cast<int>(size / 2_MiB),
                  [&](int part, int /*worker*/) { std::memset(memory.get() + part * 2_MiB, 0x11, 2_MiB); });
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
  if constexpr (!D::has_own_memory) touch(device, weights, size);  // a GPU reads anything equally fast
  const int products = D::has_own_memory ? 8 : 1;                  // enough to hide the launch
  const double seconds = time_pass(device, [&](auto& queue, const Tensor<D>& x) {
    const std::array product{
        Product<D>{{kernels, weights.get(), rows, probe_width, stride}, nullptr, queue.tensor(1, rows)}};
    for (int done = 0; done < products; ++done) queue.multiply(product, x);
  });
  return static_cast<double>(products * rows * stride) / seconds;
}

struct Lanes {
  double share = 0;      // the link's
  double bandwidth = 0;  // of both together
};

// The lanes compete for the host's memory, so they are timed together, on one product that they divide in several ways.
// The product outgrows the CPU's cache. It takes `staging` of the device, and 2 MiB for scratch.
template <Device D>
Lanes measure_lanes(const D& device, Format format, Bytes staging, std::optional<double> given_share) {
  const Bytes size = round_up(std::clamp<Bytes>(4 * ::sysconf(_SC_LEVEL3_CACHE_SIZE), probe_bytes, 1_GiB), 2_MiB);
  if (find_kernels<AnyQuant>(device, format.id) == nullptr) format = format_of<F16>;
  const Bytes stride = format.bytes(probe_width);
  const int rows = static_cast<int>(size / stride);
  const Buffer weights = allocate_pages(size);
  touch(device.host(), weights, size);
  const Matrix<Cpu> cold{find_kernels<AnyQuant>(device.host(), format.id), weights.get(), rows, probe_width, stride};
  typename D::Store store(device, 0);
  store.finish();
  const Matrix<D> mapped =
      store.map(find_kernels<AnyQuant>(device, format.id), {format, weights.get(), rows, probe_width, stride});
  if (!mapped) return {};

  const auto lanes_at = [&](double share) {
    const auto work = [&](auto& queue, const Tensor<D>& x) {
      const int claimed = queue.link().claim(mapped, 1), left = std::max(1, rows - claimed);
      const auto ticket =
          queue.start(x, {}, left, [=](CpuQueue& host, const auto& input, const auto&, const auto& out) {
            host.multiply(std::array{Product<Cpu>{slice_rows(cold, rows - left, left), nullptr, out}}, input);
          });
      if (claimed > 0) queue.link().multiply({slice_rows(mapped, 0, claimed), nullptr, queue.tensor(1, claimed)}, x);
      queue.join(ticket, x.slice_columns(0, 1), Write::replace);
    };
    return Lanes{share, static_cast<double>(size) / time_pass(device, work, {.staging = staging, .link_share = share})};
  };
  if (given_share) return lanes_at(*given_share);
  Lanes best = lanes_at(0);
  for (int sixteenths = 2; sixteenths <= 14; sixteenths += 2) {
    const Lanes next = lanes_at(sixteenths / 16.0);
    if (next.bandwidth < 0.9 * best.bandwidth) break;
    if (next.bandwidth > best.bandwidth) best = next;
  }
  return best;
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
