# The set-up scripts are tested against fake tools, with one CTest entry for each test_ function.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS setup_test.sh)
file(STRINGS setup_test.sh cases REGEX "^test_")
list(TRANSFORM cases REPLACE "^test_([a-z_]+).*" "\\1")
foreach(case IN LISTS cases)
  string(REPLACE "_" " " name "setup: ${case}")
  add_test(NAME ${name} COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/setup_test.sh ${case})
  set_tests_properties(${name} PROPERTIES LABELS setup TIMEOUT 120)
endforeach()
