// Dry runs, the machine's figures, and multiple choice, on synthetic models.
#include "pi/runtime/choices.hpp"
#include "pi/runtime/dry_run.hpp"
#include "support/models.hpp"

namespace pi::test {
namespace {

using doctest::Approx;

const TinyLlama wide_llama{.format = format_of<F16>, .relu = true, .by_neuron = true, .width = 512, .neurons = 4096};

LoadOptions with_known_machine(std::optional<Bytes> vram) {
  return {.vram = vram, .threads = 2, .gpu_bandwidth = 512e9, .host_bandwidth = 32e9, .handoff_seconds = 10e-6};
}

Forecast forecast_on_cpu(const Checkpoint& checkpoint, const LoadOptions& options,
                         const AnyPolicy& policy = Balanced{}) {
  return dry_run<Llama<AnyQuant, Cpu>>(checkpoint, policy, options);
}

bool has_line(const std::vector<std::string>& lines, const std::string& text) {
  return std::ranges::any_of(lines, [&](const std::string& line) { return line.find(text) != std::string::npos; });
}

DEVICE_TEST_CASE("a machine's figures are measured within the room given") {
  const D device = make_device<D>();
  for (const Format& format : {format_of<Q4_0>, format_of<Q6_K>, format_of<F16>}) {
    const double bandwidth =
        detail::measure_bandwidth(device, detail::find_kernels<detail::BuiltInQuant>(device, format.id), 5_MiB);
    CHECK((bandwidth > 0 && std::isfinite(bandwidth)));
  }
  const double handoff = detail::measure_handoff(device);
  CHECK((handoff > 0 && std::isfinite(handoff)));
  if constexpr (D::has_own_memory) CHECK(device.peak_memory() <= device.memory_taken() + 8_MiB);
}

TEST_CASE("a dry run plans for an assumed card, and more memory is predicted faster") {
  const Checkpoint checkpoint = wide_llama.checkpoint();
  const Forecast small = forecast_on_cpu(checkpoint, with_known_machine(500_MiB));
  const Forecast whole = forecast_on_cpu(checkpoint, with_known_machine(1_GiB));
  const Forecast alone = forecast_on_cpu(checkpoint, with_known_machine({}));
  const Bytes all = whole.costs.bytes();
  CHECK(small.vram <= 500_MiB);
  CHECK(small.host_weights == all - resident_bytes(small.placement, small.costs));
  CHECK(small.host_weights > 0);
  CHECK(small.seconds_per_token > whole.seconds_per_token);
  CHECK(has_line(small.lines, "an assumed card"));
  CHECK(whole.host_weights == 0);
  const double overheads = detail::token_time({}, whole.costs, whole.placement).overheads;
  CHECK((whole.seconds_per_token - overheads) * 512e9 == Approx(all));
  CHECK(alone.vram == 0);
  CHECK(alone.seconds_per_token * 32e9 == Approx(all));
  CHECK_REFUSED(forecast_on_cpu(checkpoint, with_known_machine(400_MiB)), "the least that would do");
  CHECK_REFUSED(forecast_on_cpu(checkpoint, {.host_bandwidth = -1}), "a machine cannot read");
}

TEST_CASE("a dry run converts no weights") {
  Checkpoint damaged = TinyLlama{}.checkpoint();
  set_values(damaged, "blk.0.attn_q.weight", Numbers::Constant(128, 128, std::nan("")));
  LoadOptions options = with_known_machine(1_GiB);
  options.quant = format_of<Q8_0>;
  CHECK(has_line(forecast_on_cpu(damaged, options).lines, "Q8_0"));
  CHECK_REFUSED(load_llama(damaged, Balanced{}, options), "attn_q");
}

TEST_CASE("the summary counts predictors, on the side that runs them") {
  Checkpoint prepared = TinyLlama{.relu = true, .by_neuron = true}.checkpoint();
  prepared.metadata.set("pi.blk.1.predictor.kind", "2-bit");
  prepared.metadata.set("pi.blk.1.predictor.threshold", 0.0);
  for (const auto& [name, size] : {std::pair{"mean", 128}, {"scale", 128}, {"scores.bias", 352}}) {
    set_values(prepared, std::string("blk.1.predictor.") + name, Numbers::Ones(1, size));
  }
  const Bytes row = format_of<Q2>.bytes(detail::round_up(128, Q2::block_size));
  prepared.add("blk.1.predictor.scores.weight", detail::byte_type, {row, 352}, std::vector<std::byte>(352 * row));
  const Model model = load_llama(prepared, Balanced{});
  const std::string predictors = ", 1 predictor (";
  CHECK(model.summary().back().find(predictors) != std::string::npos);
  for (const std::string& line : forecast_on_cpu(prepared, with_known_machine(1_GiB), HottestFirst{0}).lines) {
    CHECK((line.find(predictors) != std::string::npos) == line.starts_with("GPU:"));
  }
  CHECK_FALSE(has_line(forecast_on_cpu(prepared, with_known_machine(1_GiB)).lines, predictors));
}

GPU_TEST_CASE("a model that does not fit is measured, and placed as its dry run says") {
  using Stack = Llama<AnyQuant, D>;
  const Checkpoint checkpoint = wide_llama.checkpoint();
  const AnyPolicy policy = Balanced{};
  Bytes budget = dry_run<Stack>(checkpoint, policy, with_known_machine({})).vram;
  while (dry_run<Stack>(checkpoint, policy, with_known_machine(budget)).host_weights == 0)
    budget -= 4_MiB;  // scratch yields first
  const Forecast forecast = dry_run<Stack>(checkpoint, policy, with_known_machine(budget));
  CHECK((load<Stack>(checkpoint, policy, with_known_machine(budget)).placement() == forecast.placement));

  const Model model = load<Stack>(checkpoint, policy, {.vram = budget - 8_MiB, .threads = 2});
  CHECK(model.costs().machine.gpu_bandwidth != Machine().gpu_bandwidth);
  CHECK(error(all_logits(model, some_tokens(9), 1), reference::llama(checkpoint, some_tokens(9)).logits) < 5e-3);
  CHECK(model.peak_vram() <= budget - 8_MiB);
}

TEST_CASE("a choice's likelihood is that of its tokens after the context") {
  const Checkpoint checkpoint = TinyLlama{}.checkpoint();
  Session session(load_llama(checkpoint));
  const Question question{"Is it", {"so", " a rather longer choice than one pass scores", "x"}};
  const ChoiceScores scores = score_choices(session, question);
  const Tokenizer& tokenizer = session.model().tokenizer();
  const std::size_t first = tokenizer.encode(question.context, {.add_special = true}).size();
  std::vector<double> per_byte;
  for (const char* text : {"Is it so", "Is it a rather longer choice than one pass scores", "Is it x"}) {
    const std::vector<Token> tokens = tokenizer.encode(text, {.add_special = true});
    const Numbers logits = reference::llama(checkpoint, tokens).logits;
    double expected = 0;
    for (std::size_t at = first; at < tokens.size(); ++at) {
      expected += logits(at - 1, tokens[at]) - std::log(logits.row(at - 1).array().exp().sum());
    }
    CHECK(scores.log_likelihoods.at(per_byte.size()) == Approx(expected).epsilon(1e-3));
    per_byte.push_back(expected / static_cast<double>(question.choices[per_byte.size()].size()));
  }
  CHECK(scores.likeliest != 1);
  CHECK(scores.likeliest_per_byte == std::ranges::max_element(per_byte) - per_byte.begin());
  CHECK(scores.likeliest_per_byte != scores.likeliest);
  CHECK_REFUSED(score_choices(session, {std::string(200, 'x'), {"a", "b"}}), "the context holds 128");
  CHECK_REFUSED(score_choices(session, {"x", {"a", ""}}), "empty");
}

TEST_CASE("the lanes' share follows their rates, whichever trial other work disturbs") {
  for (const auto& [pcie_rate, expected] : {std::pair{30.0, 0.5}, {10.0, 0.25}, {0.1, 0.0}, {930.0, 31.0 / 32}}) {
    for (const int disturbed : {-1, 0, 1, 2}) {
      int trial = 0;
      const double share = detail::balanced_share(1.0 / 3, [&, rate = pcie_rate](double tried) {
        const double cpu = (1 - tried) / (trial++ == disturbed ? 3 : 30), pcie = tried / rate;
        return detail::PassTimes{std::max(cpu, pcie), cpu, pcie};
      });
      CHECK(share == expected);
    }
  }
}

}  // namespace
}  // namespace pi::test
