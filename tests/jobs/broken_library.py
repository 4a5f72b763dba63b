raise OSError("a library is missing")
