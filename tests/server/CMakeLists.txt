# pi-server, as its clients see it, with one CTest entry for each file. They run in the first python3 on the PATH.
file(GLOB files CONFIGURE_DEPENDS *_test.py)
foreach(file IN LISTS files)
  string(REGEX REPLACE ".*/(.*)_test.py" "server: \\1" name ${file})
  add_test(NAME ${name} COMMAND env PI_SERVER=$<TARGET_FILE:pi-server> python3 -B ${file})
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED:" LABELS "server;programs" TIMEOUT 900)
endforeach()
