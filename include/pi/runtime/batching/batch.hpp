// The sequences that share a session. Each has a berth, a context's worth of the cache, whose tokens outlast it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "pi/runtime/batching/job.hpp"
#include "pi/runtime/session.hpp"

namespace pi::detail::inline PI_ISA {

class RunningBatch {
 public:
  // A job that has left the batch, and has yet to be told.
  struct Departure {
    std::shared_ptr<Job> job;
    std::exception_ptr failure;
  };

  struct Work {
    int prompt_tokens = 0, generated_tokens = 0;
  };

  explicit RunningBatch(const Model& model) : session_(model), berths_(model.slots() / model.context()) {}

  Session& session() { return session_; }
  int capacity() const { return static_cast<int>(berths_.size()); }
  int size() const { return capacity() - static_cast<int>(std::ranges::count(berths_, nullptr, &Berth::job)); }
  bool reads_a_prompt() const { return std::ranges::any_of(berths_, &Berth::reads_prompt); }

  // There must be room. Returns how many of the prompt's tokens are in the cache.
  int admit(std::shared_ptr<Job> job) {
    const std::span<const Token> prompt = job->writer().sequence();
    Berth& berth = berth_for(prompt);
    const int reused = reusable_start(prompt, berth.cached);
    berth.cached.resize(reused);
    berth.admitted = ++admissions_;
    job->writer().reply().prompt_tokens = static_cast<int>(prompt.size()) - reused;
    job->writer().reply().waiting_seconds = job->stopwatch().lap();
    berth.job = std::move(job);
    return reused;
  }

  // Runs a token of each reply, and parts of the prompts: `chunk` tokens in all, or a full pass if no reply would wait.
  Work step(int chunk) {
    std::vector<Row> rows;
    std::vector<Berth*> readers;
    for (Berth& berth : berths_) {
      if (berth.reads_prompt()) readers.push_back(&berth);
      if (berth.job && !berth.reads_prompt()) add_rows(berth, 1, rows);
    }
    const int pass_rows = session_.model().internals().plan.pass_rows, writers = static_cast<int>(rows.size());
    int left = writers == 0 ? pass_rows : std::min(chunk, std::max(pass_rows - writers, pass_rows / 2));
    std::ranges::sort(readers, {}, &Berth::unread);  // equal shares, and what a short one leaves goes to the others
    for (int waiting = static_cast<int>(readers.size()); Berth * berth : readers)
      left -= add_rows(*berth, std::min(berth->unread(), divide_up(left, waiting--)), rows);
    return {static_cast<int>(rows.size()) - writers, run(rows)};
  }

  // Those that have ended or failed, or else all.
  std::vector<Departure> retire(bool all = false) {
    std::vector<Departure> departures;
    for (Berth& berth : berths_) {
      if (!berth.job || !(all || berth.failure || berth.job->has_ended())) continue;
      Reply& reply = berth.job->writer().reply();
      (reply.tokens.empty() ? reply.prompt_seconds : reply.generation_seconds) += berth.job->stopwatch().lap();
      if (berth.failure) berth.cached.clear();
      departures.push_back({std::exchange(berth.job, nullptr), std::exchange(berth.failure, nullptr)});
    }
    return departures;
  }

 private:
  struct Berth {
    std::shared_ptr<Job> job;
    std::vector<Token> cached;
    std::int64_t admitted = 0;
    std::exception_ptr failure;

    int unread() const { return static_cast<int>(job->writer().sequence().size() - cached.size()); }
    bool reads_prompt() const { return job && job->writer().reply().tokens.empty(); }
  };

  // The longest cached start, if it is half of the prompt or of what it would replace. A greeting that all prompts
  // share is no reason to drop a conversation, so otherwise it is the berth that has been left longest.
  Berth& berth_for(std::span<const Token> prompt) {
    return *std::ranges::max_element(berths_, {}, [&](const Berth& berth) {
      const int reused = berth.job ? -1 : reusable_start(prompt, berth.cached);
      const bool slight = reused > 0 && 2 * reused < std::min(std::ssize(prompt), std::ssize(berth.cached));
      return std::pair(slight ? 0 : reused, -berth.admitted);
    });
  }

  int add_rows(Berth& berth, int count, std::vector<Row>& rows) {
    const std::span<const Token> sequence = berth.job->writer().sequence();
    const int first = static_cast<int>(berth.cached.size()), index = static_cast<int>(&berth - berths_.data());
    for (Row row : sequence_rows(sequence.first(first + count), first, index * session_.model().context())) {
      row.wants_logits = row.position + 1 == std::ssize(sequence);
      rows.push_back(row);
      berth.cached.push_back(row.token);
    }
    return count;
  }

  Berth& berth_of(const Row& row) { return berths_[row.slot / session_.model().context()]; }

  // Returns the number of tokens that came of it.
  int run(std::span<const Row> rows) {
    int generated = 0;
    try {
      session_.run(rows,
                   [&](int row, std::span<const float> logits) { generated += give(berth_of(rows[row]), logits); });
    } catch (...) {
      for (const Row& row : rows) berth_of(row).failure = std::current_exception();
    }
    return generated;
  }

  // Bad logits fail only their own reply.
  static int give(Berth& berth, std::span<const float> logits) try {
    Reply& reply = berth.job->writer().reply();
    const std::size_t before = reply.tokens.size();
    if (before == 0) reply.prompt_seconds = berth.job->stopwatch().lap();
    if (before > 0) ++reply.passes;
    berth.job->writer().take(logits);
    if (!berth.job->has_ended()) berth.job->publish();
    return static_cast<int>(reply.tokens.size() - before);
  } catch (...) {
    berth.failure = std::current_exception();
    return 0;
  }

  Session session_;
  std::vector<Berth> berths_;
  std::int64_t admissions_ = 0;
};

}  // namespace pi::detail::inline PI_ISA
