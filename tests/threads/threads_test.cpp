// All that threads share: the pool, the mailbox and the scheduler. CI also runs this file under ThreadSanitizer.
#include <atomic>
#include <mutex>
#include <numeric>
#include <random>
#include <thread>

#include "pi/cpu/context.hpp"
#include "pi/cuda/mailbox.hpp"
#include "pi/runtime/scheduler.hpp"
#include "support/puppet.hpp"
#include "support/testing.hpp"

namespace pi::test {
namespace {

TEST_CASE("a pool's results are visible to each of several callers, after sleeping and after a failure") {
  detail::ThreadPool pool(3);
  std::atomic<int> wrong = 0;
  const auto call = [&] {
    for (int turn = 0; turn < 200; ++turn) {
      std::vector<int> cells(2 + turn % 7);
      const std::string failure = error_of([&] {
        pool.run(static_cast<int>(cells.size()), [&](int index, int /*worker*/) {
          cells[index] = turn + 1;
          if (turn % 10 == 0) throw Error("{}", turn);
        });
      });
      wrong += failure != (turn % 10 == 0 ? std::to_string(turn) : "") || std::ranges::min(cells) != turn + 1 ? 1 : 0;
      if (turn % 50 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  };
  std::jthread other(call);
  call();
  other.join();
  CHECK(wrong == 0);
}

TEST_CASE("guided ranges cover each list once, within their sizes, and shrink") {
  const std::array lengths{1000, 0, 5, 333};
  for (const int threads : {1, 3}) {
    detail::CpuContext context(std::make_shared<detail::ThreadPool>(threads));
    for (int turn = 0; turn < 200; ++turn) {
      const detail::TaskSizes sizes{4, turn % 2 == 0 ? 64 : 8};  // a late worker meets other sizes
      std::vector<std::vector<int>> given;                       // for each item, the size of its range
      given.reserve(lengths.size());
      for (const int length : lengths) given.emplace_back(length);
      std::atomic<int> items = 0, misplaced = 0;
      context.run_guided(
          std::ssize(lengths), [&](int list) { return lengths[list]; }, sizes,
          [&](int list, int first, int count, detail::Arena& /*scratch*/) {
            std::ranges::fill(std::span(given[list]).subspan(first, count), count);
            items += count;
            misplaced += first % sizes.least != 0 || count > sizes.most ? 1 : 0;
          });
      REQUIRE(items == std::reduce(lengths.begin(), lengths.end()));
      REQUIRE(misplaced == 0);
      for (const auto& list : given) REQUIRE(std::ranges::count(list, 0) == 0);
      if (threads == 1) REQUIRE(std::pair{given[0].front(), given[3][330]} == std::pair{sizes.most, sizes.least});
    }
  }
}

TEST_CASE("a mailbox carries each hand-off both ways, and a failed job releases the other side") {
  detail::gpu::Mailbox mailbox;
  detail::MailboxServer server(mailbox);
  int cell = 0, failing_at = -1;
  const std::vector<detail::MailboxServer::Job> jobs(5, [&] {
    if (cell == failing_at) throw Error("the job failed");
    cell *= 2;
  });
  const auto play_the_gpu = [&] {
    for (int turn = 1; turn <= 5; ++turn) {
      ++cell;
      std::atomic_ref(mailbox.posted).store(turn, std::memory_order_release);
      for (detail::Spinner spin; std::atomic_ref(mailbox.served).load(std::memory_order_acquire) < turn; spin()) {
        if (server.cancelled()) return;
      }
    }
  };
  for (int step = 0; step < 60; ++step) {
    cell = 0;
    failing_at = step % 3 == 1 ? 7 : -1;
    server.begin(jobs);
    std::jthread gpu(play_the_gpu);
    const std::string failure = error_of([&] { server.wait([] { return false; }); });
    gpu.join();
    CHECK(failure.empty() == (failing_at < 0));
    CHECK(cell == (failing_at < 0 ? 62 : 7));
  }
}

// A scheduler whose passes wait while `gate` is locked.
struct Stall {
  explicit Stall(int sequences, const SchedulerOptions& options = {})
      : puppet(std::make_shared<Puppet>(sequences)), scheduler(Model(puppet), options) {
    puppet->before_pass = [this](std::span<const Row> rows) {
      const std::scoped_lock lock(gate);
      passes.emplace_back(rows.begin(), rows.end());
      if (std::exchange(fails, false)) throw Error("the step failed");
    };
  }

  std::mutex gate;  // of the next two as well
  std::vector<std::vector<Row>> passes;
  bool fails = false;
  std::shared_ptr<Puppet> puppet;
  Scheduler scheduler;
};

TEST_CASE("many threads get their own replies, while others give up") {
  Stall stall(4, {.queue = 1000, .chunk = 8});
  std::atomic<int> wrong = 0;
  const auto client = [&](std::uint32_t seed) {
    std::vector<Token> text;
    for (std::uint32_t turn = 0; turn < 20; ++turn) {
      if (turn % 5 == 0) text = Puppet::prompt(1 + static_cast<int>((seed * 7 + turn) % 90), seed % 3);
      const PendingReply pending = stall.scheduler.submit(text, {.max_tokens = 9});
      if ((seed + turn) % 4 == 0) continue;
      std::string streamed;
      const Reply reply = pending.get([&](std::string_view part) { streamed += part; });
      wrong += reply.tokens != Puppet::reply_to(text, 9) || streamed != reply.text || streamed.size() != 9 ? 1 : 0;
      text.insert(text.end(), reply.tokens.begin(), reply.tokens.end());
      wrong += stall.scheduler.statistics().running > 4 ? 1 : 0;
    }
  };
  std::vector<std::jthread> clients(8);
  for (std::uint32_t seed = 0; seed < clients.size(); ++seed) clients[seed] = std::jthread(client, seed);
  clients.clear();
  CHECK(wrong == 0);
  CHECK(stall.scheduler.statistics().finished >= 120);
  CHECK(stall.scheduler.statistics().reused_tokens > 0);
}

TEST_CASE("a long prompt is prefilled in chunks, beside the replies that are under way") {
  Stall stall(3, {.chunk = 10, .drafting = {.length = 0}});
  std::unique_lock closed(stall.gate);
  const PendingReply running = stall.scheduler.submit(Puppet::prompt(2, 1), {.max_tokens = 50});
  while (stall.scheduler.statistics().running == 0) std::this_thread::yield();
  const PendingReply slow = stall.scheduler.submit(Puppet::prompt(150, 2), {.max_tokens = 1}),
                     quick = stall.scheduler.submit(Puppet::prompt(3, 3), {.max_tokens = 1});
  closed.unlock();
  CHECK(slow.get().tokens == Puppet::reply_to(Puppet::prompt(150, 2), 1));
  CHECK(running.get().tokens == Puppet::reply_to(Puppet::prompt(2, 1), 50));
  closed.lock();
  REQUIRE(stall.passes.size() == 50);                                      // each gave the running reply a token
  CHECK(std::ranges::count_if(stall.passes[1], &Row::wants_logits) == 2);  // the short prompt did not wait
  for (int pass = 1; pass <= 15; ++pass) CHECK(stall.passes[pass].size() == 11);
}

TEST_CASE("a follow-up finds its conversation in the cache, even after others with the same greeting") {
  Stall stall(3);
  const auto answer = [&](const std::vector<Token>& prompt) {
    const Reply reply = stall.scheduler.submit(prompt, {.max_tokens = 5}).get();
    CHECK(reply.tokens == Puppet::reply_to(prompt, 5));
    return reply;
  };
  std::vector<Token> conversation = Puppet::prompt(100, 1);
  const Reply first = answer(conversation);
  CHECK(first.prompt_tokens == 100);
  for (const std::uint32_t seed : {2, 3}) {
    std::vector<Token> other = Puppet::prompt(40, seed);
    std::copy_n(conversation.begin(), 10, other.begin());
    answer(other);
  }
  conversation.insert(conversation.end(), first.tokens.begin(), first.tokens.end());
  conversation.push_back(1);
  CHECK(answer(conversation).prompt_tokens == 2);
  CHECK(answer(conversation).prompt_tokens == 1);
}

TEST_CASE("a prefix is shared only within its cache scope") {
  const std::vector<Token> prompt = Puppet::prompt(30, 1);
  for (const int sequences : {1, 4}) {
    Stall stall(sequences);
    const auto prefilled = [&](const CacheScope& scope) {
      const Reply reply = stall.scheduler.submit(prompt, {.max_tokens = 3}, scope).get();
      CHECK(reply.tokens == Puppet::reply_to(prompt, 3));
      return reply.prompt_tokens;
    };
    CHECK(prefilled({"a"}) == 30);
    CHECK(prefilled({"a"}) == 1);
    CHECK(prefilled({"b"}) == 30);
    CHECK(prefilled({"b", false}) == 30);
    CHECK(prefilled({"c", false}) == 30);
    CHECK(prefilled({"c"}) == 30);
    CHECK(prefilled({"a"}) == 1);
    CHECK(stall.scheduler.statistics().reused_tokens == 58);
  }
}

TEST_CASE("a full queue and a bad request are refused, and a cancelled one gives its place up") {
  Stall stall(1, {.queue = 1});
  Scheduler& scheduler = stall.scheduler;
  const std::vector<Token> prompt = Puppet::prompt(4, 1);
  CHECK_REFUSED(scheduler.submit({}), "empty");
  CHECK_REFUSED(scheduler.submit(Puppet::prompt(201, 1)), "the context holds 200");
  CHECK_REFUSED(scheduler.submit(std::vector{27}), "no token 27");
  CHECK_REFUSED(scheduler.submit(prompt, {.sampling = {.top_p = 2}}), "top_p");
  CHECK_REFUSED(scheduler.submit(prompt, {.sampling = {.biases = {{27, 1}}}}), "no token 27");

  std::unique_lock closed(stall.gate);
  const PendingReply first = scheduler.submit(prompt), second = scheduler.submit(prompt);
  CHECK_THROWS_AS(scheduler.submit(prompt), QueueFull);
  CHECK(second.next(std::chrono::milliseconds(1)).tokens.empty());
  first.cancel();
  second.cancel();
  closed.unlock();
  CHECK(first.get().finish == Finish::stopped);
  CHECK(second.get().tokens.empty());
  CHECK(scheduler.submit(prompt).get().finish == Finish::context_full);
  CHECK(scheduler.submit(prompt, {.max_tokens = 0}).get().finish == Finish::max_tokens);
  CHECK(scheduler.statistics().stopped == 2);
}

TEST_CASE("a failed step fails its own requests, and bad logits only theirs") {
  Stall stall(2);
  const std::vector<Token> prompt = Puppet::prompt(20, 1);
  std::unique_lock closed(stall.gate);
  stall.fails = true;
  const PendingReply doomed = stall.scheduler.submit(prompt);
  closed.unlock();
  CHECK_REFUSED(doomed.get(), "the step failed");

  closed.lock();
  const PendingReply sound = stall.scheduler.submit(prompt, {.max_tokens = 30}),
                     poisoned = stall.scheduler.submit(std::vector{Puppet::poison});
  closed.unlock();
  CHECK_REFUSED(poisoned.get(), "nan");
  CHECK(sound.get().tokens == Puppet::reply_to(prompt, 30));
  CHECK(stall.scheduler.statistics().failed == 2);
}

TEST_CASE("replies that outlive their scheduler have ended") {
  std::vector<PendingReply> replies;
  {
    Stall stall(1);
    while (replies.size() < 20) replies.push_back(stall.scheduler.submit(Puppet::prompt(3, 1)));
  }
  for (const PendingReply& pending : replies) CHECK(pending.next({}).reply.has_value());
}

}  // namespace
}  // namespace pi::test
