// Measures the figures of a Machine, with the kernels and the hand-offs that a model will use.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <optional>
#include <vector>

#include "pi/core/slices.hpp"
#include "pi/cpu/queue.hpp"

namespace pi::detail::inline PI_ISA {

// Several times the 72 MiB cache of an RTX 4090, and read in 25 ms by the slowest host.
inline constexpr Bytes probe_bytes = 256_MiB;
inline constexpr int probe_width = 4096;

// The shortest of a few passes in which `work` is given `tokens` rows. A GPU captures the second, and replays the rest.
template <Device D, class Work>
PassTimes time_pass(const D& device, const Work& work, const QueueLimits& limits = {}, int tokens = 1) {
  StageTimes stages;
  typename D::Queue queue(device, limits);
  if (limits.staging > 0) queue.time_stages(&stages);
  const std::vector<Row> rows(tokens);
  const auto pass = [&] {
    const Tensor<D> x = queue.feed(probe_width, [](auto /*rows*/, const Tensor<Cpu>& out) { out.matrix().setOnes(); });
    work(queue, x);
    return x;
  };
  constexpr double never = std::numeric_limits<double>::infinity();
  PassTimes shortest{never, never, never};
  for (int turn = 0; turn < (D::has_own_memory ? 6 : 3); ++turn) {
    stages = {};
    Stopwatch stopwatch;
    queue.run(rows, pass, /*repeatable=*/true);
    shortest = {std::min(shortest.whole, stopwatch.lap()), std::min(shortest.cpu_lane, stages.host_seconds),
                std::min(shortest.pcie_lane, stages.link_seconds)};
  }
  return shortest;
}

// Untouched pages would all be one page.
inline void touch(const Cpu& cpu, const Buffer& memory, Bytes size) {
  cpu.pool()->run(static_cast<int>(size / 2_MiB),
                  [&](int part, int /*worker*/) { std::memset(memory.get() + part * 2_MiB, 0x11, 2_MiB); });
}

// In bytes a second, for products with these kernels. It takes `room` bytes of the device at most, but no
// less than 2 MiB, and 2 MiB more for scratch.
template <Device D>
double measure_bandwidth(const D& device, const typename D::Kernels* kernels, Bytes room = probe_bytes) {
  const Format& format = kernels->format;
  const Bytes stride = round_up(format.bytes(probe_width), 16);
  const Bytes size = std::clamp(room - room % 2_MiB, 2_MiB, probe_bytes);
  const int rows = static_cast<int>(size / stride / 32 * 32);
  const Buffer weights = device.allocate(size);
  if constexpr (!D::has_own_memory) touch(device, weights, size);  // a GPU reads anything equally fast
  const int products = D::has_own_memory ? 8 : 1;                  // enough to hide the launch
  const PassTimes times = time_pass(device, [&](auto& queue, const Tensor<D>& x) {
    const std::array product{
        Product<D>{{kernels, weights.get(), rows, probe_width, stride}, nullptr, queue.tensor(1, rows)}};
    for (int done = 0; done < products; ++done) queue.multiply(product, x);
  });
  return static_cast<double>(products * rows * stride) / times.whole;
}

// As a Linear does it, but in parts of a layer's size, and with the results dropped.
template <Device D>
void multiply_on_both_lanes(typename D::Queue& queue, const Tensor<D>& x, const Matrix<D>& mapped,
                            const Matrix<Cpu>& cold) {
  constexpr int part = 16384;
  const int claimed = queue.pcie_lane().shares().first_rows(mapped, x.rows());
  const auto ticket = queue.start(x, {}, 1, [=](CpuQueue& host, const auto& input, const auto&, const auto& out) {
    for (int first = claimed; first < cold.rows; first += part) {
      const int count = std::min(part, cold.rows - first);
      host.multiply(std::array{Product<Cpu>{slice_rows(cold, first, count), nullptr, host.tensor(input.rows(), count)}},
                    input);
    }
    out.matrix().setOnes();
  });
  for (int first = 0; first < claimed; first += part) {
    const int count = std::min(part, claimed - first);
    queue.pcie_lane().multiply({slice_rows(mapped, first, count), nullptr, queue.tensor(x.rows(), count)}, x);
  }
  queue.join(ticket, x.slice_columns(0, 1), Write::replace);
}

struct Lanes {
  double share = 0;      // the PCIe lane's
  double bandwidth = 0;  // of both together
  WideShares wide_shares{};
};

// The lanes compete for the host's memory, so they are timed together, on one product that they divide in several ways.
// The product outgrows the CPU's cache. It takes `staging` of the device, and 2 MiB for scratch.
template <Device D>
Lanes measure_lanes(const D& device, const typename D::Kernels* kernels, const RowKernels* host_kernels, Bytes staging,
                    std::optional<double> given_share) {
  const Bytes size = round_up(std::clamp<Bytes>(4 * ::sysconf(_SC_LEVEL3_CACHE_SIZE), probe_bytes, 1_GiB), 2_MiB);
  const Format& format = kernels->format;
  const Bytes stride = format.bytes(probe_width);
  const int rows = static_cast<int>(size / stride);
  const Buffer weights = allocate_pages(size);
  touch(device.host(), weights, size);
  const Matrix<Cpu> cold{host_kernels, weights.get(), rows, probe_width, stride};
  typename D::Store store(device, 0);
  store.finish();
  const Matrix<D> mapped = store.map(kernels, {format, weights.get(), rows, probe_width, stride});
  if (!mapped) return {};

  const auto work = [&](auto& queue, const Tensor<D>& x) { multiply_on_both_lanes(queue, x, mapped, cold); };
  const auto time_at = [&](double share, int tokens) {
    return time_pass(device, work, {.staging = staging, .link_share = share}, tokens);
  };
  const auto bandwidth_in = [&](const PassTimes& times) { return static_cast<double>(size) / times.whole; };
  Lanes lanes{given_share.value_or(0)};
  lanes.bandwidth = bandwidth_in(time_at(lanes.share, 1));
  if (given_share) return lanes;

  double together = 0;
  double share = balanced_share(1.0 / 3, [&](double tried) {
    const PassTimes times = time_at(tried, 1);
    together = std::max(together, bandwidth_in(times));
    return times;
  });
  if (together > lanes.bandwidth) lanes = {share, together};
  for (int i = 0; i < std::ssize(lanes.wide_shares); ++i) {
    share = balanced_share(share, [&](double tried) { return time_at(tried, tokens_of_share(i)); });
    lanes.wide_shares[i] = share;
  }
  return lanes;
}

// In seconds, for a job that only wakes the CPU's workers and returns its input.
template <Device D>
double measure_handoff(const D& device) {
  constexpr int handoffs = 64;
  const HostJob job = [pool = device.host().pool()](CpuQueue&, const auto& x, const auto&, const auto& out) {
    pool->run(pool->size(), [](int /*task*/, int /*worker*/) {});
    out.matrix() = x.matrix();
  };
  const PassTimes times = time_pass(device, [&](auto& queue, const Tensor<D>& x) {
    for (int done = 0; done < handoffs; ++done) queue.join(queue.start(x, {}, probe_width, job), x, Write::replace);
  });
  return times.whole / handoffs;
}

}  // namespace pi::detail::inline PI_ISA
