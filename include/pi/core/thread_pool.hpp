// Persistent workers for the short parallel loops of a forward pass. They spin between loops, which come
// microseconds apart while generating, and sleep when none has come for a while.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "pi/core/error.hpp"

namespace pi::detail::inline PI_ISA {

// One turn of a busy wait. It gives up the core now and then, in case the thread being waited for needs it.
class Spinner {
 public:
  void operator()() {
    if (++turns_ % 256 == 0) std::this_thread::yield();
#ifdef __x86_64__
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

 private:
  unsigned turns_ = 0;
};

class ThreadPool {
 public:
  // `threads` counts the caller of run().
  explicit ThreadPool(int threads) : size_(threads) {
    if (threads < 1 || threads > 1024) throw Error("the number of threads must be from 1 to 1024, not {}", threads);
    try {
      for (int worker = 1; worker < threads; ++worker) workers_.emplace_back([this, worker] { serve(worker); });
    } catch (const std::system_error& error) {
      stop();
      throw Error("cannot start {} threads: {}", threads, error.what());
    }
  }
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { stop(); }

  int size() const { return size_; }

  // Calls task(index, worker) for each index below `count`, and rethrows what any call threw. Tasks go to whichever
  // worker is free, so results must not depend on `worker`, which is only for picking scratch memory.
  template <class Task>
  void run(int count, const Task& task) {
    run_guided(count, 1, [&](int index, int /*count*/, int worker) { task(index, worker); });
  }

  // The same for ranges of up to `most` indices: task(first, count, worker). A worker takes half of its share of what
  // is left, so fast and slow cores end together. Results must not depend on where the ranges begin, either.
  template <class Task>
  void run_guided(int count, int most, const Task& task) {
    if (count == 1) return task(0, 1, 0);
    const std::scoped_lock one_loop_at_a_time(turn_);
    loop_ = {count, most, &task, [](const void* erased, int first, int size, int worker) {
               (*static_cast<const Task*>(erased))(first, size, worker);
             }};
    most_claimed_.store(most, std::memory_order_relaxed);
    unfinished_.store(count, std::memory_order_relaxed);
    unclaimed_.store(count);
    if (sleepers_.load() > 0) wake();
    work(0);
    for (Spinner spin; unfinished_.load(std::memory_order_acquire) > 0;) spin();
    if (failed_.exchange(false, std::memory_order_relaxed)) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  struct Loop {
    int count, most;
    const void* task;
    void (*call)(const void* task, int first, int count, int worker);
  };

  // Longer than the pause between two tokens, and too short to notice on an idle machine.
  static constexpr std::chrono::milliseconds spin_time{3};

  // loop_ is read only while holding a claim, and run_guided() cannot return until every claim has been finished.
  void work(int worker) {
    int finished = 0;
    for (int left = 0; (left = unclaimed_.load(std::memory_order_relaxed)) > 0;) {
      const int wanted = std::clamp(left / (2 * size_), 1, most_claimed_.load(std::memory_order_relaxed));
      left = unclaimed_.fetch_sub(wanted, std::memory_order_acquire);
      if (left <= 0) break;
      const int count = std::min(wanted, left);
      call(loop_.count - left, count, worker);
      finished += count;
    }
    if (finished > 0) unfinished_.fetch_sub(finished, std::memory_order_release);
  }

  // A late worker may have sized its claim for the loop before.
  void call(int first, int count, int worker) {
    for (int done = 0; done < count; done += loop_.most) {
      try {
        loop_.call(loop_.task, first + done, std::min(loop_.most, count - done), worker);
      } catch (...) {
        if (!failed_.exchange(true)) failure_ = std::current_exception();
      }
    }
  }

  void serve(int worker) {
    while (!stopping_.load()) {
      const auto deadline = std::chrono::steady_clock::now() + spin_time;
      for (Spinner spin; unclaimed_.load(std::memory_order_relaxed) <= 0 && !stopping_.load(); spin()) {
        if (std::chrono::steady_clock::now() > deadline) sleep();
      }
      work(worker);
    }
  }

  void sleep() {
    const auto seen = alarm_.load();
    ++sleepers_;
    if (unclaimed_.load() <= 0 && !stopping_.load()) alarm_.wait(seen);
    --sleepers_;
  }

  void wake() {
    ++alarm_;
    alarm_.notify_all();
  }

  void stop() {
    stopping_ = true;
    wake();
    workers_.clear();
  }

  int size_;
  std::mutex turn_;
  Loop loop_{};
  std::exception_ptr failure_;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> stopping_ = false;
  std::atomic<int> sleepers_ = 0;
  std::atomic<std::uint32_t> alarm_ = 0;
  alignas(64) std::atomic<int> unclaimed_ = 0;
  std::atomic<int> most_claimed_ = 1;
  alignas(64) std::atomic<int> unfinished_ = 0;
  std::vector<std::jthread> workers_;
};

}  // namespace pi::detail::inline PI_ISA
