// The page that shows what preparing a model found, and what it will gain.
#pragma once

#include <string>

#include "pi/runtime/model.hpp"

namespace pi::programs {

// One HTML document, with no scripts and no outside assets. Throws if the model has no profile.
std::string render_report(const Model& prepared);
std::string render_report(const Metadata& keys, const Profile& profile, const Costs& costs);

}  // namespace pi::programs
