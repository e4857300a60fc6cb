// The second cold lane: the GPU fetches weights from pinned host memory, and computes with them as with its own.
//
// They arrive in two bays, on a stream of their own. A fetch that does not depend on the input waits only for its bay,
// so it runs ahead of the layers. A prompt sends all cold weights this way, and a few tokens a share of them.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <numeric>

#include "pi/core/slices.hpp"
#include "pi/cuda/products.hpp"
#include "pi/cuda/stage_clock.hpp"

namespace pi::detail::inline PI_ISA {

class GpuLink {
  struct Bay {
    Buffer memory;
    OwnedEvent vacant, filled;
    bool held = false;
  };

 public:
  // One token's listed neurons, which the link's own stream computes. Its scratch is held until they are added.
  struct Listed {
    GpuOperand input;
    Selection<Cuda> list;
    Tensor<Cuda> values, partials;
    Bay& bay;
  };

  // The link's part of an FFN's cold neurons: the first `count`, or else some listed ones.
  struct Claim {
    int count = 0;
    Selection<Cuda> left;  // for the CPU, as are all that it names from `count` on

    Neurons<Cuda> mapped;
    Selection<Cuda> selection;
    std::shared_ptr<Listed> listed;
  };

  GpuLink(const Cuda& device, const QueueLimits& limits, Arena& scratch, gpu::Stream stream, GpuStageClock& clock)
      : scratch_(scratch),
        clock_(clock),
        main_(stream),
        bay_size_(limits.staging / 2),
        share_(limits.link_share),
        wide_shares_(limits.wide_link_shares),
        sixteenths_(static_cast<int>(std::lround(16 * limits.link_share))) {
    if (bay_size_ == 0) return;
    own_ = make_stream(/*urgent=*/true), dealt_ = make_event();
    const Buffer memory = device.allocate(limits.staging);
    for (int i = 0; i < 2; ++i) bays_[i] = {{memory, memory.get() + i * bay_size_}, make_event(), make_event()};
  }

  void begin_pass() {
    for (Bay& bay : bays_) {
      if (bay.memory) vacate(bay);
    }
  }

  // After a pass has failed.
  void drain() const {
    if (own_) gpu::synchronize(own_.get());
  }

  // Whether to fetch all these neurons. `rates` is null if each token needs them all.
  bool streams(const Neurons<Cuda>& mapped, int tokens, const ColdRates* rates) const {
    constexpr int most_in_batch = 32;
    if (capacity(mapped) == 0) return false;
    if (rates == nullptr) return tokens > most_shared_tokens;
    return tokens > most_in_batch &&
           tokens * std::reduce(rates->begin(), rates->end()) >= 0.75 * static_cast<double>(rates->size());
  }

  static Claim claim_all(const Neurons<Cuda>& mapped, const Selection<Cuda>& selection) {
    return {.count = mapped.count(), .mapped = mapped, .selection = selection};
  }

  // The link's share for a few tokens. One token's listed neurons set out at once.
  Claim claim(const Neurons<Cuda>& mapped, const Tensor<Cuda>& x, const Selection<Cuda>& selection,
              const ColdRates& rates) {
    if (capacity(mapped) == 0) return {.left = selection};
    const int tokens = x.rows();
    const bool gate_first = mapped.down_by_neuron && mapped.gives_zeros();
    if (tokens > 1 || !(selection || gate_first)) {
      const double share =
          selection ? link_share_of_chosen(tokens, share_, rates) : link_share_for(tokens, share_, wide_shares_);
      return {part_of(mapped.count(), share, granularity(mapped)), selection, mapped, selection};
    }
    if (sixteenths_ == 0 || !mapped.down_by_neuron || bays_[0].held || bays_[1].held) return {.left = selection};

    constexpr int splits = 8;
    const int room = std::min(capacity(mapped), mapped.count());
    Claim claim{.left = scratch_.tensor<Cuda, std::int32_t>(1, 1 + mapped.count()),
                .listed = std::make_shared<Listed>(Listed{{x, scratch_, own_.get()},
                                                          scratch_.tensor<Cuda, std::int32_t>(1, 1 + room),
                                                          scratch_.tensor<Cuda>(1, room),
                                                          scratch_.tensor<Cuda>(splits, x.columns()),
                                                          next_bay()})};
    gpu::deal_neurons({plain(selection), plain(claim.listed->list), plain(claim.left), sixteenths_}, main_);
    check(gpu::record(dealt_.get(), main_), "fetching weights");
    check(gpu::follow(dealt_.get(), own_.get()), "fetching weights");
    compute(slice_neurons(mapped, 0, room), *claim.listed);
    return claim;
  }

