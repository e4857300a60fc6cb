// Every activation, gated or not, and the rows that gate-first evaluation leaves unread.
#include <numbers>

#include "support/workbench.hpp"

namespace pi::test {
namespace {

using enum Activation::Kind;

struct Formula {
  Activation activation;
  double (*value)(double);
};

const Formula formulas[] = {
    {{gelu}, [](double x) { return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2; }},
    {{gelu_tanh},
     [](double x) { return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2; }},
    {{relu}, [](double x) { return std::max(x, 0.0); }},
    {{relu, 0.5F}, [](double x) { return x > 0.5 ? x : 0; }},
    {{relu, 0, true}, [](double x) { return std::max(x, 0.0); }},
    {{squared_relu}, [](double x) { return x > 0 ? x * x : 0; }},
};

// With one token, the rows that must not be read hold NaN.
template <Device D>
void check_formula(const D& device, const Formula& formula, bool gated, int tokens) {
  const auto& [activation, value] = formula;
  INFO(device.name(), ": kind ", static_cast<int>(activation.kind), ", gated ", gated, ", ", tokens, " tokens");
  const Numbers x = exact_activations(tokens, 64, 1);
  Numbers gate = (random_numbers(200, 64, 2) * 8).array().round() / 64, up = random_numbers(200, 64, 3, 0.2),
          down = random_numbers(200, 64, 4);
  const Numbers opened = reference::product(x, gate).unaryExpr(value), second = reference::product(x, up);
  const Numbers values =
      gated ? Numbers(opened.cwiseProduct(activation.on_both ? Numbers(second.unaryExpr(value)) : second)) : opened;
  const Numbers expected = reference::product(values, down.transpose());
  for (int neuron = 0; neuron < 200 && tokens == 1; ++neuron) {
    if (opened(0, neuron) == 0) up.row(neuron).setConstant(std::nan(""));
    if (values(0, neuron) == 0) down.row(neuron).setConstant(std::nan(""));
  }
  if (tokens == 1) CHECK(down.hasNaN() == activation.is_sparse());

  Workbench<D> bench(device);
  const Neurons<D> neurons{bench.place(format_of<F32>, gate), gated ? bench.place(format_of<F32>, up) : Matrix<D>(),
                           bench.place(format_of<F32>, down), true, activation};
  const Numbers actual = bench.run(tokens, [&] {
    const Tensor<D> y = bench.input(Numbers::Zero(tokens, 64));
    bench.queue().feed_forward(neurons, bench.input(x), {}, y);
    return y;
  });
  CHECK(error(actual, expected) < 2 * product_tolerance<D>(tokens));
}

DEVICE_TEST_CASE("each activation follows its formula, and a neuron that gives zero reads no further row") {
  for (const D& device : all_variants<D>()) {
    for (const Formula& formula : formulas) {
      for (const int tokens : {1, 13})
        check_formula(device, formula, true, tokens), check_formula(device, formula, false, tokens);
    }
  }
}

DEVICE_TEST_CASE("standardising centres, scales and pads") {
  Workbench<D> bench(make_device<D>());
  const Numbers x = random_numbers(3, 300, 1), mean = random_numbers(1, 300, 2), scale = random_numbers(1, 300, 3);
  const auto place = [&](const Numbers& values) {
    return bench.place(std::vector<float>(values.data(), values.data() + 300));
  };
  const float *placed_mean = place(mean), *placed_scale = place(scale);
  Numbers expected = Numbers::Zero(3, 384);
  for (int row = 0; row < 3; ++row) expected.row(row).head(300) = (x.row(row) - mean).cwiseProduct(scale);
  CHECK(error(bench.run(3, [&] { return bench.queue().standardize(bench.input(x), placed_mean, placed_scale, 384); }),
              expected) < 1e-6);
}

}  // namespace
}  // namespace pi::test
