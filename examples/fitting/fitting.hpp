// pi::fit_sparsity(), compiled once for the programs and the tests, since that takes most of a minute.
#pragma once

#include <span>

#include "pi/prepare/sparsity.hpp"

namespace pi::programs {

Sparsity fit(const Model& model, std::span<const Sample> samples, const FitOptions& options = {});

}  // namespace pi::programs