  // Adds the claimed neurons' output to y, and returns the values of the first `count`. The output's bias goes with
  // whoever has the last neuron.
  Tensor<Cuda> feed_forward(const Claim& claim, const Tensor<Cuda>& x, const Tensor<Cuda>& y) {
    if (claim.listed) {
      await(claim.listed->bay);
      gpu::add_partials(plain(claim.listed->partials), nullptr, plain(y), main_);
      vacate(claim.listed->bay);
    }
    if (claim.count == 0) return {};
    GpuOperand input(x, scratch_, main_);
    const auto values = scratch_.tensor<Cuda>(x.rows(), claim.count);
    in_bays(claim.count, capacity(claim.mapped), granularity(claim.mapped), [&](int first, int count, Bay& bay) {
      gpu::Fetch fetch;
      const Neurons<Cuda> part =
          lay_out(slice_neurons(claim.mapped, first, count), bay, fetch, first + count == claim.mapped.count());
      fill(bay, fetch);
      input.fire(part, claim.selection, first, values.slice_columns(first, count));
      GpuOperand(values.slice_columns(first, count), scratch_, main_).add_output(part, {}, y);
    });
    return values;
  }

  // How many of a matrix's first rows are the link's.
  int claim(const Matrix<Cuda>& mapped, int tokens) const {
    if (capacity(mapped) == 0) return 0;
    return part_of(mapped.rows, link_share_for(tokens, share_, wide_shares_), 32);
  }

  void multiply(const Product<Cuda>& product, const Tensor<Cuda>& x) {
    GpuOperand input(x, scratch_, main_);
    in_bays(product.matrix.rows, capacity(product.matrix), 32, [&](int first, int count, Bay& bay) {
      gpu::Fetch fetch;
      std::byte* at = bay.memory.get();
      const Matrix<Cuda> part = lay_out(slice_rows(product.matrix, first, count), at, fetch);
      fill(bay, fetch);
      input.multiply(std::array{
          Product<Cuda>{part, advanced(product.bias, first), product.out.slice_columns(first, count), product.write}});
    });
  }

 private:
  static Bytes stride_of(const Matrix<Cuda>& matrix) {
    return matrix ? round_up(matrix.kernels->format.bytes(matrix.columns), 16) : 0;
  }

  static int granularity(const Neurons<Cuda>& mapped) {
    return mapped.down_by_neuron ? 32 : std::max(32, mapped.down.kernels->format.block_size);
  }

  static int part_of(int count, double share, int step) {
    return share >= 1 ? count : static_cast<int>(count * share) / step * step;
  }

  // The rows, or neurons, that a bay holds.
  int capacity(const Matrix<Cuda>& mapped) const {
    return mapped ? static_cast<int>(bay_size_ / stride_of(mapped) / 32 * 32) : 0;
  }

  int capacity(const Neurons<Cuda>& mapped) const {
    if (!mapped.gate) return 0;
    const int step = granularity(mapped);
    const Neurons<Cuda> some = slice_neurons(mapped, 0, step);
    return static_cast<int>(
        bay_size_ / (step * (stride_of(some.gate) + stride_of(some.up)) + some.down.rows * stride_of(some.down)) *
        step);
  }

