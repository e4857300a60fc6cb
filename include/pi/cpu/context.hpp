// What the CPU's operations work with: the threads, the step's scratch, and a little scratch for each thread.
#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "pi/core/arena.hpp"
#include "pi/core/thread_pool.hpp"

namespace pi::detail::inline PI_ISA {

// How many items a task may have. All but the last of a list have a multiple of `least`.
struct TaskSizes {
  int least, most;
};

class CpuContext {
 public:
  explicit CpuContext(std::shared_ptr<ThreadPool> pool)
      : pool_(std::move(pool)), thread_arenas_(pool_->size(), Arena(allocate_host, 1_MiB)) {}

  int threads() const { return pool_->size(); }
  Arena& arena() { return arena_; }

  // Calls task(index, scratch) for each index below `count`.
  template <class Task>
  void run(int count, const Task& task) {
    pool_->run(count, [&](int index, int worker) { task(index, thread_arenas_[worker]); });
  }

  // Calls task(first, count, scratch) for consecutive ranges, of `step` items each, that cover [0, total).
  template <class Task>
  void run_ranges(int total, int step, const Task& task) {
    run(divide_up(total, step),
        [&](int index, Arena& scratch) { task(index * step, std::min(step, total - index * step), scratch); });
  }

  // Calls task(list, first, count, scratch) for ranges that cover several lists, of length_of(list) items each. The
  // ranges shrink as the work runs out, and differ from run to run.
  template <class Length, class Task>
  void run_guided(int lists, const Length& length_of, TaskSizes sizes, const Task& task) {
    const int unit = sizes.least;
    int units = 0;
    for (int list = 0; list < lists; ++list) units += divide_up(length_of(list), unit);
    pool_->run_guided(units, sizes.most / unit, [&](int first, int count, int worker) {
      for (int list = 0; count > 0; ++list) {
        const int length = length_of(list), own = divide_up(length, unit), taken = std::clamp(own - first, 0, count);
        if (taken > 0) task(list, first * unit, std::min(taken * unit, length - first * unit), thread_arenas_[worker]);
        first = std::max(first - own, 0);
        count -= taken;
      }
    });
  }

  // The same for one list: task(first, count, scratch).
  template <class Task>
  void run_guided(int length, TaskSizes sizes, const Task& task) {
    run_guided(
        1, [=](int /*list*/) { return length; }, sizes,
        [&](int /*list*/, int first, int count, Arena& scratch) { task(first, count, scratch); });
  }

  // Calls task(row) for each row, on several threads if there are enough rows to pay for that.
  template <class Task>
  void for_each_row(int rows, const Task& task) {
    run_ranges(rows, 8, [&](int first, int count, Arena& /*scratch*/) {
      for (int row = first; row < first + count; ++row) task(row);
    });
  }

 private:
  std::shared_ptr<ThreadPool> pool_;
  Arena arena_{allocate_host, 16_MiB};
  std::vector<Arena> thread_arenas_;
};

}  // namespace pi::detail::inline PI_ISA
