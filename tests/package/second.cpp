// A second translation unit for the outside project. Whatever a header defines without `inline` then fails to link.
#include <pi/powerinfer.hpp>

int threads_in_second_unit() { return pi::default_thread_count(); }  // NOLINT(misc-use-internal-linkage)