  // Gives a mapped matrix its place in a bay, and adds it to a fetch.
  static Matrix<Cuda> lay_out(const Matrix<Cuda>& mapped, std::byte*& at, gpu::Fetch& fetch) {
    if (!mapped) return {};
    const Bytes stride = stride_of(mapped);
    fetch.copies[fetch.count++] = {plain(mapped),
                                   mapped.order,
                                   {at, mapped.rows, mapped.columns, stride},
                                   static_cast<int>(mapped.kernels->format.bytes(mapped.columns)),
                                   mapped.kernels->layout};
    return {mapped.kernels, std::exchange(at, at + mapped.rows * stride), mapped.rows, mapped.columns, stride};
  }

  static Neurons<Cuda> lay_out(Neurons<Cuda> neurons, const Bay& bay, gpu::Fetch& fetch, bool with_output_bias) {
    std::byte* at = bay.memory.get();
    for (Matrix<Cuda>* matrix : {&neurons.gate, &neurons.up, &neurons.down}) *matrix = lay_out(*matrix, at, fetch);
    if (!with_output_bias) neurons.output_bias = nullptr;
    return neurons;
  }

  // Gate first: only the neurons that fire have their other rows fetched.
  void compute(const Neurons<Cuda>& mapped, Listed& listed) const {
    auto& [input, list, values, partials, bay] = listed;
    bay.held = true;
    gpu::Fetch gates{.list = plain(list)};
    const Neurons<Cuda> part = lay_out(mapped, bay, gates, /*with_output_bias=*/false);
    gpu::Fetch rest = gates;
    rest.copies[0] = rest.copies[--rest.count], rest.values = values.data(), gates.count = 1;
    const Selection<Cuda> count = list.slice_columns(0, 1);
    launch(gates, own_.get());
    input.open_gates(part, count, list.data() + 1, values);
    launch(rest, own_.get());
    input.apply_up(part, count, values);
    part.down.kernels->accumulate_rows(plain(part.down), plain(values), plain(count), plain(partials), own_.get());
    check(gpu::record(bay.filled.get(), own_.get()), "fetching weights");
  }

  // Calls work(first, count, bay) for equal parts of `total`, as few as fit.
  void in_bays(int total, int most, int step, const auto& work) {
    const int size = round_up(divide_up(total, divide_up(total, most)), step);
    for (int first = 0; first < total; first += size) {
      Bay& bay = next_bay();
      work(first, std::min(size, total - first), bay);
      vacate(bay);
    }
  }

  Bay& next_bay() {
    if (!bays_[1 - last_].held) last_ = 1 - last_;
    return bays_[last_];
  }

  void fill(const Bay& bay, const gpu::Fetch& fetch) const {
    check(gpu::follow(bay.vacant.get(), own_.get()), "fetching weights");
    launch(fetch, own_.get());
    check(gpu::record(bay.filled.get(), own_.get()), "fetching weights");
    await(bay);
  }

  void launch(const gpu::Fetch& fetch, gpu::Stream stream) const {
    clock_.mark_fetch(stream);
    gpu::fetch_rows(fetch, stream);
    clock_.mark_fetch(stream);
  }

  void await(const Bay& bay) const { check(gpu::follow(bay.filled.get(), main_), "fetching weights"); }

  void vacate(Bay& bay) const {
    bay.held = false;
    check(gpu::record(bay.vacant.get(), main_), "fetching weights");
  }

  Arena& scratch_;
  GpuStageClock& clock_;
  gpu::Stream main_;
  Bytes bay_size_;
  double share_;
  WideShares wide_shares_;
  int sixteenths_;  // of one token's listed neurons
  OwnedStream own_;
  OwnedEvent dealt_;
  std::array<Bay, 2> bays_;
  int last_ = 0;
};

}  // namespace pi::detail::inline PI_ISA
