"""The typed SSA graph, its analyses, and its emission as LLVM IR."""
