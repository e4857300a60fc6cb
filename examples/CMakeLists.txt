# The programs, and the code that they share.
