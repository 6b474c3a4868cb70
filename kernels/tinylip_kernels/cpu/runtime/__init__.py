"""What every kernel runs on: the compiler and its cache, threads, and memory."""
