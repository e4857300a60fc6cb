# The programs, and the code that they share.
add_subdirectory(hub)
