#include "fitting/fitting.hpp"

#include "pi/prepare/fit.hpp"

namespace pi::programs {

Sparsity fit(const Model& model, std::span<const Sample> samples, const FitOptions& options) {
  return fit_sparsity(model, samples, options);
}

}  // namespace pi::programs
