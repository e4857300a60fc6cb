// pi-bench: times reading a prompt and generating, separately, on random tokens.
#include <sys/resource.h>

#include <algorithm>
#include <random>
#include <vector>

#include "common/command_line.hpp"
#include "common/console.hpp"
#include "pi/runtime/generate.hpp"

namespace pi::programs {
namespace {

struct BenchFlags {
  ModelFlags model;
  int prompt = 512, generated = 64, batch = 1, depth = 0, repetitions = 3;
  bool json = false, dry_run = false;
};

void declare(CLI::App& app, BenchFlags& flags) {
  add_model_flags(app, flags.model);
  app.option_defaults()->always_capture_default();
  app.add_option("-p,--prompt", flags.prompt, "Tokens in the prompt; 0 skips it")->check(between(0, 1 << 22));
  app.add_option("-n,--generate", flags.generated, "Tokens to generate; 0 skips that")->check(between(0, 1 << 22));
  app.add_option("--batch", flags.batch, "Sequences at once; the rates are their sum")->check(between(1, 4096));
  app.add_option("--depth", flags.depth, "Tokens in the context before each test")->check(between(0, 1 << 22));
  app.add_option("-r,--repetitions", flags.repetitions, "The median is reported")->check(between(1, 1000));
  app.add_flag("--json", flags.json, "Print JSON");
  app.add_flag("--dry-run", flags.dry_run, "Print the placement, the memory and the predicted rate, and exit");
}

class Workload {
 public:
  Workload(const Model& model, const BenchFlags& flags) : session_(model), batch_(flags.batch), depth_(flags.depth) {
    run(0, depth_);
  }

  void prefill(int tokens) { run(depth_, tokens); }

  void decode(int tokens) {
    for (int done = 0; done < tokens; ++done) run(depth_ + done, 1);
  }

 private:
  // Gives every sequence `count` tokens from `position` on.
  void run(int position, int count) {
    std::vector<Row> rows;
    for (int sequence = 0; sequence < batch_; ++sequence) {
      const int base = sequence * session_.model().context();
      for (int at = position; at < position + count; ++at) {
        const auto token = static_cast<Token>(random_() % session_.model().vocabulary_size());
        rows.push_back({token, at, base + at, {base, base + at + 1}, at == position + count - 1});
      }
    }
    session_.run(rows);
  }

  Session session_;
  int batch_, depth_;
  std::mt19937 random_{1};
};

// Null if there are no tokens.
nlohmann::json median_rate(const BenchFlags& flags, int tokens, const std::function<void(int)>& work) {
  if (tokens == 0) return nullptr;
  std::vector<double> seconds;
  for (detail::Stopwatch stopwatch; std::ssize(seconds) < flags.repetitions; seconds.push_back(stopwatch.lap()))
    work(tokens);
  std::ranges::sort(seconds);
  return static_cast<double>(tokens) * flags.batch / seconds[seconds.size() / 2];
}

Bytes peak_resident_memory() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

int bench(const BenchFlags& flags) {
  const int needed = flags.depth + std::max(flags.prompt, flags.generated);
  if (needed == flags.depth) throw Error("there is nothing to time: -p and -n are both 0");
  ModelFlags model_flags = flags.model;
  if (model_flags.context == 0) model_flags.context = needed;
  if (model_flags.context < needed)
    throw Error("this needs a context of {}, and -c is {}", needed, model_flags.context);
  if (flags.dry_run) {
    print_dry_run(model_flags, flags.batch, flags.json);
    return 0;
  }
  const Model model = load(model_flags, flags.batch);

  Workload workload(model, flags);
  workload.prefill(std::min(flags.prompt, 64));  // the warm-up pages the weights in, and captures the graph
  const auto prefill = median_rate(flags, flags.prompt, [&](int tokens) { workload.prefill(tokens); });
  for (int turn = 0; turn < 3; ++turn) workload.decode(std::min(flags.generated, 1));
  const auto decode = median_rate(flags, flags.generated, [&](int tokens) { workload.decode(tokens); });

  if (flags.json) {
    const nlohmann::ordered_json result{{"prefill_tokens_per_s", prefill},
                                        {"decode_tokens_per_s", decode},
                                        {"peak_vram_bytes", model.peak_vram()},
                                        {"peak_rss_bytes", peak_resident_memory()},
                                        {"device", model.on_gpu() ? "cuda" : "cpu"},
                                        {"prompt_tokens", flags.prompt},
                                        {"generated_tokens", flags.generated},
                                        {"batch", flags.batch},
                                        {"depth", flags.depth}};
    print_result(result.dump() + "\n");
    return 0;
  }
  if (!prefill.is_null()) print_result(fmt::format("prompt      {:.1f} tokens/s\n", prefill.get<double>()));
  if (!decode.is_null()) print_result(fmt::format("generation  {:.1f} tokens/s\n", decode.get<double>()));
  if (model.on_gpu()) print_result(fmt::format("peak GPU    {}\n", format_bytes(model.peak_vram())));
  print_result(fmt::format("peak host   {}\n", format_bytes(peak_resident_memory())));
  return 0;
}

}  // namespace
}  // namespace pi::programs

int main(int argc, char** argv) {
  using namespace pi::programs;
  return run_program<BenchFlags>("pi-bench", "Measure a model's speed.", {argv, argv + argc}, declare, bench);
}
