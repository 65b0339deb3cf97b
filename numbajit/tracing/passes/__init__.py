"""The passes from a traced graph to kernel launches."""
