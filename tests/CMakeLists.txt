# One executable per folder, and one CTest entry per test case.
find_package(doctest REQUIRED)
include(${doctest_DIR}/doctest.cmake)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(pi_test_main OBJECT support/main.cpp)
target_link_libraries(pi_test_main PUBLIC pi::pi doctest::doctest)
target_include_directories(pi_test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(pi_test_main PUBLIC PI_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                               DOCTEST_CONFIG_SUPER_FAST_ASSERTS)

# pi_add_tests(NAME FOLDERS folder... [LIBRARIES library...])
function(pi_add_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;LIBRARIES")
  list(TRANSFORM arg_FOLDERS APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  add_executable(test-${name} ${sources})
  target_link_libraries(test-${name} PRIVATE pi_test_main ${arg_LIBRARIES})
  doctest_discover_tests(test-${name} TEST_PREFIX "${name}: " ADD_LABELS 0
                         PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED:" LABELS ${name} TIMEOUT 900)
endfunction()

pi_add_tests(io FOLDERS io)
add_subdirectory(hub)
pi_add_tests(text FOLDERS text)
