// The second cold lane: whatever share the GPU fetches, the result is the CPU's.
#include "support/models.hpp"
#include "support/workbench.hpp"

namespace pi::test {
namespace {

GPU_TEST_CASE("fetched rows equal uploaded ones, in every format and at any address") {
  const D device = make_device<D>();
  for (const Format& format : all_formats()) {
    for (const int columns : {256, 4352}) {
      INFO(std::string(format.name), ", ", columns, " columns");
      constexpr int rows = 200;
      const std::vector<std::byte> bytes = encoded(format, random_numbers(rows, columns, 1));
      const Buffer pages = detail::allocate_pages(std::ssize(bytes) + 128);
      const WeightView view{format, pages.get() + (columns == 256 ? 0 : 76), rows, columns, format.bytes(columns)};
      std::ranges::copy(bytes, const_cast<std::byte*>(view.data));
      const auto* kernels = detail::find_kernels<detail::BuiltInQuant>(device, format.id);
      typename D::Store store(device, 8_MiB);
      const Matrix<D> uploaded = store.place(kernels, view), mapped = store.map(kernels, view);
      REQUIRE_MESSAGE(mapped, store.mapping_failure());
      Workbench<D> bench(device, {.staging = 2 * 64 * detail::round_up(view.stride, 16)});  // four parts
      for (const int tokens : {1, 13}) {
        const Numbers both = bench.run(tokens, [&] {
          const Tensor<D> x = bench.input(random_numbers(tokens, columns, 2)),
                          out = bench.queue().tensor(tokens, 2 * rows);
          bench.queue().multiply(std::array{Product<D>{uploaded, nullptr, out.slice_columns(0, rows)}}, x);
          bench.queue().link().multiply({mapped, nullptr, out.slice_columns(rows, rows)}, x);
          return out;
        });
        CHECK(error(both.rightCols(rows), both.leftCols(rows)) == 0);
      }
    }
  }
}

bool uses_link(const Model& model) { return model.summary().back().starts_with("link:"); }

// Half of everything is hot, and if they can be reordered, the neurons go backwards.
[[maybe_unused]] Placement backwards_halves(const Profile& profile, const Costs& costs, Bytes budget) {
  Placement placement = share_of_everything(0.5)(profile, costs, budget);
  for (const WeightGroup& group : costs.groups) {
    for (int unit = group.units; group.reorderable && unit-- > 0;) placement[group.name].order.push_back(unit);
  }
  return placement;
}

GPU_TEST_CASE("a model gives the same logits with any share fetched, captured or not") {
  const TemporaryFolder folder;
  const auto tokens = some_tokens(48);
  const Format half = format_of<F16>;
  for (const TinyLlama& kind : {TinyLlama{half},
                                {half, /*relu=*/true},
                                {half, true, /*by_neuron=*/true},
                                {half, true, true, /*predictor=*/true}}) {
    const Checkpoint checkpoint = kind.checkpoint();
    const Numbers expected = reference::llama(checkpoint, tokens).logits;
    const fs::path path = save(checkpoint, folder / "model.gguf");
    for (const double share : {0.0, 0.3, 1.0}) {
      for (const std::size_t batch : {1, 3, 12, 24, 48}) {
        INFO("ReLU ", kind.relu, ", by neuron ", kind.by_neuron, ", predictor ", kind.predictor, ", share ", share,
             ", passes of ", batch);
        const auto logits = [&](Capture capture) {
          const Model model = load_llama(open_checkpoint(path), backwards_halves, {.link_share = share},
                                         D(Cpu({.threads = 3}), {.capture = capture}));
          REQUIRE(uses_link(model));
          return all_logits(model, tokens, batch);
        };
        const Numbers captured = logits(Capture::always);
        CHECK((captured - expected).norm() <
              (kind.predictor ? 0.05 : 3e-3) * expected.norm());  // a score may cross the threshold
        CHECK(error(captured, logits(Capture::never)) == 0);
      }
    }
  }
}

GPU_TEST_CASE("the link takes work from the CPU, unless pinning is off or fails") {
  const TemporaryFolder folder;
  const Checkpoint checkpoint = open_checkpoint(save(TinyLlama{}.checkpoint(), folder / "model.gguf"));
  const auto cpu_works = [&](const Model& model, int tokens) {
    CHECK(error(all_logits(model, some_tokens(tokens)), reference::llama(checkpoint, some_tokens(tokens)).logits) <
          3e-3);
    StageTimes times;
    Session session(model);
    session.attach({.times = &times});
    session.run(sequence_rows(some_tokens(tokens)));
    return times.host_seconds > 0;
  };
  const auto load_with = [&](const LoadOptions& options) {
    return load_llama<D>(checkpoint, share_of_everything(0.5), options);
  };
  CHECK(cpu_works(load_with({.link_share = 0}), 1));
  CHECK_FALSE(cpu_works(load_with({.link_share = 0}), 40));
  CHECK(cpu_works(load_with({.link_share = 1, .pin = false}), 40));
  CHECK_REFUSED(load_with({.link_share = 1.5}), "from 0 to 1");

  const Model first = load_with({.link_share = 1}),
              second = load_with({.link_share = 1});  // pages are pinned only once
  CHECK_FALSE(cpu_works(first, 1));
  CHECK(cpu_works(second, 1));
  CHECK(second.notices().back().starts_with("no cold weights could be pinned"));
}

}  // namespace
}  // namespace pi::test
