// Attention on the CPU. One head's cached keys and values are F16 matrices, so the weight kernels do the work.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "pi/cpu/product.hpp"

namespace pi::detail::inline PI_ISA {

class CpuAttention {
 public:
  CpuAttention(Workshop& workshop, const RowKernels& half_kernels, std::span<const Row> rows, const Heads& heads,
               const KeyValues& cache)
      : workshop_(workshop), kernels_(half_kernels), rows_(rows), heads_(heads), cache_(cache) {}

  Tensor<Cpu> operator()(const Tensor<Cpu>& queries, const Tensor<Cpu>& keys, const Tensor<Cpu>& values) const {
    workshop_.for_each_row(queries.rows(), [&](int token) {
      if (heads_.rope != RopeStyle::none) rotate(queries.row(token), keys.row(token), rows_[token].position);
      store(keys.data(token), cache_.keys, rows_[token].slot);
      store(values.data(token), cache_.values, rows_[token].slot);
    });
    auto out = workshop_.arena().tensor<Cpu>(queries.rows(), queries.columns());
    const int tiles = divide_up(queries.rows(), tile_rows);
    workshop_.run(heads_.count * tiles, [&](int task, Arena& scratch) {
      const int head = task / tiles, first = task % tiles * tile_rows;
      const int count = std::min(tile_rows, queries.rows() - first),
                key_head = head / (heads_.count / heads_.key_count);
      const Tile tile{rows_.subspan(first, count),
                      queries.slice_rows(first, count).slice_columns(head * heads_.size, heads_.size),
                      out.slice_rows(first, count).slice_columns(head * heads_.size, heads_.size),
                      as_matrix(cache_.keys, key_head), as_matrix(cache_.values, key_head)};
      tile.out.matrix().setZero();
      if (shares_slots(tile.rows)) return attend_together(tile, scratch);
      for (int token = 0; token < count; ++token) attend_alone(tile, token, scratch);
    });
    return out;
  }

 private:
  static constexpr int tile_rows = 48;

  // One head of some consecutive rows.
  struct Tile {
    std::span<const Row> rows;
    Tensor<Cpu> queries, out;
    Matrix<Cpu> keys, values;
  };

  void rotate(std::span<float> queries, std::span<float> keys, int position) const {
    const bool adjacent = heads_.rope == RopeStyle::adjacent;
    const int pairs = heads_.size / 2, partner = adjacent ? 1 : pairs;
    for (int pair = 0; pair < pairs; ++pair) {
      const float angle = static_cast<float>(position) * heads_.frequencies[pair];
      const float cosine = std::cos(angle), sine = std::sin(angle);
      for (const auto values : {queries, keys}) {
        for (std::size_t at = adjacent ? 2 * pair : pair; at < values.size(); at += heads_.size) {
          const float a = values[at], b = values[at + partner];
          values[at] = a * cosine - b * sine;
          values[at + partner] = a * sine + b * cosine;
        }
      }
    }
  }

  Half* slot_of(Half* all, int head, int slot) const { return all + (Bytes{head} * cache_.slots + slot) * heads_.size; }

  void store(const float* row, Half* all, int slot) const {
    for (int head = 0; head < heads_.key_count; ++head) {
      kernels_.common.to_half(row + head * heads_.size, heads_.size, slot_of(all, head, slot));
    }
  }

  Matrix<Cpu> as_matrix(Half* all, int head) const {
    const auto* data = reinterpret_cast<const std::byte*>(slot_of(all, head, 0));
    return {&kernels_, data, cache_.slots, heads_.size, heads_.size * Bytes{sizeof(Half)}};
  }

  void attend_alone(const Tile& tile, int token, Arena& scratch) const {
    const auto [begin, end] = tile.rows[token].visible;
    const auto scores = scratch.tensor<Cpu>(1, end - begin);
    for (int slot = begin; slot < end; slot += batch_rows) {
      const RowBatch keys(tile.keys, slot, std::min(batch_rows, end - slot));
      kernels_.dot(keys.list(), heads_.size, tile.queries.data(token), scores.data() + slot - begin);
    }
    softmax(scores.row(0), heads_.scale);
    for (int slot = begin; slot < end; slot += batch_rows) {
      const RowBatch values(tile.values, slot, std::min(batch_rows, end - slot));
      kernels_.accumulate(values.list(), scores.data() + slot - begin, heads_.size, tile.out.data(token));
    }
  }

  // True of a prompt's rows, whose attention is then two matrix products.
  bool shares_slots(std::span<const Row> rows) const {
    const auto same_start = [&](const Row& row) { return row.visible.begin == rows[0].visible.begin; };
    return rows.size() >= wide_tokens && heads_.size % 32 == 0 && std::ranges::all_of(rows, same_start);
  }

  void attend_together(const Tile& tile, Arena& scratch) const {
    const int tokens = static_cast<int>(tile.rows.size()), begin = tile.rows[0].visible.begin;
    int end = begin;
    for (const Row& row : tile.rows) end = std::max(end, row.visible.end);
    const auto scores = scratch.tensor<Cpu>(tokens, round_up(end - begin, panel_rows) + 16);
    const Operand queries(tile.queries);
    for (int slot = begin; slot < end; slot += panel_rows) {
      const int count = std::min(panel_rows, end - slot);
      write(queries.project(tile.keys, slot, count, scratch), scores.slice_columns(slot - begin, count),
            Write::replace);
    }
    for (int token = 0; token < tokens; ++token) {
      const int seen = tile.rows[token].visible.end - begin;
      softmax(scores.row(token).first(seen), heads_.scale);
      std::ranges::fill(scores.row(token).subspan(seen), 0.0F);
    }
    const auto panel = scratch.tensor<Cpu>(panel_rows, heads_.size);
    for (int slot = begin; slot < end; slot += panel_rows) {
      const int count = std::min(panel_rows, end - slot);
      for (int i = 0; i < count; ++i)
        kernels_.decode(row_address(tile.values, slot + i), 0, heads_.size, panel.data(i));
      kernels_.common.multiply_add({scores.data() + slot - begin, scores.stride()}, {panel.data(), panel.stride()},
                                   {tile.out.data(), tile.out.stride()}, tokens, count, heads_.size);
    }
  }

  Workshop& workshop_;
  const RowKernels& kernels_;
  std::span<const Row> rows_;
  const Heads& heads_;
  const KeyValues& cache_;
};

}  // namespace pi::detail::inline PI_ISA
