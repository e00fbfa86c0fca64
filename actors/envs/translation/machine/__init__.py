"""What translation builds on: kinds of values, control flow, the heap and LLVM."""
